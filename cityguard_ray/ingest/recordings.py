"""Which recordings to read, from one video and its details or from a table of them."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np

from cityguard_ray.data.parsing.tables import Row, read_rows
from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.data.readers.boxes import Boxes, BoxOptions, read_boxes
from cityguard_ray.data.video.frames import SUFFIXES, Video, VideoError, is_video_file, open_video
from cityguard_ray.errors import InputError
from cityguard_ray.files import require_output_file
from cityguard_ray.gallery.links import recorded_track
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.masks import is_picture, masked_area

_OPEN_VIDEO_BYTES, _MAX_OPEN_BYTES = 4 << 20, 256 << 20


@dataclass(frozen=True)
class VideoOptions:
    """What a recording does not say itself. A table's cells take the place of the first five."""

    camera: str | None = None
    start: str | float | None = None  # The time of the first frame: ISO 8601 or epoch seconds.
    boxes: str | Path | None = None  # Detections or tracks that were made elsewhere.
    masks: tuple[str, ...] = ()  # Each is x,y,w,h or a picture.
    fps: float | None = None  # Replaces the recording's own clock.
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    box_options: BoxOptions = field(default_factory=BoxOptions)


@dataclass(frozen=True)
class Recording:
    """`name` is for track names and links: its path below its table, or else the file's name."""

    path: Path
    name: str
    camera: str
    start: float
    options: VideoOptions

    @property
    def files(self) -> list[Path]:
        """All that reading it takes."""
        others = (self.options.boxes, *filter(is_picture, self.options.masks))
        return [self.path, *(Path(path) for path in others if path)]

    def open(self) -> tuple[Video, np.ndarray]:
        """The video, and its masked area."""
        try:
            video = open_video(self.path, self.options.fps)
        except VideoError as error:
            raise InputError(f"Cannot read {self.path}: {error}.") from None
        if not video.rate:
            raise InputError(f"{self.path} does not state its frames per second. Give `fps=...`.")
        self.options.tracking.stride(video.rate, detecting=self.options.boxes is None)
        return video, masked_area(self.options.masks, video.size)

    def read_boxes(self, video: Video) -> Boxes | None:
        if self.options.boxes is None:
            return None
        return read_boxes(self.options.boxes, self.options.box_options, video.size, video.length)


class _OpenRecording(Recording):
    """Keeps what it has opened and parsed, so it must not outlive one run."""

    @cached_property
    def _opened(self) -> tuple[Video, np.ndarray]:
        return super().open()

    @cached_property
    def _boxes(self) -> Boxes | None:
        return super().read_boxes(self._opened[0])

    def open(self) -> tuple[Video, np.ndarray]:
        return self._opened

    def read_boxes(self, video: Video) -> Boxes | None:
        return self._boxes

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A worker of Ray opens it for itself."""
        return Recording, (self.path, self.name, self.camera, self.start, self.options)


def kept_open(recordings: Iterable[Recording]) -> Iterator[Recording]:
    """Let one run check its recordings first and track them later, and open each only once.

    To bound the memory, those of a long table that come late are opened twice.
    """
    held = 0
    for recording in recordings:
        if (boxes := recording.options.boxes) is not None:
            held += sum(
                f.stat().st_size for f in (Path(boxes), *Path(boxes).rglob("*")) if f.is_file()
            )
        held += _OPEN_VIDEO_BYTES
        yield _OpenRecording(**vars(recording)) if held <= _MAX_OPEN_BYTES else recording


def find_recordings(data: str | Path, options: VideoOptions | None = None) -> list[Recording]:
    """Of a video, a folder of frames or a table of recordings. Other data has none."""
    path, options = Path(data).expanduser().absolute(), options or VideoOptions()
    described = options.camera is not None or options.start is not None
    if is_video_file(path) or (described and path.is_dir()):
        return [_recording(path, path.name, options)]
    if rows := _table_rows(path):
        if described or options.boxes:
            raise InputError(
                f"{data} is a table of recordings. Give camera, start and boxes in its columns."
            )
        return [_listed(row, options) for row in rows]
    if options != VideoOptions():
        raise InputError(
            f"{data} {'is not a recording' if path.exists() else 'does not exist'}. The options of "
            f"video are for a file that ends in {', '.join(sorted(SUFFIXES))}, a folder of frames "
            "with its camera and start, or a table with the columns path, camera and start."
        )
    return []


def recordings_to_track(
    data: str | Path, options: VideoOptions | None, preview: str | Path | None, overwrite: bool
) -> list[Recording]:
    """Check the arguments of `track`, which takes no time, and return its recordings."""
    if not (recordings := find_recordings(data, options)):
        raise InputError(f"{data} is not a video, a folder of frames or a table of recordings.")
    if preview:
        if len(recordings) > 1 or Path(preview).suffix.lower() != ".mp4":
            raise InputError("`preview=...` draws one recording, into a file that ends in .mp4.")
        if Path(preview).resolve() == recordings[0].path.resolve():
            raise InputError(
                f"`preview=...` would replace the recording {preview}. Choose another."
            )
        require_output_file(preview, overwrite)
    return recordings


def _recording(path: Path, name: str, options: VideoOptions) -> Recording:
    if options.camera is None or options.start is None:
        raise InputError(
            f"{path} needs `camera=...`, and `start=...` for the time of its first frame."
        )
    if options.fps is not None and not 0 < options.fps <= 1000:
        raise InputError(f"fps cannot be {options.fps:g}. Give the frames per second, up to 1000.")
    camera = unicodedata.normalize("NFC", checked_text(options.camera, "camera")).strip()
    start = round(parse_time(str(options.start)), 3)
    checked_text(recorded_track(camera, start, name, 10**6), f"The name of a track of {path}")
    return Recording(path, name, camera, start, _with_absolute_paths(options))


def _with_absolute_paths(options: VideoOptions) -> VideoOptions:
    """Ray's workers run in another folder."""

    def absolute(path: str | Path) -> str:
        return str(Path(path).expanduser().absolute())

    tracking = options.tracking
    if Path(detector := absolute(tracking.detector)).exists():
        tracking = tracking.model_copy(update={"detector": detector})
    elif detector.lower().endswith(".onnx"):
        raise InputError(f"The detector {tracking.detector} does not exist. Check the path.")
    masks = tuple(absolute(mask) if is_picture(mask) else mask for mask in options.masks)
    boxes = absolute(options.boxes) if options.boxes else None
    return replace(options, boxes=boxes, masks=masks, tracking=tracking)


def _table_rows(path: Path) -> list[Row]:
    """A table of recordings differs from a manifest in that its rows name no frames."""
    try:
        rows = read_rows(path, "path") if path.is_file() and not is_picture(path.name) else []
    except InputError:
        return []  # Whoever reads it as a manifest will say what is wrong.
    if not rows or {"frame", "embedding"} & rows[0].cells.keys():
        return []
    first = _beside(rows[0], rows[0].text("path") or "?")
    return rows if is_video_file(first) or first.is_dir() else []


def _listed(row: Row, options: VideoOptions) -> Recording:
    for column in ("path", "camera", "start"):
        if not row.text(column):
            row.fail(column, "it is missing. Every recording needs a path, a camera and a start.")
    written = PurePath(str(row.text("path")).replace("\\", "/"))
    path, boxes = _beside(row, str(written)), row.text("boxes")
    if not (is_video_file(path) or path.is_dir()):
        row.fail("path", f"{written} is neither a video nor a folder of frames. Correct it.")
    masks = [mask.strip() for mask in (row.text("mask") or "").split(";") if mask.strip()]
    options = replace(
        options,
        camera=row.text("camera"),
        start=row.time("start"),
        boxes=boxes and _beside(row, boxes),
        masks=(*options.masks, *(str(_beside(row, m)) if is_picture(m) else m for m in masks)),
        fps=options.fps if row.text("fps") is None else row.real("fps"),
    )
    below = not written.is_absolute() and ".." not in written.parts
    return _recording(path, written.as_posix() if below else written.name, options)


def _beside(row: Row, name: str) -> Path:
    return Path(row.file).parent / name.replace("\\", "/")
