"""Compute CityGuard's adaptive margins (Eq. 12) and its identification loss (Eq. 14)."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.losses.triplet import Mining
from cityguard_ray.settings import Settings

_MEMORY = 32.0  # An identity's statistics span about this many residuals.
_PRIOR = 4.0  # Residuals' worth of pooled variance that each identity starts from.
_NEGLIGIBLE = 1e-3  # The divergence of a variance that is 6% off.


class ActConfig(Settings):
    enabled: bool = Field(True, description="Off gives the baseline's softmax and fixed margin")
    gamma0: float = Field(0.4, ge=0, le=1, description="Base margin")
    alpha: float = Field(0.2, ge=0, description="Largest relative growth of a margin")
    beta: float = Field(1.0, ge=0, description="Sensitivity to an identity's spread")
    divergence: Literal["absolute", "relative"] = Field(
        "absolute", description="relative measures a spread against how much the others' differ"
    )
    scale: float = Field(30.0, gt=0)
    mining: Mining = "semi-hard"


def cosface_loss(
    cosines: Tensor, labels: Tensor, margins: Tensor | float, scale: float, smoothing: float = 0.0
) -> Tensor:
    """Compute Eq. 14. `cosines` is (B, classes); `labels` and `margins` are (B,)."""
    is_target = torch.arange(cosines.shape[1], device=labels.device) == labels[:, None]
    margins = torch.as_tensor(margins, device=labels.device).reshape(-1, 1)
    return F.cross_entropy(
        scale * (cosines - is_target * margins), labels, label_smoothing=smoothing
    )


def excess_divergence(variances: Tensor, pooled: Tensor) -> Tensor:
    """Compute KL(N(0, variances) ‖ N(0, pooled)) per dimension, where an identity is wider.

    (identities, D) and (D,) to (identities,).
    """
    ratio = (variances / pooled.clamp(min=1e-12)).clamp(min=1)
    return ((ratio - 1 - ratio.log()) / 2).mean(dim=1)


def relative_divergence(spreads: Tensor, pooled: Tensor) -> Tensor:
    """Compute the same KL for one variance an identity, in units of its mean over all of them.

    Near a ratio of 1 the KL is quadratic, so a variance that is 30% above the pool's has only
    0.02. Its mean counts the tight identities too. (identities,) and () to (identities,).
    """
    ratio = spreads.clamp(min=1e-12) / pooled.clamp(min=1e-12)
    divergence = (ratio - 1 - ratio.log()) / 2
    return (ratio > 1) * divergence / divergence.mean().clamp(min=_NEGLIGIBLE)


class AdaptiveMargins(nn.Module):
    """This tracks within-identity variances, and gives each identity its margin by them."""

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
        # Row by row, since the size of `labels.unique()` would have to be read from the device.
        directions = F.normalize(features)
        same = (labels[:, None] == labels).to(directions.dtype)
        counts = same.sum(dim=1, keepdim=True)
        squares = same @ (directions - same @ directions / counts).square()
        fresh = counts - 1
        keep = (1 - fresh / _MEMORY).clamp(min=0)
        # An identity's rows all write its first row's values, so their order does not matter.
        self.squares[labels] = keep * self.squares[labels] + squares[same.argmax(dim=1)]
        self.freedom[labels] = keep * self.freedom[labels] + fresh

    def forward(self, labels: Tensor) -> Tensor:
        config, pooled = self.config, self.squares.sum(dim=0) / self.freedom.sum().clamp(min=1)
        if config.divergence == "relative":
            spreads = _shrunk(self.squares.sum(dim=1), self.freedom[:, 0], pooled.sum())
            divergence = relative_divergence(spreads, pooled.sum())[labels]
        else:
            variances = _shrunk(self.squares[labels], self.freedom[labels], pooled)
            divergence = excess_divergence(variances, pooled)
        return config.gamma0 * (1 + config.alpha * torch.tanh(config.beta * divergence))


def _shrunk(squares: Tensor, freedom: Tensor, pooled: Tensor) -> Tensor:
    return (squares + _PRIOR * pooled) / (freedom + _PRIOR)
