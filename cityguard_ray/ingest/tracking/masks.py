"""A mask marks areas of the frame in which nobody is tracked."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cityguard_ray.data.imaging.images import SUFFIXES, ImageError, open_frame
from cityguard_ray.errors import InputError


def is_picture(mask: str) -> bool:
    return Path(mask).suffix.lower() in SUFFIXES


def masked_area(masks: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """Return Boolean (height, width).

    A mask is x,y,w,h in pixels, or a picture that is black there.
    """
    area = np.zeros(size[::-1], bool)
    for mask in masks:
        part = np.asarray((_picture if is_picture(mask) else _rectangle)(mask, size)) < 128
        if part.all() or not part.any():
            raise InputError(
                f"The mask {mask!r} covers {'all' if part.any() else 'none'} of the "
                f"{size[0]}x{size[1]} frame. Give x,y,w,h in pixels, or paint the area black."
            )
        area |= part
    return area


def unmasked(xywh: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Tell which boxes have their centre outside the area."""
    x, y = (xywh[:, :2] + xywh[:, 2:] / 2).clip(0, np.array(area.shape[::-1]) - 1).astype(int).T
    return ~area[y, x]


def _picture(mask: str, size: tuple[int, int]) -> Image.Image:
    try:
        picture = open_frame(mask)
    except ImageError as error:
        raise InputError(f"Cannot read the mask {mask}: {error}.") from None
    if picture.size != size:
        raise InputError(
            f"The mask {mask} is {picture.width}x{picture.height}, and the frames are "
            f"{size[0]}x{size[1]}. Paint it on a frame of this camera."
        )
    return picture.convert("L")


def _rectangle(mask: str, size: tuple[int, int]) -> Image.Image:
    if not re.fullmatch(r"\s*(\d{1,6}[,\s]+){3}\d{1,6}\s*", mask):
        raise InputError(f"Cannot read the mask {mask!r}. Give x,y,w,h in pixels, or a picture.")
    x, y, w, h = map(int, re.findall(r"\d+", mask))
    picture = Image.new("L", size, 255)
    picture.paste(0, (x, y, x + w, y + h))
    return picture
