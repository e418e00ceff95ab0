"""A video file and a folder of frames share this interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Protocol

import numpy as np
from PIL import Image

from cityguard_ray.data.imaging.images import SUFFIXES as IMAGE_SUFFIXES, ImageError

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".dav"}
    | {".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".ps", ".vob"}
    | {".264", ".h264", ".265", ".h265", ".hevc"}
)
# MPEG-PS, bare or under Hikvision's header, and Dahua's. Recorders give these any suffix.
_SIGNATURES = (b"\0\0\1\xba", b"IMKH", b"DHAV", b"DAHU")
MAX_FRAMES = 10_000_000


class VideoError(ImageError):
    """A recording cannot be used. As with an image, the message continues "Cannot read X: "."""


@dataclass(frozen=True)
class Frame:
    """`number` counts from 1 and `seconds` from the recording's start.

    `image()` is upright RGB, and `thumbnail((width, height))` its grey levels at that size. Both
    are made on demand, since most frames are only passed over.
    """

    number: int
    seconds: float
    image: Callable[[], Image.Image]
    thumbnail: Callable[[tuple[int, int]], np.ndarray]


class Video(Protocol):
    path: Path
    size: tuple[int, int]  # Upright width and height.
    aspect: float  # A pixel's width over its height.
    length: int  # How many frames it holds.
    seconds: float  # How long they last.
    repairs: tuple[str, ...]  # Sentences on what was wrong with its timestamps.
    cut_off: bool
    damaged: int  # Frames that were lost on the way.
    rate: float | None  # The usual frames per second.

    def frames(self, wanted: Sequence[int] | None = None, since: float = 0) -> Iterator[Frame]:
        """Yield all frames, or those that it has of the `wanted` numbers, which must ascend.

        Frames before the second `since` may be passed over undecoded, and then count as whole.
        """


def is_video_file(path: str | PurePath) -> bool:
    """Tell by its suffix, or else by its first bytes."""
    if (suffix := PurePath(path).suffix.lower()) in SUFFIXES or suffix in IMAGE_SUFFIXES:
        return suffix in SUFFIXES
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            with open(path, "rb") as file:
                return file.read(4) in _SIGNATURES
    return False
