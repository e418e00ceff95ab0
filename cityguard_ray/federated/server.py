"""The server: the style bank, the weighted average, and calibration from the sites' totals."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.transport.messages import Broadcast, Message, Tensors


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
        if dim := messages[0].anchor_dim:
            width = self._shared.weights["centres"].shape[1]
            generator = torch.Generator().manual_seed(self.config.seed)
            projection = 0.02 * torch.randn(dim, width, generator=generator)
        return self._update(bank=torch.cat(templates) if templates else None, projection=projection)

    def aggregate(self, payloads: Mapping[str, bytes]) -> bytes:
        """Algorithm 1, line 24, over the sites that took part."""
        messages, shares = self._weighted(payloads)
        weights = self._shared.weights | _sums([message.weights for message in messages], shares)
        projections = [m.projection for m in messages if m.projection is not None]
        # An absent site's control variate has not changed, and still counts.
        of_all = [self._images[site] / sum(self._images.values()) for site in payloads]
        changes = _sums([message.control for message in messages], of_all)
        return self._update(
            weights=weights,
            projection=_sum(projections, shares) if projections else None,
            control={name: self._shared.control.get(name, 0) + changes[name] for name in changes},
        )

    def calibrate(self, payloads: Mapping[str, bytes]) -> bytes:
        """Centre the embeddings, and take their principal directions as release heads."""
        messages, shares = self._weighted(payloads)
        mean = _sum([m.mean for m in messages if m.mean is not None], shares)
        heads = {}
        if moments := [m.moment for m in messages if m.moment is not None]:
            covariance = _sum(moments, shares) - mean.outer(mean)
            directions = torch.linalg.eigh(covariance).eigenvectors.flip(1)
            dims = self.config.calibration.release_dims
            heads = {str(dim): directions[:, :dim].clone() for dim in dims if 2 <= dim < len(mean)}
        weights = self._shared.weights | {"centres": mean[None]}
        return Broadcast(weights=weights, heads=heads).encode()

    def _weighted(self, payloads: Mapping[str, bytes]) -> tuple[list[Message], list[float]]:
        total = sum(self._images[site] for site in payloads)
        shares = [self._images[site] / total for site in payloads]
        return [Message.decode(payload) for payload in payloads.values()], shares

    def _update(self, **fields: Tensor | Tensors | None) -> bytes:
        self._shared = self._shared.model_copy(update=fields)
        return self._shared.encode()


def _sum(tensors: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    total = torch.zeros_like(tensors[0])
    for tensor, share in zip(tensors, shares, strict=True):
        total.add_(tensor, alpha=share)
    return total


def _sums(groups: Sequence[Tensors], shares: Sequence[float]) -> Tensors:
    return {name: _sum([group[name] for group in groups], shares) for name in groups[0]}
