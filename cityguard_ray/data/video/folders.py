"""Read a folder of numbered frames, as MOTChallenge, CVAT and FFmpeg write them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from cityguard_ray.data.imaging.images import SUFFIXES, ImageError, open_frame
from cityguard_ray.data.video.frames import MAX_FRAMES, Frame, VideoError
from cityguard_ray.files import read_text

_LAST_NUMBER = re.compile(r"(\d+)\D*$")
_STATED_RATE = re.compile(r"^frameRate\s*=\s*(\d+\.?\d*)", re.MULTILINE | re.IGNORECASE)


class FrameFolder:
    """A frame's number is the last one in its name, plus one if the names start at 0."""

    def __init__(self, path: Path, rate: float | None = None) -> None:
        self.path, self.cut_off, self.damaged = path, False, 0
        self.aspect, self.repairs = 1.0, tuple[str, ...]()
        folder = path / "img1" if (path / "img1").is_dir() else path
        self.files = _numbered(folder)
        self.rate = rate or _stated_rate(folder)
        self.length = max(self.files)
        self.seconds = (max(self.files) + 1 - min(self.files)) / (self.rate or 1)
        first = self.files[min(self.files)]
        try:
            self.size = open_frame(first).size
        except ImageError as error:
            raise VideoError(f"its first frame, {first.name}, is unusable: {error}") from None

    def frames(self, wanted: Sequence[int] | None = None, since: float = 0) -> Iterator[Frame]:
        first = min(self.files)
        for number in sorted(self.files) if wanted is None else wanted:
            if file := self.files.get(number):
                image, seconds = (
                    cache(partial(open_frame, file)),
                    (number - first) / (self.rate or 1),
                )
                yield Frame(number, seconds, image, partial(_thumbnail, image))


def _thumbnail(image: Callable[[], Image.Image], size: tuple[int, int]) -> np.ndarray:
    return np.asarray(image().convert("L").resize(size, Image.Resampling.BOX))


def _numbered(folder: Path) -> dict[int, Path]:
    files: dict[int, Path] = {}
    for file in sorted(folder.iterdir()):
        if file.suffix.lower() not in SUFFIXES or file.name.startswith("."):
            continue
        if not (found := _LAST_NUMBER.search(file.stem)):
            raise VideoError(f"the name {file.name} holds no frame number")
        if (other := files.setdefault(int(found[1]), file)) != file:
            raise VideoError(f"{other.name} and {file.name} have the same frame number")
    if not files:
        raise VideoError("the folder holds no numbered frames")
    if max(files) > MAX_FRAMES:
        raise VideoError(f"the number of {files[max(files)].name} is above {MAX_FRAMES:,}")
    shift = int(0 in files)
    return {number + shift: file for number, file in files.items()}


def _stated_rate(folder: Path) -> float | None:
    for file in (folder / "seqinfo.ini", folder.parent / "seqinfo.ini"):
        if file.is_file() and (found := _STATED_RATE.search(read_text(file))):
            return float(found[1]) or None
    return None
