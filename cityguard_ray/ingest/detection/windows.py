"""Cut a large frame into few windows, in which distant people stay large enough to find."""

import math
from itertools import product

import numpy as np

_EDGE = 2  # Pixels. A box that comes this near a window's edge was probably cut by it.


def cover(areas: np.ndarray, size: tuple[int, int], side: int) -> tuple[list[np.ndarray], bool]:
    """Choose windows that hold every area whole, or else in overlapping tiles.

    Args:
        areas: Corners of the parts of the frame to look at.
        size: The frame's width and height.
        side: The pixels across that the detector takes. A window has up to twice as many.

    Returns:
        The windows' corners, and whether somebody may be too large for them. The whole frame
        must then be looked at too.
    """
    reach, frame = 2 * side, np.array([0, 0, *size])
    if max(size) <= reach:
        return [frame], False
    areas = areas.clip(0, size * 2)
    groups: list[np.ndarray] = []
    for area in sorted((tile for a in areas for tile in _tiles(a, reach)), key=lambda a: a[0]):
        for number, group in enumerate(groups):
            union = np.hstack([np.minimum(group, area)[:2], np.maximum(group, area)[2:]])
            if (union[2:] - union[:2]).max() <= reach:
                groups[number] = union
                break
        else:
            groups.append(area)
    tall = (areas[:, 3] - areas[:, 1]).max() > 2 * reach / 3
    return [_square(group, size, side) for group in groups], bool(tall)


def inside(corners: np.ndarray, window: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Tell which boxes the window shows whole. The frame's own edges cut nobody off."""
    clear_start = (corners[:, :2] > window[:2] + _EDGE) | (window[:2] == 0)
    clear_end = (corners[:, 2:] < window[2:] - _EDGE) | (window[2:] == size)
    return (clear_start & clear_end).all(axis=1)


def _tiles(area: np.ndarray, reach: int) -> list[np.ndarray]:
    """Tiles overlap by a third, so anybody smaller than that lies whole in one of them."""
    spans = []
    for first, last in (area[0::2], area[1::2]):
        spare = max(last - first - reach, 0)
        starts = np.linspace(first, first + spare, 1 + math.ceil(1.5 * spare / reach)).round()
        spans.append([(start, min(start + reach, last)) for start in starts])
    return [np.array([x[0], y[0], x[1], y[1]]) for x, y in product(*spans)]


def _square(area: np.ndarray, size: tuple[int, int], side: int) -> np.ndarray:
    """Widen an area to a square within the frame, which fills the detector's input."""
    sides = np.minimum(math.ceil(max(side, *(area[2:] - area[:2]))), size)
    start = ((area[:2] + area[2:] - sides) / 2).clip(0, size - sides).round()
    return np.hstack([start, start + sides]).astype(int)
