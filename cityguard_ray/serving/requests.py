"""What callers ask of the service, checked against its limits before any work is done."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import Image

from cityguard_ray.data.images import FORMATS, MAX_PIXELS, ImageError, Size, decode
from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.errors import InputError, TooLargeError
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.verdict import Rate
from cityguard_ray.ingest.contents import content_of, frame_digest

MAX_FRAMES = 64
MAX_K = 1000
MAX_CAMERAS = 1000
Time = datetime | str | float


@dataclass(frozen=True)
class Sighting:
    """The encoded frames of one track, and where and when it was seen."""

    frames: Sequence[bytes]
    camera: str | None = None
    time: float | None = None

    def __post_init__(self) -> None:
        if not self.frames:
            raise InputError("Give at least one `image`.")
        if len(self.frames) > MAX_FRAMES:
            raise TooLargeError(f"Give at most {MAX_FRAMES} images of one track.")
        if len(self.frames) > 1 and sum(map(_declared_pixels, self.frames)) > MAX_PIXELS:
            raise TooLargeError(f"Send at most {MAX_PIXELS:,} pixels in all. Crop the person out.")
        if self.camera is not None:
            checked_text(self.camera, "camera")

    @property
    def content(self) -> str:
        return content_of(map(frame_digest, self.frames))

    def pixels(self, size: Size) -> np.ndarray:
        frames = []
        for number, encoded in enumerate(self.frames, start=1):
            try:
                frames.append(decode(encoded, size))
            except ImageError as error:
                problem = f"Image {number} is unusable: {error}. Send a person crop."
                raise type(error)(problem) from None
        return np.stack(frames)


@dataclass(frozen=True)
class Search:
    sighting: Sighting
    purpose: str
    k: int = 10
    where: Filter = Filter()  # noqa: RUF009 (it is frozen)
    false_match_rate: float | None = None  # Per comparison.
    false_alarm_rate: float | None = None  # Per search.

    def __post_init__(self) -> None:
        checked_text(self.purpose, "purpose", MAX_PURPOSE)
        if len(self.where.cameras) > 2 * MAX_CAMERAS:  # A list is also read as one name.
            raise TooLargeError(f"Name at most {MAX_CAMERAS} cameras.")
        for camera in self.where.cameras:
            checked_text(camera, "cameras")
        if not 1 <= self.k <= MAX_K:
            raise InputError(f"k is {self.k}. Keep it from 1 to {MAX_K}.")
        if self.false_match_rate is not None and self.false_alarm_rate is not None:
            raise InputError("Give false_match_rate or false_alarm_rate: each sets the threshold.")
        for name in ("false_match_rate", "false_alarm_rate"):
            if (rate := getattr(self, name)) is not None and not 1e-5 <= rate <= 0.5:
                raise InputError(f"{name} is {rate}. Keep it from 1e-5 to 0.5.")

    @property
    def rate(self) -> Rate | None:
        if self.false_alarm_rate:
            return Rate(self.false_alarm_rate, per_search=True)
        return Rate(self.false_match_rate, per_search=False) if self.false_match_rate else None


def moment(time: Time, field: str) -> float:
    try:
        return parse_time(checked_text(str(time), field, 100))
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def optional_moment(time: Time | None, field: str) -> float | None:
    return None if time is None or time == "" else moment(time, field)


def _declared_pixels(encoded: bytes) -> int:
    """From the header alone. Whatever is wrong with an image, the decoder will say."""
    with suppress(Exception), Image.open(io.BytesIO(encoded), formats=FORMATS) as image:
        return image.width * image.height
    return 0
