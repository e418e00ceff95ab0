"""Every method builds on FedPav, and those here also keep sites from drifting apart."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.transport.messages import Broadcast, Tensors
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Batch, Extension


class FedPav(Extension):
    """The network is averaged, and each site keeps its own classifier (Zhuang et al., 2020).

    A method's parameters and buffers are checkpointed with the loop's, and stay at the site.
    """

    judges_rounds = False  # Whether `judge` needs the held-out scores of every round.

    def __init__(self, network: ReidNetwork, config: FederationConfig) -> None:
        super().__init__()
        self.config, self.round = config, 1
        self._network = (network,)  # Not a submodule: the learner already holds it.

    @property
    def network(self) -> ReidNetwork:
        return self._network[0]

    def trained(self) -> Tensors:
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    def train(self, mode: bool = True) -> Self:
        """The learner calls this after it has set its network's mode."""
        super().train(mode)
        for module in (*self.network.modules(), *self.modules()):
            if self._keeps_statistics(module):
                module.eval()
        return self

    def begin(self, shared: Broadcast, round: int = 1) -> None:
        self.network.load_state_dict(shared.weights)
        self.round = round

    def judge(self, validation: Mapping[str, float]) -> None:
        """Take the held-out scores of the model that `begin` received."""

    def finish(self) -> dict[str, Any]:
        """Return the fields of this round's message."""
        statistics = {
            name: buffer
            for prefix, module in self.network.named_modules()
            for name, buffer in module.named_buffers(prefix, recurse=False)
            if ".running_" in name and not self._keeps_statistics(module)
        }
        return {"weights": self.trained() | statistics}

    def _keeps_statistics(self, module: nn.Module) -> bool:
        frozen = isinstance(module, nn.BatchNorm2d) and not module.weight.requires_grad
        return frozen and self.config.frozen_statistics


class FedProx(FedPav):
    """FedProx adds μ/2 times the squared distance from the shared weights (Li et al., 2020)."""

    def begin(self, shared: Broadcast, round: int = 1) -> None:
        super().begin(shared, round)
        self._origin = {name: p.detach().clone() for name, p in self.trained().items()}

    def correct_gradients(self) -> None:
        mu = self.config.baselines.fedprox_mu
        for name, parameter in self.trained().items():
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - self._origin[name], alpha=mu)


class Scaffold(FedPav):
    """SCAFFOLD swaps the site's mean gradient for the federation's (Karimireddy et al., 2020).

    The control variate is the mean of the round's own gradients. Under plain SGD that is the
    paper's option II, and unlike its formula it stays right under momentum and AdamW.
    """

    control: Tensor

    def __init__(self, network: ReidNetwork, config: FederationConfig) -> None:
        super().__init__(network, config)
        self.register_buffer("control", torch.zeros(sum(map(torch.numel, self.trained().values()))))

    def begin(self, shared: Broadcast, round: int = 1) -> None:
        super().begin(shared, round)
        own = self._by_name(self.control)
        self._correction = {
            name: mean.to(self.control.device) - own[name] for name, mean in shared.control.items()
        }
        self._total, self._steps = torch.zeros_like(self.control), 0

    def correct_gradients(self) -> None:
        gradients = {name: p.grad for name, p in self.trained().items() if p.grad is not None}
        if not all(gradient.isfinite().all() for gradient in gradients.values()):
            return  # An overflow in float16, and the step is skipped.
        totals = self._by_name(self._total)
        self._steps += 1
        for name, gradient in gradients.items():
            totals[name] += gradient
            gradient += self._correction.get(name, 0)

    def finish(self) -> dict[str, Any]:
        change = self._total / max(self._steps, 1) - self.control
        self.control += change
        return super().finish() | {"control": self._by_name(change)}

    def _by_name(self, flat: Tensor) -> Tensors:
        trained = self.trained()
        parts = flat.split([parameter.numel() for parameter in trained.values()])
        return {n: part.view(p.shape) for (n, p), part in zip(trained.items(), parts, strict=True)}


class Moon(FedPav):
    """MOON draws features to the shared model's, and from the site's last (Li et al., 2021)."""

    def begin(self, shared: Broadcast, round: int = 1) -> None:
        previous = copy.deepcopy(self.network)
        super().begin(shared, round)
        self._references = (copy.deepcopy(self.network).eval(), previous.eval())

    def terms(self, features: Tensor, batch: Batch) -> Tensors:
        config = self.config.baselines
        with torch.no_grad():
            others = torch.stack([each(batch.images, batch.bias) for each in self._references], 1)
        logits = F.cosine_similarity(features[:, None], others, dim=2) / config.moon_temperature
        return {"moon": -config.moon_mu * logits.log_softmax(dim=1)[:, 0].mean()}
