"""CityGuard's transport loss (Eq. 18) is supervised here, so that its minimum is not collapse."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cityguard_ray.settings import Settings


class TransportConfig(Settings):
    weight: float = Field(0.1, ge=0)
    epsilon: float = Field(0.1, gt=0, description="Entropic regularisation")
    iterations: int = Field(10, ge=1, description="Sinkhorn iterations")


def split_across_cameras(labels: np.ndarray, cameras: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Halve each identity's rows in camera order, so that the halves share few cameras.

    Their sizes depend on the labels, so they are found on the host.
    """
    order = np.lexsort((cameras, labels))
    same = labels[order, None] == labels[order]
    in_first = np.tril(same, -1).sum(axis=1) < same.sum(axis=1) // 2
    return order[in_first], order[~in_first & (same.sum(axis=1) > 1)]


def sinkhorn(
    cost: Tensor, rows: Tensor, columns: Tensor, epsilon: float, iterations: int
) -> Tensor:
    """Return the log of the entropic plan (N, M) with marginals `rows` and `columns`.

    These are the steps of POT's `sinkhorn_log`, whose test of convergence waits for the device.
    """
    kernel, log_rows, log_columns = -cost / epsilon, rows.log(), columns.log()
    u = torch.zeros_like(rows)
    for _ in range(iterations):
        v = log_columns - (kernel + u[:, None]).logsumexp(dim=0)
        u = log_rows - (kernel + v).logsumexp(dim=1)
    return u[:, None] + v - cost / epsilon


def transport_loss(
    distances: Tensor, labels: Tensor, halves: tuple[Tensor, Tensor], config: TransportConfig
) -> Tensor:
    """Return KL(T* ‖ T): T is the Sinkhorn plan between the halves, and T* joins equal identities.

    `distances` is (B, B) float32, `labels` is (B,), and `halves` is from `split_across_cameras`.
    """
    first, second = halves
    if not len(first):
        return distances.sum() * 0
    cost = distances[first][:, second]
    same = labels[first, None] == labels[second]
    target = same / same.sum()
    marginals = target.sum(dim=1), target.sum(dim=0)
    log_plan = sinkhorn(cost, *marginals, config.epsilon, config.iterations)
    return (torch.xlogy(target, target) - target * log_plan).sum()
