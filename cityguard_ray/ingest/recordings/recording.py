"""A recording is one file of a camera's footage, with the way to read it."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any, Self

import numpy as np

from cityguard_ray.data.parsing.times import parse_zone
from cityguard_ray.data.readers.boxes import Boxes, BoxOptions, read_boxes
from cityguard_ray.data.video.frames import Video, VideoError
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.data.video.paths import compiled
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.names import MAX_NAME, checked_text
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.masks import is_picture, masked_area
from cityguard_ray.runtime.storage import Place

_OPEN_VIDEO_BYTES, _MAX_OPEN_BYTES = 4 << 20, 256 << 20
_MAX_CAMERA = MAX_NAME - 16  # Its tracks' names are longer.


@dataclass(frozen=True)
class VideoOptions:
    """These options say what a recording does not. A table's cells replace the first five.

    Attributes:
        camera: The camera that made a video, or all the files of a folder.
        start: The time of a video's first frame, as ISO 8601 or epoch seconds.
        boxes: Detections or tracks that were made elsewhere.
        masks: Areas to leave out. Each is x,y,w,h or a picture.
        fps: Frames per second, in place of the recording's own clock.
        tracking: How people are found and followed.
        box_options: What the format of `boxes` leaves open.
        zone: The IANA name of the zone of times that have none.
        pattern: How paths hold their start, such as "{camera}/%Y-%m-%d/%H%M%S.mp4".
    """

    camera: str | None = None
    start: str | float | None = None
    boxes: Place | None = None
    masks: tuple[str, ...] = ()
    fps: float | None = None
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    box_options: BoxOptions = field(default_factory=BoxOptions)
    zone: str | None = None
    pattern: str | None = None

    def checked(self) -> Self:
        """Refuse what is wrong, and make paths absolute, as Ray's workers run in another folder."""

        def absolute(path: Place) -> str:
            return str(Path(path).expanduser().absolute())

        if self.fps is not None and not 0 < self.fps <= 1000:
            raise InputError(f"fps cannot be {self.fps:g}. Give the frames per second, up to 1000.")
        if self.zone is not None:
            parse_zone(self.zone)
        if self.pattern is not None:
            compiled(self.pattern)
        tracking = self.tracking
        if Path(detector := absolute(tracking.detector)).exists():
            tracking = tracking.model_copy(update={"detector": detector})
        elif detector.lower().endswith(".onnx"):
            raise InputError(f"The detector {tracking.detector} does not exist. Check the path.")
        masks = tuple(absolute(mask) if is_picture(mask) else mask for mask in self.masks)
        boxes = absolute(self.boxes) if self.boxes else None
        return replace(self, boxes=boxes, masks=masks, tracking=tracking)


@dataclass(frozen=True)
class Recording:
    """A recording is a video or a folder of frames, with its camera and its start."""

    path: Path
    name: str  # For links: its path below its table or recorder's folder, or else its own name.
    camera: str
    start: float
    options: VideoOptions
    timed_by: str = ""  # Where its start came from, in words.
    room: float = inf  # The seconds until the camera's next file starts.

    @property
    def files(self) -> list[Path]:
        """List all that reading it takes."""
        others = (self.options.boxes, *filter(is_picture, self.options.masks))
        return [self.path, *(Path(path) for path in others if path)]

    def before(self, start: float) -> Self:
        """Return it with the room that a next file of this start leaves."""
        return replace(self, room=start - self.start) if start > self.start else self

    def opened(self) -> "OpenRecording":
        return OpenRecording(**self._fields())

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Recording)}


class OpenRecording(Recording):
    """This keeps what it has opened and parsed, so it must not outlive one reading."""

    @cached_property
    def video(self) -> Video:
        try:
            video = open_video(self.path, self.options.fps, self.room)
        except VideoError as error:
            raise InputError(f"Cannot read {self.path}: {error}.") from None
        if not video.rate:
            raise InputError(f"{self.path} does not state its frames per second. Give `fps=...`.")
        self.options.tracking.stride(video.rate, detecting=self.options.boxes is None)
        return video

    @cached_property
    def mask(self) -> np.ndarray:
        return masked_area(self.options.masks, self.video.size)

    @cached_property
    def boxes(self) -> Boxes | None:
        options, video = self.options, self.video
        if options.boxes is None:
            return None
        return read_boxes(Path(options.boxes), options.box_options, video.size, video.length)

    @property
    def end(self) -> float:
        return self.start + self.video.seconds

    def check(self) -> None:
        """Raise now what reading it would raise later."""
        _ = self.mask, self.boxes

    def opened(self) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Let a worker of Ray open it for itself."""
        return Recording, tuple(self._fields().values())


def camera_name(text: str) -> str:
    return unicodedata.normalize("NFC", checked_text(text, "camera", _MAX_CAMERA)).strip()


def kept_open(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """Let one run check its recordings first and track them later, and open each only once.

    To bound the memory, those of a long list that come late are opened twice.
    """
    held = 0
    for recording in recordings:
        if (boxes := recording.options.boxes) is not None:
            held += sum(
                f.stat().st_size for f in (Path(boxes), *Path(boxes).rglob("*")) if f.is_file()
            )
        held += _OPEN_VIDEO_BYTES
        yield recording.opened() if held <= _MAX_OPEN_BYTES else recording


def by_camera(recordings: Iterable[Recording]) -> dict[str, list[Recording]]:
    """Return each camera's recordings in the order of their starts."""
    cameras: dict[str, list[Recording]] = {}
    for recording in recordings:
        cameras.setdefault(recording.camera, []).append(recording)
    return {name: sorted(own, key=lambda each: each.start) for name, own in cameras.items()}
