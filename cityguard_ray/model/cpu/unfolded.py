"""3x3 convolutions of small maps in bfloat16, as one matrix product over the whole batch.

A crop's last maps have few pixels and many channels. There oneDNN spends more time rearranging
the filters and their gradients than multiplying.
"""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_CHANNELS_PER_PIXEL = 32  # With fewer, copying the patches costs more than is saved.


def is_faster(maps: Tensor, outputs: int, stride: int) -> bool:
    pixels = maps.shape[2] * maps.shape[3] / stride**2
    return maps.dtype == torch.bfloat16 and outputs >= _CHANNELS_PER_PIXEL * pixels


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, filters: Tensor, stride: int) -> Tensor:
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        windows = _windows(padded, stride)
        patches = windows.reshape(-1, filters[0].numel())
        weights = filters.permute(0, 2, 3, 1).flatten(1).to(maps.dtype)
        context.save_for_backward(patches, weights)
        context.padded_shape, context.stride = padded.shape, stride
        result = (patches @ weights.T).unflatten(0, windows.shape[:3]).permute(0, 3, 1, 2)
        return result.detach()  # No longer a view, so the next layer may work in place.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        patches, weights = context.saved_tensors
        rows = gradient.permute(0, 2, 3, 1).flatten(0, 2)
        of_padded = torch.zeros(context.padded_shape)  # Nine terms are summed, so in float32.
        windows = _windows(of_padded, context.stride)
        of_patches = (rows @ weights).view(windows.shape)
        for row, column in product(range(3), repeat=2):
            windows[..., row, column, :].add_(of_patches[..., row, column, :])
        of_filters = None
        if context.needs_input_grad[1]:
            of_filters = (rows.T @ patches).view(len(weights), 3, 3, -1).permute(0, 3, 1, 2)
        return of_padded[:, 1:-1, 1:-1].permute(0, 3, 1, 2), of_filters, None


def _windows(padded: Tensor, stride: int) -> Tensor:
    """A view of (B, H + 2, W + 2, C) as (B, rows, columns, 3, 3, C)."""
    return padded.unfold(1, 3, stride).unfold(2, 3, stride).permute(0, 1, 2, 4, 5, 3)
