"""CityGuard's adaptive class-tolerant margins (Eq. 12) and its identification loss (Eq. 14)."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.losses.triplet import Mining
from cityguard_ray.settings import Settings

_MEMORY = 32.0  # An identity's statistics span about this many residuals.
_PRIOR = 4.0  # Residuals' worth of pooled variance that each identity starts from.


class ActConfig(Settings):
    enabled: bool = Field(True, description="Off gives the baseline's softmax and fixed margin")
    gamma0: float = Field(0.4, ge=0, le=1, description="Base margin")
    alpha: float = Field(0.2, ge=0, description="Largest relative growth of a margin")
    beta: float = Field(1.0, ge=0, description="Sensitivity to an identity's spread")
    scale: float = Field(30.0, gt=0)
    mining: Mining = "semi-hard"


def cosface_loss(
    cosines: Tensor, labels: Tensor, margins: Tensor | float, scale: float, smoothing: float = 0.0
) -> Tensor:
    """Eq. 14. `cosines` is (B, classes); `labels` and `margins` are (B,)."""
    is_target = torch.arange(cosines.shape[1], device=labels.device) == labels[:, None]
    margins = torch.as_tensor(margins, device=labels.device).reshape(-1, 1)
    return F.cross_entropy(
        scale * (cosines - is_target * margins), labels, label_smoothing=smoothing
    )


def excess_divergence(variances: Tensor, pooled: Tensor) -> Tensor:
    """KL(N(0, variances) ‖ N(0, pooled)) per dimension, counted only where an identity is wider.

    (identities, D) and (D,) to (identities,).
    """
    ratio = (variances / pooled.clamp(min=1e-12)).clamp(min=1)
    return ((ratio - 1 - ratio.log()) / 2).mean(dim=1)


class AdaptiveMargins(nn.Module):
    """Running within-identity variances, and the margin that each identity earns by them."""

    squares: Tensor
    freedom: Tensor

    def __init__(self, identities: int, dim: int, config: ActConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("squares", torch.zeros(identities, dim))
        self.register_buffer("freedom", torch.zeros(identities, 1))

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor) -> None:
        """Give every worker's batch, so that all workers hold the same margins."""
        directions = F.normalize(features)
        present, member, counts = labels.unique(return_inverse=True, return_counts=True)
        membership = F.one_hot(member).T.to(directions.dtype)
        means = membership @ directions / counts[:, None]
        squares = membership @ (directions - means[member]).square()
        fresh = counts[:, None] - 1
        keep = (1 - fresh / _MEMORY).clamp(min=0)
        self.squares[present] = keep * self.squares[present] + squares
        self.freedom[present] = keep * self.freedom[present] + fresh

    def forward(self, labels: Tensor) -> Tensor:
        pooled = self.squares.sum(dim=0) / self.freedom.sum().clamp(min=1)
        variances = (self.squares[labels] + _PRIOR * pooled) / (self.freedom[labels] + _PRIOR)
        growth = torch.tanh(self.config.beta * excess_divergence(variances, pooled))
        return self.config.gamma0 * (1 + self.config.alpha * growth)
