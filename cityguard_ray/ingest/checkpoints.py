"""Find what is left to do of a recording, by the checkpoints in a gallery."""

import hashlib
import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.data.readers.boxes import Boxes
from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.store.tables import recordings, rows
from cityguard_ray.gallery.store.tables.recordings import Checkpoint
from cityguard_ray.ingest.recordings.recording import OpenRecording, Recording
from cityguard_ray.ingest.recordings.starts import ASSUMED_UTC
from cityguard_ray.ingest.tracking.masks import is_picture
from cityguard_ray.ingest.tracking.segments import MAX_GAP

_KIND = "recording"
_SUMMER_TIME = (
    " Its start has no zone, and an hour is repeated when summer time ends. Give `zone=...`, and "
    "write an offset, such as +02:00, with the starts in that hour."
)


@dataclass(frozen=True)
class Task:
    """A task is a recording to read, with its checkpoint as it is and as it is to be."""

    recording: Recording
    stored: Checkpoint | None
    checkpoint: Checkpoint
    finished: str | None = None  # What to note once it is read through.


def around(gallery: StoredGallery, camera: str, since: float, until: float) -> list[Checkpoint]:
    with gallery.store.read() as db:
        return recordings.around(gallery.store, db, camera, since, until)


def find(gallery: StoredGallery, recording: Recording) -> Checkpoint | None:
    with gallery.store.read() as db:
        return recordings.find(gallery.store, db, recording.camera, recording.start)


def twin_of(gallery: StoredGallery, task: Task) -> Checkpoint | None:
    """Return the checkpoint of the same file under another camera or start, if anybody is in it."""
    with gallery.store.read() as db:
        found = recordings.of_files(gallery.store, db, task.finished or "")
    return next((each for each in found if each.used and each != task.stored), None)


def is_finished(gallery: StoredGallery, recording: Recording, stored: Checkpoint | None) -> bool:
    """Tell, without opening it, whether a recording was read through as and where it is."""
    return bool(
        stored
        and stored.source in (None, _source(recording))
        and stored.finished == _files_digest(gallery, recording)
    )


def require_same_settings(gallery: StoredGallery, recording: Recording, stored: Checkpoint) -> bool:
    """Return False if they differ, and nobody was stored with the earlier ones."""
    same = stored.settings in (None, _settings_digest(gallery, recording))
    if stored.used and not same:
        raise _tracked_otherwise(recording, "settings or masks")
    return same


def task_for(
    gallery: StoredGallery, recording: Recording, stored: Checkpoint | None, afresh: bool = False
) -> Task:
    """Open a recording, and refuse it unless it is new, or is the stored one and perhaps longer."""
    files = _files_digest(gallery, recording)  # First, since the file may be growing.
    (opened := recording.opened()).check()
    video, boxes = opened.video, opened.boxes
    fresh = Checkpoint(
        recording.camera,
        recording.start,
        video.seconds,
        video=_digest(gallery, next(video.frames()).image().tobytes()),
        settings=_settings_digest(gallery, recording),
        boxes_until=(until := 0 if boxes is None else min(video.length, int(boxes.frame[-1]))),
        boxes=_boxes_digest(gallery, boxes, until),
        source=_source(recording),
    )
    if stored is None or afresh:
        return Task(recording, stored, fresh, files)
    same_boxes = stored.boxes == _boxes_digest(gallery, boxes, stored.boxes_until)
    if not (stored.video == fresh.video and same_boxes):
        if not stored.used:
            return Task(recording, stored, fresh, files)
        if stored.video == fresh.video:
            raise _tracked_otherwise(recording, "boxes")
        raise ConflictError(
            f"Another video than {recording.path} was added as {_known_as(stored)}. "
            f"{_remedy(recording)}"
        )
    grown = video.seconds > stored.seconds + 0.5 or (boxes and until > stored.boxes_until)
    done = replace(fresh, until=stored.until, tracks=stored.tracks, used=stored.used)
    done = replace(done, seconds=max(done.seconds, stored.seconds))
    return Task(
        recording, stored, replace(done, finished=None if grown else stored.finished), files
    )


def require_own_time(recording: Recording, own: Checkpoint, others: Iterable[Checkpoint]) -> None:
    for other in others:
        shared = min(own.end, other.end) - max(own.start, other.start)
        if shared > 0 and shared >= min(MAX_GAP, own.seconds / 2, other.seconds / 2):
            raise ConflictError(
                f"{recording.path} overlaps {_known_as(other)}, by {shared:.0f} s, so its passages "
                f"would be charged twice. {_remedy(recording)}"
            )


def lead_in(gallery: StoredGallery, task: Task, seconds: float) -> list[Task]:
    """Return the finished files that hold the last seconds before a recording, if they are there.

    Reading them again shows who was already in view, and so is already stored.
    """
    recording, found = task.recording, list[Task]()
    start = recording.start
    for stored in reversed(around(gallery, recording.camera, start - seconds, start - 1e-3)):
        if not stored.source or abs(stored.end - start) > MAX_GAP:
            break
        path, name, boxes = stored.source
        options = replace(recording.options, boxes=boxes)
        room = start - stored.start
        earlier = OpenRecording(Path(path), name, stored.camera, stored.start, options, room=room)
        with suppress(InputError, OSError):
            if is_finished(gallery, earlier, stored):
                earlier.check()
                found.insert(0, Task(earlier, stored, stored, stored.finished))
                start = stored.start
                continue
        break
    return found


def still_stored(gallery: StoredGallery, done: Sequence[Checkpoint]) -> int:
    """Count how many of these recordings' tracks have a record that a search can return."""
    if not (done := sorted((c for c in done if c.tracks), key=lambda c: (c.camera, c.start))):
        return 0
    places, found = [(each.camera, each.start) for each in done], Counter[int]()
    period = rows.around(min(each.start for each in done), max(each.end for each in done))
    cutoff = gallery.retention_cutoff
    for record in (record for page in rows.picked(gallery.store, period) for record in page):
        if record.camera and record.time is not None and record.age_from >= cutoff:
            each = done[place := bisect_right(places, (record.camera, record.time)) - 1]
            found[place] += each.camera == record.camera and each.start <= record.time <= each.end
    return sum(min(each.tracks, found[place]) for place, each in enumerate(done))


def _known_as(checkpoint: Checkpoint) -> str:
    return f"the recording of camera {checkpoint.camera!r} at {format_time(checkpoint.start)}"


def _remedy(recording: Recording) -> str:
    remedy = "Check its camera and start, or cut off the overlap."
    return remedy + _SUMMER_TIME * (recording.timed_by == ASSUMED_UTC)


def _tracked_otherwise(recording: Recording, what: str) -> ConflictError:
    return ConflictError(
        f"{recording.path} was added with other {what}. Tracking it anew would charge its passages "
        "twice. Use the same as then, or another gallery."
    )


def _source(recording: Recording) -> tuple[str, str, str | None]:
    boxes = recording.options.boxes
    return str(recording.path), recording.name, None if boxes is None else str(boxes)


def _settings_digest(gallery: StoredGallery, recording: Recording) -> str:
    options = recording.options
    detector = None if options.boxes else Path(options.tracking.detector).name
    tracking = options.tracking.model_dump() | {"detector": detector, "fps": options.fps}
    masks = [Path(m).read_bytes() if is_picture(m) else m.encode() for m in options.masks]
    return _digest(gallery, json.dumps(tracking).encode(), *masks)


def _boxes_digest(gallery: StoredGallery, boxes: Boxes | None, until: int) -> str | None:
    if boxes is None:
        return None
    kept, columns = boxes.frame < until, (boxes.frame, boxes.xywh, boxes.track, boxes.confidence)
    return _digest(gallery, *(column[kept].tobytes() for column in columns))


def _files_digest(gallery: StoredGallery, recording: Recording) -> str:
    """Digest the files' sizes and dates, which change when they grow and cost no reading."""
    files = (f for path in recording.files for f in (path.rglob("*") if path.is_dir() else [path]))
    states = [file.stat() for file in files if file.is_file()]
    sizes = sorted((state.st_size, state.st_mtime_ns) for state in states)
    return gallery.store.keyed_hash(_KIND, sizes, recording.options.box_options.model_dump())


def _digest(gallery: StoredGallery, *parts: bytes) -> str:
    return gallery.store.keyed_hash(_KIND, [hashlib.sha256(part).hexdigest() for part in parts])
