"""How far each recording is in a gallery, as entries of its audit log.

A recording is known by its camera and start. The same frames, boxes and settings give the same
tracks in the same order, so a later run passes over those that an earlier one dealt with. Other
settings would cut the same passages differently and charge them again, so they are refused.

An entry follows its commit. If a kill comes between the two, the next run gives those tracks the
same names, and the ledger lets no name pay twice.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.data.readers.boxes import Boxes
from cityguard_ray.errors import ConflictError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit
from cityguard_ray.ingest.recordings import Recording
from cityguard_ray.ingest.tracking.passages import Passage, Passages

_ACTION = "recording"


@dataclass(frozen=True)
class Checkpoint:
    """The digests are keyed, so the log confirms no guess about a picture."""

    camera: str
    start: float
    video: str  # A digest of its first frame.
    settings: str  # Of all else that decides its tracks, apart from the boxes.
    frames: int = 0  # How many were read,
    seconds: float = 0.0  # and how long they last.
    tracks: int = 0  # How many have a name.
    last_start: int = 0  # The frame in which the last of them starts.
    last_end: int = 0  # The last frame with boxes, when the recording was last read to its end.
    boxes_until: int = 0
    boxes: str | None = None  # A digest of those before the frame `boxes_until`.
    finished: str | None = None  # A digest of its files' sizes and dates, once it was read through.

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def covers(self, passage: Passage) -> bool:
        """A longer file may part or join its earlier tracks anew, but they are paid for."""
        return passage.start <= self.last_start or passage.confirmed <= self.last_end


def read_checkpoints(gallery: Gallery) -> dict[tuple[str, float], Checkpoint]:
    entries = audit.entries(gallery.store, where=audit.Where(actions=[_ACTION]))
    saved = (Checkpoint(**json.loads(entry["detail"])) for entry in entries)
    return {(each.camera, each.start): each for each in saved}


def save_checkpoint(
    gallery: Gallery, done: Checkpoint, passages: Passages, finished: str | None = None
) -> None:
    """Also notes how far `passages` has read. `finished` is given at the recording's end."""
    boxes = passages.given
    until = passages.frames if boxes is None else min(passages.frames, int(boxes.frame[-1]))
    if finished:
        done = replace(done, finished=finished, last_end=max(done.last_end, until))
    done = replace(
        done,
        frames=max(done.frames, passages.frames),
        seconds=round(max(done.seconds, passages.seconds), 3),
        boxes_until=until,
        boxes=_boxes_digest(gallery, boxes, until),
    )
    with gallery.store.write() as db:
        audit.log(gallery.store, db, audit.OPERATOR, _ACTION, **asdict(done))


def resume(
    gallery: Gallery, recording: Recording, stored: Mapping[tuple[str, float], Checkpoint]
) -> tuple[Checkpoint, Checkpoint]:
    """What is done of a recording, and what is known of the whole of it."""
    (video, mask), options = recording.open(), recording.options
    tracking = options.tracking.model_dump(exclude={"detector"} if options.boxes else None)
    fresh = Checkpoint(
        recording.camera,
        recording.start,
        video=_digest(gallery, next(video.frames()).image().tobytes()),
        settings=_digest(gallery, json.dumps([tracking, options.fps]).encode(), mask.tobytes()),
    )
    whole = replace(
        fresh,
        frames=video.length,
        seconds=video.seconds,
        finished=_files_digest(gallery, recording),
    )
    done = stored.get((recording.camera, recording.start), fresh)
    if (done.video, done.settings, done.finished) == (whole.video, whole.settings, whole.finished):
        return done, whole
    boxes = recording.read_boxes(video)
    if not done.tracks:
        return fresh, whole
    known_as = f"the recording of camera {done.camera!r} at {format_time(done.start)}"
    if done.video != whole.video:
        raise ConflictError(
            f"Another video than {recording.path} was added as {known_as}. Check its camera and "
            "start."
        )
    same_boxes = done.boxes == _boxes_digest(gallery, boxes, done.boxes_until)
    if done.settings != whole.settings or not same_boxes:
        raise ConflictError(
            f"{recording.path}, {known_as}, was added with other "
            f"{'settings or masks' if same_boxes else 'boxes'}. Tracking it anew would charge its "
            "passages twice. Use the same as then, or another gallery."
        )
    return done, whole


def _boxes_digest(gallery: Gallery, boxes: Boxes | None, until: int) -> str | None:
    if boxes is None:
        return None
    rows, columns = boxes.frame < until, (boxes.frame, boxes.xywh, boxes.track, boxes.confidence)
    return _digest(gallery, *(column[rows].tobytes() for column in columns))


def _files_digest(gallery: Gallery, recording: Recording) -> str:
    """It changes when the video or its boxes grow, and costs no reading."""
    files = (file for path in recording.files for file in (path, *path.rglob("*")))
    states = [file.stat() for file in files if file.is_file()]
    return gallery.store.keyed_hash(
        _ACTION,
        sorted((state.st_size, state.st_mtime_ns) for state in states),
        recording.options.box_options.model_dump(),
    )


def _digest(gallery: Gallery, *parts: bytes) -> str:
    return gallery.store.keyed_hash(_ACTION, [hashlib.sha256(part).hexdigest() for part in parts])
