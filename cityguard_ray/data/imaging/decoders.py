"""Decode a list of images, here or in other processes. Those import this, so it stays light."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cityguard_ray.data.imaging.images import Box, ImageError, Size, decode
from cityguard_ray.runtime.processes import process_pool

Source = tuple[Path, Box | None]
Decoder = Callable[[Sequence[Source], Size], list[np.ndarray | ImageError]]


def decode_each(sources: Sequence[Source], size: Size) -> list[np.ndarray | ImageError]:
    crops: list[np.ndarray | ImageError] = []
    for path, box in sources:
        try:
            crops.append(decode(path, size, box))
        except ImageError as error:
            crops.append(error)
    return crops


def in_processes(count: int) -> Decoder:
    """Run `decode_each` for `count` threads at once, since half of its work holds the GIL."""
    pool = process_pool(count)

    def decode_there(sources: Sequence[Source], size: Size) -> list[np.ndarray | ImageError]:
        return pool.submit(decode_each, sources, size).result() if sources else []

    return decode_there
