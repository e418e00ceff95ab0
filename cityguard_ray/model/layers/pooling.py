"""Pool a feature map in horizontal stripes, to (B, C, stripes, 1)."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def stripe_means(maps: Tensor, stripes: int) -> Tensor:
    """Pool adaptively. A trace cannot, since it does not know every map's size."""
    if torch.jit.is_tracing():
        return _sliced(torch.mean, maps, stripes)
    return F.adaptive_avg_pool2d(maps, (stripes, 1))


def stripe_maxima(maps: Tensor, stripes: int) -> Tensor:
    """Pool adaptively. ONNX also lacks that for stripes that overlap."""
    if torch.jit.is_tracing() or maps.shape[2] % stripes:
        return _sliced(torch.amax, maps, stripes)
    return F.adaptive_max_pool2d(maps, (stripes, 1))


def _sliced(pool: Callable[..., Tensor], maps: Tensor, stripes: int) -> Tensor:
    height = int(maps.shape[2])
    edges = [(n * height // stripes, -(-(n + 1) * height // stripes)) for n in range(stripes)]
    return torch.cat([pool(maps[:, :, a:b], dim=(2, 3), keepdim=True) for a, b in edges], dim=2)


class GeneralizedMean(nn.Module):
    """GeM is the mean at p = 1, and nears the maximum as p grows (Radenović et al., 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.tensor([3.0]))

    def forward(self, maps: Tensor, stripes: int) -> Tensor:
        return stripe_means(maps.clamp(min=1e-6) ** self.p, stripes) ** (1 / self.p)
