"""How far each recording is in a gallery.

A recording is known by its camera and start. The same frames, boxes and settings give the same
tracks in the same order, so a later run passes over those that an earlier one dealt with. Other
settings would cut the same passages differently and charge them again, so they are refused.

A checkpoint follows its commit. If a kill comes between the two, the next run gives those tracks
the same names, and the ledger lets no name pay twice.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.data.readers.boxes import NO_TRACK, Boxes
from cityguard_ray.errors import ConflictError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.links import recorded_track
from cityguard_ray.gallery.store import recordings, rows
from cityguard_ray.gallery.store.schema import records
from cityguard_ray.gallery.store.sql import chunks
from cityguard_ray.ingest.commits import Ingested
from cityguard_ray.ingest.recordings import Recording
from cityguard_ray.ingest.tracking.passages import Passage, Passages

_ACTION = "recording"
_TRACKER = 2  # Raise it when the same settings come to give other tracks.
_FIRST_DEFAULTS = {  # Of version 1, in the order and with the types that its digests took.
    "confidence": 0.5,
    "every": 1,
    "min_height": 16,
    "min_frames": 10,
    "overlap": 0.3,
    "lost_seconds": 0.5,
    "sample_seconds": 1.0,
    "split": 0.6,
    "join": 0.4,
    "gap_seconds": 15,
    "mend_given": False,
}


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
    tracker: int = 1  # The version that found its tracks.

    @property
    def end(self) -> float:
        return self.start + self.seconds

    def covers(self, passage: Passage) -> bool:
        """A longer file may part or join its earlier tracks anew, but they are paid for."""
        return passage.start <= self.last_start or passage.confirmed <= self.last_end


def read_checkpoints(gallery: Gallery) -> dict[tuple[str, float], Checkpoint]:
    with gallery.store.read() as db:
        saved = [Checkpoint(**progress) for progress in recordings.read(gallery.store, db)]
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
        recordings.save(gallery.store, db, asdict(done))
        audit.log(gallery.store, db, audit.OPERATOR, _ACTION, **asdict(done))


def dealt_with(gallery: Gallery, recording: Recording, done: Checkpoint) -> Ingested:
    """Count the tracks that an earlier run named. Only those that are stored are duplicates."""
    store, numbers = gallery.store, range(1, done.tracks + 1)
    names = [recorded_track(done.camera, done.start, recording.name, n) for n in numbers]
    lookups = [records.c.track_digest.in_(map(store.track_digest, some)) for some in chunks(names)]
    found = [record for each in lookups for page in rows.picked(store, each) for record in page]
    if len(found) < done.tracks:  # The file may have had another name then.
        prefix = recorded_track(done.camera, done.start, "", 0).removesuffix("/0")
        near = rows.picked(store, rows.around(done.start, done.end))
        found = [record for page in near for record in page if record.track.startswith(prefix)]
    cutoff = gallery.retention_cutoff
    stored = min(done.tracks, sum(record.age_from >= cutoff for record in found))
    return Ingested(duplicates=stored, gone=done.tracks - stored)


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
        tracker=_TRACKER,
    )
    whole = replace(
        fresh,
        frames=video.length,
        seconds=video.seconds,
        finished=_files_digest(gallery, recording),
    )
    done = stored.get((recording.camera, recording.start), fresh)
    outdated = done.tracker < _TRACKER and done.tracks > 0  # No settings give its tracks again.
    same_settings = outdated or done.settings == whole.settings
    if same_settings and (done.video, done.finished) == (whole.video, whole.finished):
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
    if not (same_settings and same_boxes):
        raise ConflictError(
            f"{recording.path}, {known_as}, was added with other "
            f"{'settings or masks' if same_boxes else 'boxes'}. Tracking it anew would charge its "
            "passages twice. Use the same as then, or another gallery."
        )
    if outdated:
        if not _same_given_tracks(gallery, recording, done, boxes, mask):
            # Any passage that began in what was read may be one that is stored, cut another way.
            done = replace(done, last_start=max(done.last_start, done.boxes_until))
        done = replace(done, settings=whole.settings, tracker=_TRACKER)
    return done, whole


def left_out(recording: Recording, stored: Checkpoint | None, resumed: Checkpoint) -> list[str]:
    """Return a warning if `resume` passes over frames whose passages may not all be stored."""
    if stored is None or stored.finished or resumed.last_start <= stored.last_start:
        return []
    return [
        f"{recording.name}: An earlier release stopped in the middle of it, and tracked another "
        f"way. So that nobody is charged twice, those who came into view in frames "
        f"{stored.last_start + 1} to {resumed.last_start} are left out."
    ]


def _same_given_tracks(
    gallery: Gallery, recording: Recording, done: Checkpoint, boxes: Boxes | None, mask: np.ndarray
) -> bool:
    """Tell whether the first tracker took another tool's tracks just as they are taken now."""
    config = recording.options.tracking
    if boxes is None or (boxes.track == NO_TRACK).any() or config.mend_given or config.interval:
        return False
    then = json.dumps([_FIRST_DEFAULTS | {"every": config.every or 1}, recording.options.fps])
    same_height = config.min_height == _FIRST_DEFAULTS["min_height"]
    return same_height and done.settings == _digest(gallery, then.encode(), mask.tobytes())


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
