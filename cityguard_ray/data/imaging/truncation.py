"""Find the cut-off PNG and JPEG files that Pillow would fill up with black or grey.

It does so when zeros or an end marker follow the cut, as after a power cut or a lost packet, and
always once any library in the process has set its `LOAD_TRUNCATED_IMAGES`.
"""

import io
import struct
import zlib
from collections.abc import Iterator

from PIL import Image, ImageFile

_END_OF_JPEG = b"\xff\xd9"
_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # By colour type.


def is_whole(image: ImageFile.ImageFile) -> bool:
    """Say whether the file of an image that was just opened holds all of its pixels."""
    if image.format not in ("PNG", "JPEG", "MPO"):
        return True
    assert image.fp is not None
    header = image.fp.tell()
    image.fp.seek(0)
    encoded = image.fp.read()
    if image.format == "PNG":
        return _png_is_whole(image, encoded)
    return _jpeg_is_whole(image, encoded, header)


def _png_is_whole(image: Image.Image, encoded: bytes) -> bool:
    try:
        packed = b"".join(_png_data(memoryview(encoded)))
    except (struct.error, ValueError):
        return False
    width, height = image.size
    if any(image.crop((0, height - 1, width, height)).tobytes()):
        return True
    # A black last row may be true. Only then is the data unpacked again, and counted.
    bits = encoded[24] * _PNG_CHANNELS[encoded[25]]
    needed = height * (1 + (width * bits + 7) // 8)
    return len(zlib.decompressobj().decompress(packed, needed)) == needed


def _png_data(encoded: memoryview) -> Iterator[memoryview]:
    start = 8
    while (head := struct.unpack_from(">I4s", encoded, start))[1] != b"IEND":
        end = start + 8 + head[0]
        if not head[1].isalnum():
            raise ValueError("This is no chunk.")
        if head[1] == b"IDAT":
            if struct.unpack_from(">I", encoded, end)[0] != zlib.crc32(encoded[start + 4 : end]):
                raise ValueError("The checksum is wrong.")
            yield encoded[start + 8 : end]
        start = end + 4


def _jpeg_is_whole(image: Image.Image, encoded: bytes, header: int) -> bool:
    if (end := encoded.find(_END_OF_JPEG, header)) < 0:  # A thumbnail's lies in the header.
        return False
    corner = image.crop((image.width - 1, image.height - 1, *image.size))
    if not set(corner.tobytes()) <= {127, 128}:
        return True
    # A grey corner may be true. Then the decoder has all it needs, and ignores what follows.
    with Image.open(io.BytesIO(encoded[:end] + b"\x5a\x96" * 256 + _END_OF_JPEG)) as padded:
        return padded.tobytes() == image.tobytes()
