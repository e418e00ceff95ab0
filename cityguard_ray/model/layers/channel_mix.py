"""The neck of a privately trained model has few parameters, and no batch statistics."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ChannelMix(nn.Module):
    """Normalise, centre, and apply one matrix to every stripe. Untrained, it changes no cosine."""

    centre: Tensor

    def __init__(self, channels: int, stripes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, stripes))
        self.mixing = nn.Parameter(torch.eye(channels))

    def forward(self, features: Tensor) -> Tensor:
        stripes = F.normalize(features).view(-1, *self.centre.shape)
        return (self.mixing @ (stripes - self.centre)).flatten(1)
