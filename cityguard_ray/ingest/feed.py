"""Store each passage in a camera's footage once, however often the reading is interrupted.

A passage is confirmed when it has lasted long enough to be a track. A checkpoint says up to which
second all confirmed passages are dealt with, and commits together with their records. A later
reading starts a little earlier, sees who was already in view, and passes over them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np
from sqlalchemy import Connection

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.records import Track
from cityguard_ray.gallery.store.tables import recordings
from cityguard_ray.gallery.store.tables.recordings import Checkpoint
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest import checkpoints
from cityguard_ray.ingest.checkpoints import Task
from cityguard_ray.ingest.commits import Ingested, store_tracks
from cityguard_ray.ingest.contents import content_of, filmed_digest
from cityguard_ray.ingest.recordings.recording import Recording
from cityguard_ray.ingest.tracking.footage import SETTLE_SECONDS, Footage
from cityguard_ray.ingest.tracking.passages import Passage
from cityguard_ray.ingest.tracking.segments import Segment
from cityguard_ray.ingest.tracking.tracklets import Tracklet
from cityguard_ray.progress import OnProgress, silent

PATIENCE = 5.0  # Seconds that somebody on a stream may be unseen before they are stored.
_LEEWAY = 2.0  # Seconds within which a checkpoint is placed, away from any confirmation.
_SECONDS_PER_COMMIT = 300  # Of files in which nobody is seen.
_Anchor = tuple[int, float, float]


class OvertakenError(CityGuardError):
    """Another process has read the same footage meanwhile."""


@dataclass
class _Reading:
    task: Task
    stored: Checkpoint | None
    checkpoint: Checkpoint


class Feed:
    """This takes one camera's recordings in order, and stores their passages.

    Args:
        gallery: An open gallery.
        encoder: Of its model.
        actor: Who to log.
        skip_refused: Whether to go on when the ledger refuses a track.
        live: Whether the recordings are streams, which cannot be read again.
    """

    def __init__(
        self,
        gallery: StoredGallery,
        encoder: Encoder,
        actor: str,
        skip_refused: bool,
        live: bool = False,
    ) -> None:
        self.gallery, self.encoder, self.actor = gallery, encoder, actor
        self.skip_refused, self.live, self.result = skip_refused, live, Ingested()
        self.footage: Footage | None = None
        self._spans: dict[float, float] = {}  # What was read since the last report.
        self._readings: dict[Segment, _Reading] = {}
        self._settled: list[Passage] = []
        self._anchors: set[_Anchor] = set()  # A box of each passage that was stored unsettled.
        self._committed = 0.0

    @property
    def unfinished(self) -> list[Recording]:
        return [r.task.recording for r in self._readings.values() if not r.checkpoint.finished]

    def read(self, task: Task, on_progress: OnProgress = silent) -> Iterator[None]:
        """Read a recording, with a pause after each few seconds. People at its end are held."""
        if task.checkpoint.finished:  # It was only copied or moved.
            done = replace(task.checkpoint, finished=task.finished)
            with self.gallery.store.write() as db:
                self._save(db, task.stored, done)
            return
        recording, until = task.recording.opened(), task.checkpoint.until
        tasks, since = [replace(task, recording=recording)], 0.0
        if not (self.footage and until < 0 and self.footage.append(recording)):
            self.finish()
            lead = recording.options.tracking.gap_seconds + PATIENCE - max(0, until)
            if lead > 0 and not self.live:
                tasks[:0] = checkpoints.lead_in(self.gallery, task, lead)
            since = max(0, recording.start - lead - tasks[0].recording.start)
        for each in tasks:
            opened = each.recording.opened()
            if not (self.footage and (len(tasks) == 1 or self.footage.append(opened))):
                self.footage = Footage(opened, self.encoder, since * (each is tasks[0]))
                self._readings, self._settled, self._committed = {}, [], 0.0
            footage = self.footage
            self._readings[footage.segments[-1]] = _Reading(each, each.stored, each.checkpoint)
            for _ in footage.read(1 if self.live else SETTLE_SECONDS, on_progress):
                self._store(PATIENCE if self.live else inf)
                yield
        assert self.footage is not None
        self._note_span()
        self.result.warnings += self.footage.file_warnings()

    def pause(self) -> None:
        """Store all who have left, since no more footage is at hand for now."""
        if self.footage:
            self._store(0)

    def finish(self) -> list[str]:
        """Store those who are still in view too, and return warnings on the footage as a whole."""
        if not (footage := self.footage):
            return []
        passages = [*self._settled, *footage.settle(end=True)]
        self._commit(passages, inf if footage.segments[-1].done else footage.now)
        self.footage, self._readings, self._settled, self._anchors = None, {}, [], set()
        return footage.final_warnings()

    def report(self, camera: str, pace: camera_status.Pace | None = None) -> bool:
        """Note in the camera's status what was read since the last call, and tell if any was."""
        spans, self._spans = list(self._spans.items()), {}
        for span in spans:
            camera_status.report(self.gallery, camera, read=span, pace=pace)
        if pace and not spans:
            camera_status.report(self.gallery, camera, pace=pace)
        return bool(spans)

    def take_result(self) -> Ingested:
        result, self.result = self.result, Ingested()
        return result

    def _store(self, patience: float) -> None:
        """Store the settled passages, and those that have been unseen for so many seconds."""
        footage = self.footage
        assert footage is not None
        self._note_span()
        self._settled += footage.settle()
        until, hasty = footage.tracker.settled, list[Passage]()
        unsettled = (
            list(filter(self._is_new, footage.tracker.unsettled())) if patience < inf else []
        )
        left = [track for track in unsettled if track.end < footage.now - patience]
        if self.live:
            until, hasty = footage.now, footage.described(left)
        else:
            times = [p.confirmed["seconds"] for p in self._settled]
            times += map(self._confirmed, unsettled)
            latest = max([*map(self._confirmed, left), *times[: len(self._settled)]], default=-inf)
            if patience < inf:  # Whoever came before one who left is stored too, as they are now.
                waiting = min((time for time in times if time > latest), default=inf)
                until = max(latest + _LEEWAY, min(waiting, footage.now + _LEEWAY))
            until = min(_quiet_moment(times, until), footage.now)
            hasty = footage.described([t for t in unsettled if self._confirmed(t) <= until])
        due = [p for p in self._settled if p.confirmed["seconds"] <= until]
        waited = footage.now - self._committed
        if due or hasty or waited >= min(patience, _SECONDS_PER_COMMIT):
            self._commit([*due, *hasty], until)
            self._settled = [passage for passage in self._settled if passage not in due]
            self._anchors.update(_anchor(passage.confirmed) for passage in hasty)

    def _confirmed(self, track: Tracklet) -> float:
        assert self.footage is not None
        box = track.box_after(self.footage.config.min_seconds)
        return inf if box is None else float(box["seconds"])

    def _is_new(self, track: Tracklet) -> bool:
        """Tell whether neither this reading nor an earlier one has dealt with a track."""
        if (confirmed := self._confirmed(track)) == inf:
            return False
        segment = next(s for s in reversed(self._readings) if s.offset + s.since <= confirmed)
        if confirmed - segment.offset <= self._readings[segment].task.checkpoint.until + 1e-6:
            return False
        return not (self._anchors and self._anchors.intersection(map(_anchor, track.boxes)))

    def _commit(self, passages: list[Passage], until: float) -> None:
        footage = self.footage
        assert footage is not None
        cutoff = self.gallery.retention_cutoff + _LEEWAY
        passages = [p for p in passages if self._is_new(p.track) and p.time >= cutoff]
        tracks = list(map(_track, passages))
        for outcome in () if self.skip_refused else records.review(self.gallery, tracks):
            if isinstance(outcome, CityGuardError):
                raise with_remedy(outcome)
        changed = {
            segment: new
            for segment, reading in self._readings.items()
            if (new := self._advanced(segment, passages, until)) != reading.stored
        }

        def save(db: Connection) -> None:
            for segment, checkpoint in changed.items():
                self._save(db, self._readings[segment].stored, checkpoint)

        if passages:
            best = [passage.track.best() for passage in passages]
            pooled = np.stack([self.encoder.pool(b.features, b.boxes["seconds"]) for b in best])
            vectors = self.encoder.finish(pooled, [str(track.camera) for track in tracks])
            model = self.encoder.model
            self.result.count(store_tracks(self.gallery, model, tracks, vectors, self.actor, save))
        elif changed:
            with self.gallery.store.write() as db:
                save(db)
        for segment, checkpoint in changed.items():
            self._readings[segment].stored = self._readings[segment].checkpoint = checkpoint
        self._committed = footage.now
        self._forget(footage, [each for each in self._settled if each not in passages])

    def _advanced(self, segment: Segment, passages: list[Passage], until: float) -> Checkpoint:
        reading, recording = self._readings[segment], segment.recording
        was, own = reading.checkpoint, until - segment.offset
        began = sum(p.segment_of(p.boxes[0]) is segment for p in passages)
        used = began or any(p.segment_of(p.confirmed) is segment for p in passages)
        read = segment.seconds if recording.boxes is None else segment.boxed
        return replace(
            was,
            seconds=segment.seconds if self.live else was.seconds,
            until=max(was.until, round(min(own, read), 6)) if own >= 0 else was.until,
            tracks=was.tracks + began,
            used=bool(was.used or used),
            finished=reading.task.finished if segment.done and own >= read else was.finished,
        )

    def _save(self, db: Connection, stored: Checkpoint | None, new: Checkpoint) -> None:
        store, camera = self.gallery.store, new.camera
        # A stream has no start that two readers would agree on.
        others = recordings.around(store, db, camera, new.start + 2, new.end) if self.live else []
        overlaps = any(other.start != new.start and other.end > new.start + 2 for other in others)
        if overlaps or recordings.find(store, db, camera, new.start) not in (stored, None):
            raise OvertakenError(
                f"Another process is adding the same footage of camera {camera!r}. Run only one."
            )
        recordings.save(store, db, new)

    def _forget(self, footage: Footage, held: list[Passage]) -> None:
        """Drop what no passage can touch any more, so that memory stays flat."""
        needed = {*footage.segments, *(segment for p in held for segment in p.segments)}
        self._readings = {
            segment: reading
            for segment, reading in self._readings.items()
            if segment in needed or not (reading.checkpoint.finished or self.live)
        }
        first = min((int(p.track.boxes["frame"][0]) for p in held), default=inf)
        first = min(first, footage.first_frame)
        self._anchors = {anchor for anchor in self._anchors if anchor[0] >= first}

    def _note_span(self) -> None:
        assert self.footage is not None
        segment = self.footage.segments[-1]
        start = segment.recording.start
        self._spans[start] = segment.recording.end if segment.done else start + segment.seconds


def with_remedy(error: CityGuardError) -> CityGuardError:
    return type(error)(f"{error} With `skip_refused=True`, the rest is added.")


def _track(passage: Passage) -> Track:
    rows = passage.rows(passage.boxes)
    content = content_of(
        filmed_digest(row["path"], int(row["frame"]), (row["x"], row["y"], row["w"], row["h"]))
        for row in rows
    )
    name, camera, time, recording = (rows[0][n] for n in ("track", "camera", "time", "recording"))
    return Track(name, camera, time, content, recording or None, float(rows[0]["offset"]))


def _anchor(box: np.void) -> _Anchor:
    return int(box["frame"]), float(box["xywh"][0]), float(box["xywh"][1])


def _quiet_moment(times: list[float], latest: float) -> float:
    """Return the second just before `latest` that is furthest from all these."""
    ends = np.sort([latest - _LEEWAY, latest, *(t for t in times if latest - _LEEWAY < t < latest)])
    widest = int(np.diff(ends).argmax())
    return float(ends[widest : widest + 2].mean())
