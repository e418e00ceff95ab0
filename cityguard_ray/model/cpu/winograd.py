"""Speed up 3x3 convolutions for training on a CPU in float32 (Lavin and Gray, 2016).

Each 4x4 tile of the output costs 36 multiplications in place of 144. PyTorch has this only for
GPUs. Results differ from the direct sum by about one part in 10⁵.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MIN_TILES = 64  # With fewer in a batch, transforming the filters costs more than is saved.
_CHANNELS_PER_COLUMN = 16  # With fewer, transforming the maps does.

# Bᵀ, G and Aᵀ of F(4, 3), for the points 0, ±1, ±2 and ∞.
_DATA = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
_FILTER_2D = torch.kron(_FILTER, _FILTER) / 24**2
_RESULT = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


class Winograd(TorchFunctionMode):
    """Within this context, the convolutions that gain from it use the method. No module changes."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.conv2d and _is_plain_3x3(*args) and _is_faster(args[0]):
            return Convolution.apply(*args[:2])
        return function(*args, **(kwargs or {}))


def _is_plain_3x3(*arguments: Any) -> bool:
    """Judge `nn.Conv2d`'s arguments: maps, filters, bias, stride, padding, dilation and groups."""
    return (
        arguments[3:] == ((1, 1), (1, 1), (1, 1), 1)
        and arguments[2] is None
        and arguments[1].shape[2:] == (3, 3)
    )


def _is_faster(maps: Tensor) -> bool:
    count, channels, height, width = maps.shape
    return (
        maps.is_cpu
        and maps.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and height % 4 == width % 4 == 0
        and channels >= _CHANNELS_PER_COLUMN * width
        and count * height * width >= 16 * _MIN_TILES
    )


class Convolution(torch.autograd.Function):
    """Every transform is one matrix product over a band of tiles, for all images and channels."""

    @staticmethod
    def forward(context: Any, maps: Tensor, filters: Tensor) -> Tensor:
        count, channels, height, width = maps.shape
        spread, collect = _band_transforms(width)
        rows = _as_rows(maps)
        tiles = maps.new_empty(len(spread), height // 4, count * channels)
        for band, inside, columns in _bands(height, width):
            torch.mm(spread[:, columns], rows[inside], out=tiles[:, band])
        tiles = tiles.view(36, -1, channels)
        weights = (_FILTER_2D @ filters.permute(2, 3, 0, 1).reshape(9, -1)).view(36, -1, channels)
        context.save_for_backward(tiles, weights)
        products = torch.bmm(tiles, weights.mT).view(len(spread), height // 4, -1)
        result = maps.new_empty(height // 4, 4 * width, count * len(filters))
        for band in range(height // 4):
            torch.mm(collect, products[:, band], out=result[band])
        return _as_maps(result, count, height, width)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        tiles, weights = context.saved_tensors
        (count, outputs, height, width), channels = gradient.shape, tiles.shape[2]
        spread, collect = _band_transforms(width)
        by_band = _as_rows(gradient).view(height // 4, 4 * width, -1)
        products = gradient.new_empty(len(spread), height // 4, count * outputs)
        for band in range(height // 4):
            torch.mm(collect.T, by_band[band], out=products[:, band])
        products = products.view(36, -1, outputs)
        of_filters = _FILTER_2D.T @ torch.bmm(products.mT, tiles).view(36, -1)
        of_tiles = torch.bmm(products, weights).view(len(spread), height // 4, -1)
        of_rows = gradient.new_zeros(height * width, count * channels)
        for band, inside, columns in _bands(height, width):
            of_rows[inside].addmm_(spread[:, columns].T, of_tiles[:, band])
        return (
            _as_maps(of_rows, count, height, width),
            of_filters.view(3, 3, outputs, channels).permute(2, 3, 0, 1),
        )


@cache
def _band_transforms(width: int) -> tuple[Tensor, Tensor]:
    """Build the maps from six rows of pixels to their tiles' 36 values, and back to four rows."""
    spread, collect = torch.zeros(6, width // 4, width + 2), torch.zeros(width, 6, width // 4)
    for tile in range(width // 4):
        spread[:, tile, 4 * tile : 4 * tile + 6] = _DATA
        collect[4 * tile : 4 * tile + 4, :, tile] = _RESULT
    unpadded = spread[..., 1:-1].reshape(-1, width)
    return torch.kron(_DATA, unpadded), torch.kron(_RESULT, collect.view(width, -1))


def _bands(height: int, width: int) -> Iterator[tuple[int, slice, slice]]:
    """Return each band's pixels, and their places in its six rows. The others are padding."""
    for band in range(height // 4):
        top = 4 * band - 1
        first, last = max(top, 0), min(top + 6, height)
        inside = slice(first * width, last * width)
        yield band, inside, slice((first - top) * width, (last - top) * width)


def _as_rows(maps: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (H·W, B·C)."""
    return maps.permute(2, 3, 0, 1).contiguous().flatten(2).flatten(0, 1)


def _as_maps(rows: Tensor, count: int, height: int, width: int) -> Tensor:
    maps = rows.view(height, width, count, -1).permute(2, 3, 0, 1)
    return maps.contiguous(memory_format=torch.channels_last)
