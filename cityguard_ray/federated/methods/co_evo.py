"""CO-EVO's local objective aligns both views of an image to its person's anchor."""

from typing import Any

import torch
from torch import Tensor, nn

from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.methods.anchors import alignment_loss
from cityguard_ray.federated.methods.averaging import FedPav
from cityguard_ray.federated.methods.styles import restyle
from cityguard_ray.federated.transport.messages import Broadcast, Tensors
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Batch


class CoEvo(FedPav):
    """CO-EVO minimises Eq. 10. Without `anchors` or a bank, it is one of the paper's ablations."""

    prompts: Tensor
    anchors: Tensor | None
    bank: Tensor | None

    def __init__(
        self, network: ReidNetwork, config: FederationConfig, prepared: Tensors, bank: Tensor | None
    ) -> None:
        super().__init__(network, config)
        self.register_buffer("bank", bank, persistent=False)
        for name in ("prompts", "anchors"):
            self.register_buffer(name, prepared[name].clone() if name in prepared else None)
        if self.anchors is not None:
            self.projection = nn.Parameter(torch.zeros(self.anchors.shape[1], network.dim))

    def begin(self, shared: Broadcast, round: int = 1) -> None:
        super().begin(shared, round)
        if self.anchors is not None and shared.projection is not None:
            self.projection.detach().copy_(shared.projection)

    def views(self, images: Tensor) -> list[Tensor]:
        if self.bank is None:
            return [images]
        return [images, restyle(images, self.bank[torch.randint(len(self.bank), (len(images),))])]

    def terms(self, features: Tensor, batch: Batch) -> Tensors:
        if self.anchors is None:
            return {}
        config, projected = self.config.anchors, features @ self.projection.T
        loss = alignment_loss(projected, self.anchors, batch.labels, config.temperature)
        return {"alignment": config.weight * loss}

    def finish(self) -> dict[str, Any]:
        return super().finish() | ({} if self.anchors is None else {"projection": self.projection})
