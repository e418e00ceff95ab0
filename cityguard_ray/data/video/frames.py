"""What a video file and a folder of frames have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Protocol

import numpy as np
from PIL import Image

from cityguard_ray.data.images import ImageError

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi"})
MAX_FRAMES = 10_000_000


class VideoError(ImageError):
    """A recording cannot be used. As with an image, the message continues "Cannot read X: "."""


@dataclass(frozen=True)
class Frame:
    """`number` counts from 1 and `seconds` from the first frame.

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
    rate: float | None  # The usual frames per second.
    length: int  # The stated number of frames, or 0.
    seconds: float  # The stated length, or 0.
    cut_off: bool  # Known once it has been read to its end.
    damaged: int  # Frames that were lost on the way.

    def frames(self, wanted: Sequence[int] | None = None) -> Iterator[Frame]:
        """All frames, or those that it has of the `wanted` numbers, which must ascend."""


def is_video_file(path: str | PurePath) -> bool:
    return PurePath(path).suffix.lower() in SUFFIXES


def open_video(path: str | Path, rate: float | None = None) -> Video:
    """`rate` replaces the recording's own clock, which a folder of frames may lack."""
    from cityguard_ray.data.video.files import VideoFile  # FFmpeg loads only for those with video.
    from cityguard_ray.data.video.folders import FrameFolder

    path = Path(path)
    return FrameFolder(path, rate) if path.is_dir() else VideoFile(path, rate)
