"""Accept an image as a path, a file's bytes, a PIL image or an array."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard

import numpy as np
from PIL import Image, ImageOps

from cityguard_ray.data.imaging.images import MAX_PIXELS, ImageError, ImageTooLargeError, open_frame

ImageInput = str | os.PathLike | bytes | Image.Image | np.ndarray
ImageInputs = ImageInput | Iterable[ImageInput]


def is_single(images: object) -> TypeGuard[ImageInput]:
    """An array of four dimensions is a batch."""
    if isinstance(images, np.ndarray):
        return images.ndim != 4 and images.dtype.kind not in "OU"
    return isinstance(images, ImageInput) or not isinstance(images, Iterable)


def each_image(images: ImageInputs) -> Iterable[ImageInput]:
    """Treat one image or several as several."""
    return [images] if is_single(images) else images  # type: ignore[return-value]


def open_image(image: ImageInput) -> Image.Image:
    """Upright and RGB. An array is uint8: (height, width, 3) in RGB order, or grey, or RGBA."""
    try:
        if isinstance(image, str | os.PathLike):
            return open_frame(Path(image).expanduser())
        return open_frame(image) if isinstance(image, bytes) else _from_memory(image)
    except ImageError as error:
        raise type(error)(f"Cannot use {_described(image)}: {error}.") from None


def encoded(image: ImageInput) -> bytes:
    """Return an image file that decodes to the same pixels. Files and bytes pass as they are."""
    if isinstance(image, bytes):
        return image
    if not isinstance(image, str | os.PathLike):
        return _saved(open_image(image), "PNG")
    try:
        return Path(image).expanduser().read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read {image}: {error.strerror}. Check the path.") from None


def _from_memory(image: Image.Image | np.ndarray) -> Image.Image:
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    if not isinstance(image, Image.Image):
        raise ImageError("an image is a path, bytes, a PIL image or a NumPy array")
    if not image.width * image.height:
        raise ImageError("it has no pixels")
    if image.width * image.height > MAX_PIXELS:
        raise ImageTooLargeError(f"it has more than {MAX_PIXELS:,} pixels")
    try:
        upright = ImageOps.exif_transpose(image)
        # TIFF holds the other modes, and so they are converted exactly as files are.
        return upright if upright.mode == "RGB" else open_frame(_saved(upright, "TIFF"))
    except OSError as error:  # PIL decodes an opened file only now.
        raise ImageError(f"it cannot be decoded: {error}") from None


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8:
        raise ImageError("its range is unknown. Give uint8 pixels, from 0 to 255")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ImageError("its shape must be (height, width, 3), with the colours last")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _saved(image: Image.Image, kind: str) -> bytes:
    image.save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def _described(image: object) -> str:
    if isinstance(image, np.ndarray):
        return f"the {image.dtype} array of shape {image.shape}"
    return str(image) if isinstance(image, str | os.PathLike) else f"the {type(image).__name__}"
