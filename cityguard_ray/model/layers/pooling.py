"""Pooling a feature map in horizontal stripes, to (B, C, stripes, 1)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def stripe_maxima(maps: Tensor, stripes: int) -> Tensor:
    """Adaptive max pooling, which ONNX lacks for stripes that overlap."""
    if (height := maps.shape[2]) % stripes == 0:
        return F.adaptive_max_pool2d(maps, (stripes, 1))
    edges = [(n * height // stripes, -(-(n + 1) * height // stripes)) for n in range(stripes)]
    return torch.cat([maps[:, :, a:b].amax(dim=(2, 3), keepdim=True) for a, b in edges], dim=2)


class GeneralizedMean(nn.Module):
    """GeM (Radenović et al., 2018): the mean at p = 1, and nearer to the maximum as p grows."""

    def __init__(self) -> None:
        super().__init__()
        self.p = nn.Parameter(torch.tensor([3.0]))

    def forward(self, maps: Tensor, stripes: int) -> Tensor:
        return F.adaptive_avg_pool2d(maps.clamp(min=1e-6) ** self.p, (stripes, 1)) ** (1 / self.p)
