"""Training, embedding and the service all decode images here."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cityguard_ray.data.imaging.truncation import is_whole
from cityguard_ray.errors import InputError, TooLargeError

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
)
MAX_PIXELS = 40_000_000
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")

Box = tuple[float, float, float, float]
Size = tuple[int, int]


class ImageError(InputError):
    """A file or upload cannot be used as a person crop."""


class ImageTooLargeError(ImageError, TooLargeError):
    pass


def decode(source: str | Path | bytes, size: Size, box: Box | None = None) -> np.ndarray:
    """Return upright RGB pixels, uint8 (height, width, 3), of the image or its x, y, w, h box."""
    return cut(open_frame(source), size, box)


def cut(image: Image.Image, size: Size, box: Box | None) -> np.ndarray:
    if box is not None:
        x, y, w, h = box
        if min(w, h) <= 0:
            raise ImageError("the box has no area")
        left, top = max(0, round(x)), max(0, round(y))
        right, bottom = round(min(image.width, x + w)), round(min(image.height, y + h))
        if right <= left or bottom <= top:
            raise ImageError(
                f"the box holds no whole pixel of the {image.width}x{image.height} frame: it lies "
                "outside, or is not in pixels"
            )
        image = image.crop((left, top, right, bottom))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def open_frame(source: str | Path | bytes) -> Image.Image:
    too_large = ImageTooLargeError(f"it has more than {MAX_PIXELS:,} pixels")
    try:
        stream = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if not is_whole(image):
                raise ImageError("it is truncated or damaged, and part of the picture is missing")
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise ImageError("the file does not exist") from None
    except Image.UnidentifiedImageError:
        raise ImageError(f"it is not an image in one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many unrelated types on damaged files.
        raise ImageError(f"it cannot be decoded: {error}") from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # convert() would clip 16-bit values instead of scaling them.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ImageError("its pixels are floating-point numbers, whose range is unknown")
    elif image.mode == "P":
        image = image.convert("RGBA")
    return image.convert("RGB")
