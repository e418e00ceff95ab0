"""CityGuard's transport loss (Eq. 18), supervised so that its minimum is not collapse."""

import ot
import torch
from pydantic import Field
from torch import Tensor

from cityguard_ray.settings import Settings


class TransportConfig(Settings):
    weight: float = Field(0.1, ge=0)
    epsilon: float = Field(0.1, gt=0, description="Entropic regularisation")
    iterations: int = Field(10, ge=1, description="Sinkhorn iterations")


def split_across_cameras(labels: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor]:
    """Halve each identity's rows in camera order, so that the halves share few cameras."""
    order = cameras.argsort(stable=True)
    order = order[labels[order].argsort(stable=True)]
    same = labels[order, None] == labels[order]
    in_first = same.tril(-1).sum(dim=1) < same.sum(dim=1) // 2
    return order[in_first], order[~in_first & (same.sum(dim=1) > 1)]


def transport_loss(
    distances: Tensor, labels: Tensor, cameras: Tensor, config: TransportConfig
) -> Tensor:
    """KL(T* ‖ T): T is the Sinkhorn plan between the halves, and T* joins equal identities.

    `distances` is (B, B) float32; `labels` and `cameras` are (B,).
    """
    first, second = split_across_cameras(labels, cameras)
    if not len(first):
        return distances.sum() * 0
    cost = distances[first][:, second]
    same = labels[first, None] == labels[second]
    target = same / same.sum()
    _, log = ot.bregman.sinkhorn_log(
        target.sum(dim=1),
        target.sum(dim=0),
        cost,
        config.epsilon,
        numItermax=config.iterations,
        stopThr=0,
        log=True,
        warn=False,
    )
    log_plan = log["log_u"][:, None] + log["log_v"] - cost / config.epsilon
    return (torch.xlogy(target, target) - target * log_plan).sum()
