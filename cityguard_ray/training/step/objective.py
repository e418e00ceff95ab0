"""Compute the total loss (CityGuard Eq. 22), with the parameters that only training has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.losses.act import ActConfig, AdaptiveMargins, cosface_loss
from cityguard_ray.losses.centring import centre_by_camera
from cityguard_ray.losses.transport import TransportConfig, split_across_cameras, transport_loss
from cityguard_ray.losses.triplet import contrastive_loss, cosine_distances, triplet_loss
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.model.precision import autocast
from cityguard_ray.settings import Settings
from cityguard_ray.training.step.distributed import gather

_IMPRINTED = 4096  # Features that are centred together.


class LossConfig(Settings):
    act: ActConfig = ActConfig()
    transport: TransportConfig = TransportConfig()
    centred: bool = Field(False, description="Take each camera's mean off the features first")
    imprint: bool = Field(False, description="Start the classifier at each person's mean feature")
    smoothing: float = Field(0.1, ge=0, lt=1)
    triplet_weight: float = Field(1.0, ge=0)
    triplet_margin: float = Field(0.3, ge=0, description="Used when act is off")
    contrastive_weight: float = Field(0.0, ge=0)
    temperature: float = Field(0.07, gt=0, description="Of the contrastive loss")
    auxiliary_weight: float = Field(
        0.0, ge=0, description="Of a classifier on the stage before last"
    )


class Groups(NamedTuple):
    """These indices' shapes depend on a batch's values. Finding them on a GPU would stall it."""

    first: Tensor  # The rows of the transport loss's two halves.
    second: Tensor
    membership: Tensor  # Boolean (tracks, B).

    @classmethod
    def of(cls, labels: Tensor, cameras: Tensor, tracks: Tensor) -> Self:
        """Work in NumPy, since torch would give each loader thread a team of OpenMP threads."""
        people, places, seen = (each.numpy(force=True) for each in (labels, cameras, tracks))
        found = (*split_across_cameras(people, places), np.unique(seen)[:, None] == seen)
        return cls(*(torch.from_numpy(each).to(labels.device) for each in found))


@dataclass(frozen=True)
class Batch:
    """A batch holds one worker's rows of a step. Labels, cameras and tracks count from 0."""

    images: Tensor  # (B, 3, H, W) in [0, 1], augmented.
    labels: Tensor
    cameras: Tensor  # -1 where unknown.
    bias: Tensor  # Each row's bias for the camera attention.
    tracks: Tensor
    times: Tensor  # Epoch seconds, or NaN.
    groups: Groups | None = None  # The loader finds them ahead, on the host.
    view: int = 0  # Which of the extension's views the features are of.


# From raw features (B, dim) and their batch to a scalar, or to named scalars that are summed.
Loss: TypeAlias = Callable[[Tensor, Batch], Tensor | Mapping[str, Tensor]]


class Extension(nn.Module):
    """A federated method changes a training step through an extension. This one changes nothing."""

    def views(self, images: Tensor) -> list[Tensor]:
        """Return versions of a batch's images. Each gets the whole loss."""
        return [images]

    def terms(self, features: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Return further weighted terms, from one view's features."""
        return {}

    def step_terms(
        self, views: Sequence[Tensor], batch: Batch, learner: "Learner"
    ) -> dict[str, Tensor]:
        """Give terms that are taken once a step, from every view's features and the classifier."""
        return {}

    def correct_gradients(self) -> None:
        """This runs between the backward pass and the optimizer's step."""


class Learner(nn.Module):
    """A learner is a network and its losses as one module, so that DDP sees every parameter."""

    def __init__(
        self,
        network: ReidNetwork,
        identities: int,
        config: LossConfig,
        dtype: torch.dtype,
        extension: Extension | None = None,
        loss: Loss | None = None,
    ) -> None:
        """`loss` takes the place of the usual terms. A module's parameters are trained too."""
        super().__init__()
        self.network, self.config, self.dtype = network, config, dtype
        self.extension, self.loss = extension or Extension(), loss
        if loss is not None:
            return
        self.prototypes = nn.Parameter(0.01 * torch.randn(identities, network.dim))
        self.margins = AdaptiveMargins(identities, network.dim, config.act)
        self.auxiliary = None
        if config.auxiliary_weight:
            width = network.backbone.channels[0]
            self.auxiliary = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, identities))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the weighted terms, whose sum is the loss."""
        images = self.extension.views(batch.images)
        embedded = self.embed(torch.cat(images), batch.bias.repeat(len(images), 1))
        views, finer_maps = (each.chunk(len(images)) for each in embedded)
        by_view = []
        for number, (features, maps) in enumerate(zip(views, finer_maps, strict=True)):
            seen = replace(batch, view=number)
            by_view.append(self.terms(features, maps, seen) | self.extension.terms(features, seen))
        sums = {name: torch.stack([terms[name] for terms in by_view]).sum() for name in by_view[0]}
        return sums | self.extension.step_terms(views, batch, self)

    def embed(self, images: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Return raw features, and the finer maps. Only the backbone runs in half precision."""
        with autocast(images.device, self.dtype):
            maps = self.network.backbone(images)
        maps = [scale.float() for scale in maps]
        return self.network.head(maps, bias), maps[0]

    def logits(self, features: Tensor) -> Tensor:
        """Return the classifier's logits, without any margin."""
        if not self.config.act.enabled:
            return features @ self.prototypes.T
        return self.config.act.scale * F.normalize(features) @ F.normalize(self.prototypes).T

    def terms(self, features: Tensor, finer_maps: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of one view, without the extension's."""
        if self.loss is not None:
            return _named_terms(self.loss(features, batch))
        config, labels = self.config, batch.labels
        groups = batch.groups or Groups.of(labels, batch.cameras, batch.tracks)
        raw, features = features, self._centred(features, batch.cameras)
        distances = cosine_distances(features)
        if config.act.enabled:
            self.margins.update(gather(features.detach()), gather(labels))
            triplet = triplet_loss(distances, labels, self.margins(labels), config.act.mining)
        else:
            triplet = triplet_loss(distances, labels, config.triplet_margin)
        terms = {
            "identity": self._identify(features, labels),
            "triplet": config.triplet_weight * triplet,
        }
        if weight := config.transport.weight:
            terms["transport"] = weight * transport_loss(
                distances, labels, (groups.first, groups.second), config.transport
            )
        if weight := config.contrastive_weight:
            terms["contrastive"] = weight * contrastive_loss(distances, labels, config.temperature)
        if self.auxiliary is not None:
            logits = self.auxiliary(finer_maps.mean(dim=(2, 3)))
            terms["auxiliary"] = config.auxiliary_weight * F.cross_entropy(
                logits, labels, label_smoothing=config.smoothing
            )
        if self.network.temporal is not None:
            tracks = self.network.pool_tracks(raw, batch.times, groups.membership)
            track_labels = labels[groups.membership.int().argmax(dim=1)]
            terms["tracks"] = self._identify(tracks * features.shape[1] ** 0.5, track_labels)
        return terms

    @torch.no_grad()
    def imprint(self, features: Tensor, labels: Tensor, cameras: Tensor) -> None:
        """Point each prototype at its person's raw features (Qi et al., 2018).

        A random classifier would first spend many steps pulling a good network apart.
        """
        parts = zip(features.split(_IMPRINTED), cameras.split(_IMPRINTED), strict=True)
        directions = F.normalize(torch.cat([self._centred(*part) for part in parts]))
        sums = torch.zeros_like(self.prototypes).index_add_(0, labels, directions)
        self.prototypes.copy_(F.normalize(sums) * self.prototypes.norm(dim=1, keepdim=True))

    def _centred(self, features: Tensor, cameras: Tensor) -> Tensor:
        """Centre if the settings ask for it, at the scale that a BatchNorm neck would give."""
        if not self.config.centred:
            return features
        directions = F.normalize(features)
        centred = centre_by_camera(directions, cameras, directions.mean(dim=0))
        return centred * features.shape[1] ** 0.5

    def _identify(self, features: Tensor, labels: Tensor) -> Tensor:
        act, smoothing = self.config.act, self.config.smoothing
        if not act.enabled:
            return F.cross_entropy(self.logits(features), labels, label_smoothing=smoothing)
        cosines = F.normalize(features) @ F.normalize(self.prototypes).T
        return cosface_loss(cosines, labels, self.margins(labels), act.scale, smoothing)


def _named_terms(found: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
    terms = dict(found) if isinstance(found, Mapping) else {"custom": found}
    scalars = all(isinstance(term, Tensor) and term.ndim == 0 for term in terms.values())
    if not (terms and scalars):
        raise InputError("`loss` must return a scalar tensor, or a dict of them. Take the mean.")
    return terms
