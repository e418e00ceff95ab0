"""The server keeps the style bank, averages weights, and calibrates from sites' totals."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from cityguard_ray.federated.aggregation import trimmed_mean, weighted_mean
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.transport.messages import Broadcast, Message, Tensors
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.blending import blended
from cityguard_ray.training.calibration.linear import principal_heads
from cityguard_ray.training.calibration.result import Calibration, histogram_of


class Server:
    """Takes and returns encoded packets, and keeps the latest broadcast."""

    def __init__(self, config: FederationConfig) -> None:
        self.config = config

    def load(self, shared: bytes, images: Mapping[str, int]) -> None:
        """`images` counts each site's training images."""
        self._shared, self._images = Broadcast.decode(shared), images

    def prepare(self, payloads: Mapping[str, bytes]) -> bytes:
        """Join the sites' templates into the bank, and start the projection to the anchors."""
        messages = [Message.decode(payload) for payload in payloads.values()]
        templates = [message.templates for message in messages if message.templates is not None]
        projection = None
        if dim := max(message.anchor_dim for message in messages):
            width = self._shared.weights["centres"].shape[1]
            generator = torch.Generator().manual_seed(self.config.seed)
            projection = 0.02 * torch.randn(dim, width, generator=generator)
        return self._update(bank=torch.cat(templates) if templates else None, projection=projection)

    def aggregate(self, payloads: Mapping[str, bytes]) -> bytes:
        """Average the sites that took part, as in line 24 of Algorithm 1."""
        messages = {site: Message.decode(payload) for site, payload in payloads.items()}
        first = next(iter(messages.values()))
        weights = {
            name: self._combined({site: m.weights[name] for site, m in messages.items()})
            for name in first.weights
        }
        # Sites without labels have no anchors, and so no projection.
        projections = {s: m.projection for s, m in messages.items() if m.projection is not None}
        # An absent site's control variate has not changed, and still counts.
        of_all = [self._images[site] / sum(self._images.values()) for site in payloads]
        control = {
            name: self._shared.control.get(name, 0)
            + weighted_mean([message.control[name] for message in messages.values()], of_all)
            for name in first.control
        }
        return self._update(
            weights=self._shared.weights | weights,
            projection=self._combined(projections) if projections else self._shared.projection,
            control=control,
        )

    def blend(self, first: bytes) -> bytes:
        start = Broadcast.decode(first).weights
        return self._update(weights=blended(start, self._shared.weights, self.config.blend))

    def calibrate(self, payloads: Mapping[str, bytes]) -> bytes:
        """Centre the embeddings, and take their principal directions as projection heads."""
        messages = [Message.decode(payload) for payload in payloads.values()]
        shares = self._shares(payloads)
        mean = weighted_mean([m.mean for m in messages if m.mean is not None], shares)
        heads = {}
        if moments := [m.moment for m in messages if m.moment is not None]:
            covariance = weighted_mean(moments, shares) - mean.outer(mean)
            found = principal_heads(covariance.numpy(), self.config.calibration.release_dims)
            heads = {str(dim): torch.from_numpy(head) for dim, head in found.items()}
        weights = self._shared.weights | {"centres": mean[None]}
        return Broadcast(weights=weights, heads=heads).encode()

    def _combined(self, tensors: Mapping[str, Tensor]) -> Tensor:
        if trim := self.config.aggregation.trim:
            return trimmed_mean(list(tensors.values()), min(trim, (len(tensors) - 1) // 2))
        return weighted_mean(list(tensors.values()), self._shares(tensors))

    def _shares(self, sites: Collection[str]) -> list[float]:
        total = sum(self._images[site] for site in sites)
        return [self._images[site] / total for site in sites]

    def _update(self, **fields: Tensor | Tensors | None) -> bytes:
        self._shared = self._shared.model_copy(update=fields)
        return self._shared.encode()


def final_model(card: ModelCard, final: Broadcast, scored: Mapping[str, Message]) -> Model:
    """Its threshold comes from the sum of the sites' histograms."""
    network = ReidNetwork.with_weights(card.model, final.weights)
    counts: dict[int, Tensor] = {}
    for message in scored.values():
        for dim, histogram in message.histograms.items():
            counts[int(dim)] = counts.get(int(dim), 0) + histogram
    scores = {dim: histogram_of(each) for dim, each in counts.items()}
    heads = {int(dim): head.numpy() for dim, head in final.heads.items()}
    return Calibration(network.centres.numpy(), None, heads, scores).apply(Model(network, card))
