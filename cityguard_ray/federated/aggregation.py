"""Judge the sites' updates by their size, and combine them."""

from collections.abc import Mapping, Sequence

import torch
from pydantic import Field
from torch import Tensor

from cityguard_ray.federated.transport.messages import Broadcast, Message
from cityguard_ray.settings import Settings


class AggregationConfig(Settings):
    limit: float | None = Field(
        5.0, gt=1, description="Refuse an update this many times larger or smaller than most"
    )
    trim: int = Field(0, ge=0, description="Values to drop at each end; 0 is the weighted mean")


def weighted_mean(tensors: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    total = torch.zeros_like(tensors[0])
    for tensor, share in zip(tensors, shares, strict=True):
        total.add_(tensor, alpha=share)
    return total


def trimmed_mean(tensors: Sequence[Tensor], trim: int) -> Tensor:
    """Average each value over the sites, without the `trim` highest and lowest (Yin et al., 2018).

    Sites count equally, since a site's number of images is only its own claim.
    """
    return torch.stack(list(tensors)).sort(dim=0).values[trim : len(tensors) - trim].mean(dim=0)


def outliers(
    shared: Broadcast, updates: Mapping[str, Message], steps: Mapping[str, int], limit: float
) -> list[str]:
    """Return the sites whose update is far in size from those of more than half of the other sites.

    A site with more `steps` may move further, in proportion. Of two sites that differ, nobody can
    tell which is right, so both pass.
    """
    if len(updates) < 3:
        return []
    sizes = torch.stack([_sizes(shared, update) for update in updates.values()])
    work = torch.tensor([steps[site] for site in updates])
    allowed = limit * (work[:, None] / work).clamp(min=1)
    larger = (sizes[:, None] > allowed[..., None] * sizes).any(dim=2)
    far = (larger | larger.T).sum(dim=1)
    return [site for site, count in zip(updates, far, strict=True) if 2 * count > len(updates) - 1]


def _sizes(shared: Broadcast, update: Message) -> Tensor:
    """The squared change in the weights, and the BatchNorm statistics, give one length each.

    Statistics are measured from zero: how far they move depends on how unusual a site looks.
    """
    squares = torch.zeros(2, dtype=torch.float64)
    for name, tensor in update.weights.items():
        statistic = ".running_" in name
        moved = tensor if statistic else tensor - shared.weights[name]
        squares[int(statistic)] += moved.double().square().sum()
    if update.projection is not None and shared.projection is not None:
        squares[0] += (update.projection - shared.projection).double().square().sum()
    return squares.sqrt()
