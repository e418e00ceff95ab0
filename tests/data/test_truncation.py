import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from cityguard_ray.data.imaging.images import ImageError, open_frame

PIXELS = np.random.default_rng(0).integers(0, 256, (128, 64, 3), np.uint8)


def saved(kind, image=None, **options):
    (image or Image.fromarray(PIXELS)).save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def with_thumbnail(jpeg):
    thumbnail = saved("JPEG", Image.new("RGB", (8, 8)))
    return jpeg[:2] + b"\xff\xe5" + struct.pack(">H", len(thumbnail) + 2) + thumbnail + jpeg[2:]


@pytest.mark.parametrize("lenient", [False, True])
def test_a_cut_off_picture_is_an_error_whatever_follows_the_cut(lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    png, jpeg = saved("PNG"), with_thumbnail(saved("JPEG"))
    half = zlib.compress(b"".join(b"\0" + row.tobytes() for row in PIXELS[:64]))
    damaged = [png[:33] + chunk(b"IDAT", half) + chunk(b"IEND")]
    for whole in (png, jpeg, saved("JPEG", progressive=True)):
        for cut in np.linspace(0.02, 0.98, 25) * len(whole):
            damaged += [whole[: int(cut)], whole[: int(cut)].ljust(len(whole), b"\0")]
    damaged += [jpeg[: int(share * len(jpeg))] + b"\xff\xd9" for share in np.linspace(0.4, 0.9, 25)]
    for encoded in damaged:
        with pytest.raises(ImageError):
            open_frame(encoded)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
        *(("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"restart_marker_rows": 1}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
    ],
)
def test_a_picture_that_really_ends_in_black_or_grey_is_read(kind, mode, options):
    padded = PIXELS[:, :61].copy()
    padded[64:] = 0 if kind == "PNG" else 128
    image = Image.fromarray(padded).convert("L" if mode == "I;16" else "RGB").convert(mode)
    for trailer in (b"", b"\0" * 99, b"a phone's own data"):
        assert open_frame(saved(kind, image, **options) + trailer).size == (61, 128)
