"""The one decoder, shared by training, embedding and the service."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cityguard_ray.errors import InputError, TooLargeError

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"})
MAX_PIXELS = 40_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")

Box = tuple[float, float, float, float]
Size = tuple[int, int]


class ImageError(InputError):
    """A file or upload cannot be used as a person crop."""


class ImageTooLargeError(ImageError, TooLargeError):
    pass


def decode(source: str | Path | bytes, size: Size, box: Box | None = None) -> np.ndarray:
    """Upright RGB pixels, uint8 (height, width, 3), of the image or of its x, y, w, h box."""
    image = _open(source)
    if box is not None:
        x, y, w, h = box
        left, top = max(0, round(x)), max(0, round(y))
        right, bottom = min(image.width, round(x + w)), min(image.height, round(y + h))
        if right <= left or bottom <= top:
            raise ImageError(f"the box lies outside the {image.width}x{image.height} frame")
        image = image.crop((left, top, right, bottom))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def _open(source: str | Path | bytes) -> Image.Image:
    too_large = ImageTooLargeError(f"it has more than {MAX_PIXELS:,} pixels")
    try:
        stream = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            return _to_rgb(ImageOps.exif_transpose(image))
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise ImageError("the file does not exist") from None
    except Image.UnidentifiedImageError:
        raise ImageError(f"it is not an image in one of {', '.join(_FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many unrelated types on damaged files.
        raise ImageError(f"it cannot be decoded: {error}") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # convert() would clip 16-bit values instead of scaling them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image.convert("RGB")
