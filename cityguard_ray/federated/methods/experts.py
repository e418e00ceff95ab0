"""FedReID, DACS and SSCU train a private expert network beside the shared one."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.methods.anchors import alignment_loss
from cityguard_ray.federated.methods.averaging import FedPav
from cityguard_ray.federated.methods.entropy import entropy, rising
from cityguard_ray.federated.transport.messages import Tensors
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Batch, Learner

_STYLE_SPREAD = 0.1


class WithExpert(FedPav):
    """The expert starts as the shared network, has its own classifier, and is never averaged."""

    def __init__(self, network: ReidNetwork, config: FederationConfig, people: int) -> None:
        super().__init__(network, config)
        self.expert = Learner(copy.deepcopy(network), people, config.loss, torch.float32)

    def train_expert(self, batch: Batch, learner: Learner) -> tuple[Tensor, Tensors]:
        """Return the expert's features, and its own usual loss as one term."""
        self.expert.dtype = learner.dtype
        features, finer_maps = self.expert.embed(batch.images, batch.bias)
        terms = self.expert.terms(features, finer_maps, batch)
        return features, {"expert": torch.stack(list(terms.values())).sum()}


class FedReid(WithExpert):
    """From round 2, the shared network learns the expert's probabilities (Wu and Gong, 2021)."""

    def step_terms(self, views: Sequence[Tensor], batch: Batch, learner: Learner) -> Tensors:
        features, terms = self.train_expert(batch, learner)
        if self.round > 1:
            heat = self.config.baselines.fedreid_temperature
            taught = (self.expert.logits(features).detach() / heat).softmax(dim=1)
            own = (learner.logits(views[0]) / heat).log_softmax(dim=1)
            terms["distillation"] = heat**2 * F.kl_div(own, taught, reduction="batchmean")
        return terms


class Dacs(WithExpert):
    """DACS learns a style unlike the site's that keeps people apart (Yang et al., 2024)."""

    def __init__(self, network: ReidNetwork, config: FederationConfig, people: int) -> None:
        super().__init__(network, config, people)
        self.scale = nn.Parameter(1 + _STYLE_SPREAD * torch.randn(3, *config.model.size))
        self.shift = nn.Parameter(_STYLE_SPREAD * torch.randn(3, *config.model.size))

    def restyle(self, images: Tensor) -> Tensor:
        """The scale and the shift act in the units of the backbone's normalised input."""
        backbone, styled = self.network.backbone, F.instance_norm(images) * self.scale + self.shift
        styled = (styled * backbone.std + backbone.mean).clamp(0, 1)
        return styled.contiguous(memory_format=torch.channels_last)

    def views(self, images: Tensor) -> list[Tensor]:
        return [images, self.restyle(images).detach()] if self.round > 1 else [images]

    def step_terms(self, views: Sequence[Tensor], batch: Batch, learner: Learner) -> Tensors:
        return self.train_expert(batch, learner)[1] | self.style_terms(batch, learner)

    def style_terms(self, batch: Batch, learner: Learner) -> Tensors:
        """Only the scale and the shift learn from these."""

        def doubt(judge: Learner, images: Tensor) -> Tensor:
            with _only_judging(judge):
                return entropy(judge.logits(judge.embed(images, batch.bias)[0])).mean()

        images, styled = batch.images, self.restyle(batch.images)
        own, new = (
            torch.cat(torch.var_mean(each / self.network.backbone.std, dim=(2, 3)))
            for each in (images, styled)
        )
        doubts = doubt(learner, images), doubt(learner, styled), doubt(self.expert, styled)
        return {
            "diversity": -self.config.baselines.dacs_diversity * F.mse_loss(new, own),
            "authenticity": rising(*doubts),
        }


class Sscu(Dacs):
    """SSCU adds to DACS a memory of the styles that helped (after the abstract of Xu et al., 2025).

    A round has helped if the next shared model has a higher mAP on the site's held-out people.
    """

    judges_rounds = True
    memory: Tensor  # A unit prototype for each identity, or zeros until it is first drawn.
    pending: Tensor  # The sums of the last round's restyled features.
    score: Tensor

    def __init__(self, network: ReidNetwork, config: FederationConfig, people: int) -> None:
        super().__init__(network, config, people)
        self.register_buffer("memory", torch.zeros(people, network.dim))
        self.register_buffer("pending", torch.zeros(people, network.dim))
        self.register_buffer("score", torch.zeros(()))

    def judge(self, validation: Mapping[str, float]) -> None:
        score = torch.full_like(self.score, validation.get("mAP", 0))
        if score > self.score:
            kept = self.config.baselines.sscu_momentum
            self.memory = F.normalize(kept * self.memory + (1 - kept) * F.normalize(self.pending))
        self.score, self.pending = score, torch.zeros_like(self.pending)

    def terms(self, features: Tensor, batch: Batch) -> Tensors:
        sums = torch.zeros_like(self.memory).index_add_(
            0, batch.labels, F.normalize(features.detach())
        )
        if batch.view:
            self.pending += sums
        else:
            self.memory = self.memory.where(self.memory.any(dim=1, keepdim=True), F.normalize(sums))
        temperature = self.config.baselines.sscu_temperature
        return {"prototypes": alignment_loss(features, self.memory, batch.labels, temperature)}


@contextmanager
def _only_judging(learner: Learner) -> Iterator[None]:
    """Gradients pass through its network, whose weights and statistics learn nothing."""
    trained = [p for p in (learner.prototypes, *learner.network.parameters()) if p.requires_grad]
    training = [module for module in learner.network.modules() if module.training]
    learner.network.eval()
    for parameter in trained:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for module in training:
            module.training = True
        for parameter in trained:
            parameter.requires_grad_(True)
