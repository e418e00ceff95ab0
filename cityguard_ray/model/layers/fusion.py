"""Fuse feature maps of two scales (CityGuard Eq. 6)."""

import torch.nn.functional as F
from torch import Tensor, nn


class Fusion(nn.Module):
    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()
        self.align = nn.Conv2d(coarse_channels, fine_channels, 1, bias=False)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        # The 1x1 convolution commutes with upsampling, and costs a quarter when it goes first.
        return fine + F.interpolate(self.align(coarse), fine.shape[2:], mode="bilinear")
