"""Add the loss of style normalisation and restitution (SNR) to a site's training.

Its layers are in `model/layers/restitution.py`, since the shared model has them.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.methods.averaging import FedPav
from cityguard_ray.federated.methods.entropy import entropy, rising
from cityguard_ray.federated.transport.messages import Tensors
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Batch, Learner


class Snr(FedPav):
    """The useful part must lower the entropy, and the useless raise it (Jin et al., 2020).

    Each stage has a private linear classifier, which learns from the features with the useful part.
    """

    def __init__(self, network: ReidNetwork, config: FederationConfig, people: int) -> None:
        super().__init__(network, config)
        widths = [len(layer.bias) for layer in network.restitution]
        self.classifiers = nn.ModuleList(nn.Linear(width, people) for width in widths)
        parts = self._parts = dict[nn.Module, Tensor]()

        # Not a method: a copy of the network for inference would then copy this object too.
        def keep(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            if layer.training:
                parts[layer] = layer.pooled_parts(*inputs)  # type: ignore[operator]

        for layer in network.restitution:
            layer.register_forward_pre_hook(keep)

    def step_terms(self, views: Sequence[Tensor], batch: Batch, learner: Learner) -> Tensors:
        ordered, named = [], []
        for layer, classifier in zip(self.network.restitution, self.classifiers, strict=True):
            parts = self._parts.pop(layer)
            ordered.append(rising(*entropy(classifier(parts)).mean(dim=1)))
            named.append(F.cross_entropy(classifier(parts[0].detach()), batch.labels))
        return {
            "restitution": self.config.baselines.snr_weight * torch.stack(ordered).sum(),
            "stages": torch.stack(named).mean(),
        }
