"""Report how far each camera's footage has been read, with its gaps and errors.

It describes footage, whether or not anybody was in view, and holds no number of people. Gaps and
errors have times, so they expire as records do.
"""

import json
import math
import time
from dataclasses import asdict, dataclass, field
from typing import Literal

from sqlalchemy import ColumnElement, Connection, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.documents import CameraState, Footage
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.store.schema import camera_status
from cityguard_ray.gallery.store.sql import Store

Pace = Literal["keeping-up", "fewer-frames", "falling-behind"]

LEAST_GAP = 5.0
SILENT_SECONDS = 120.0  # After which a watcher is taken to have stopped.
LATE_SECONDS = 5400.0  # Some recorders close a file only once an hour.
_AHEAD_SECONDS = 300.0
_GAPS_KEPT, _ERRORS_KEPT, _ERROR_LENGTH = 100, 10, 300
_PADDED_TO = 1024


@dataclass
class _Status:
    camera: str
    read_from: float | None = None
    read_until: float | None = None
    gaps: list[list[float]] = field(default_factory=list)  # In order, each a start and an end.
    errors: list[tuple[float, str]] = field(default_factory=list)
    error_count: int = 0
    failing: bool = False
    pace: Pace | None = None
    watched_at: float = 0.0

    def cover(self, start: float, end: float) -> None:
        first = start if self.read_from is None else self.read_from
        last = end if self.read_until is None else self.read_until
        holes = [[end, first], *self.gaps, [last, start]]
        rests = (rest for a, b in holes for rest in ([a, min(b, start)], [max(a, end), b]))
        self.gaps = [[a, b] for a, b in rests if b - a > LEAST_GAP][-_GAPS_KEPT:]
        self.read_from, self.read_until = min(first, start), max(last, end)

    def fail(self, now: float, message: str) -> None:
        """A repeated error is listed once, so that retries do not push out the others."""
        message = message[:_ERROR_LENGTH]
        others = [(at, text) for at, text in self.errors if text != message]
        self.errors = [*others, (now, message)][-_ERRORS_KEPT:]
        self.error_count, self.failing = self.error_count + 1, True

    def expire(self, cutoff: float) -> bool:
        """Drop what is older than `cutoff`, and tell whether there was any."""
        before = self.gaps, self.errors
        self.gaps = [gap for gap in self.gaps if gap[1] >= cutoff]
        self.errors = [error for error in self.errors if error[0] >= cutoff]
        return before != (self.gaps, self.errors)

    def state(self, now: float) -> CameraState:
        if self.pace and now - self.watched_at > SILENT_SECONDS:
            return "stopped"
        if self.failing:
            return "failing"
        if self.read_until is None:
            return "waiting"
        if self.pace == "falling-behind" or now - self.read_until > LATE_SECONDS:
            return "behind"
        return "fewer-frames" if self.pace == "fewer-frames" else "current"


def report(
    gallery: StoredGallery,
    camera: str,
    *,
    read: tuple[float, float] | None = None,
    error: str | None = None,
    pace: Pace | None = None,
) -> None:
    """Note a camera's progress, in a transaction of its own.

    Args:
        gallery: An open gallery.
        camera: The camera's name.
        read: The start and end of footage whose tracks are stored. Spans may come in any order and
            overlap. A hole of over `LEAST_GAP` seconds between them is a gap.
        error: A sentence for the operator. The camera is failing until more footage is read.
        pace: How a watcher is coping. It gives this in every call, and calls at least twice in
            `SILENT_SECONDS`.
    """
    store, now = gallery.store, time.time()
    with store.write() as db:
        found = _load(store, db, camera_status.c.digest == _digest(store, camera))
        status = found[0] if found else _Status(camera)
        if read and read[1] > now + _AHEAD_SECONDS:  # It would hide the lag until that time came.
            ahead = f"Footage is dated {format_time(read[1])}, which is in the future."
            status.fail(now, f"{ahead} Check the recorder's clock and time zone.")
        elif read:
            status.cover(*read)
            status.failing = False
        if error:
            status.fail(now, error)
        if pace:
            status.pace, status.watched_at = pace, now
        elif read and status.state(now) == "stopped":  # Its files are now added by hand.
            status.pace = None
        _save(store, db, status)


def footage(gallery: StoredGallery) -> dict[str, Footage]:
    """Return the status of each camera that has had footage or an error, by its name."""
    with gallery.store.read() as db:
        found = _load(gallery.store, db)
    now, described = time.time(), {}
    for status in found:
        status.expire(gallery.retention_cutoff)
        last = status.read_until
        described[status.camera] = Footage(
            state=status.state(now),
            watched=status.pace is not None,
            read_until=format_time(last and round(last, 3)),
            lag=None if last is None else round(max(0.0, now - last), 1),
            gaps=[
                {"since": _second(start), "until": _second(end), "seconds": round(end - start, 1)}
                for start, end in status.gaps
            ],
            errors=[{"time": _second(at), "message": text} for at, text in status.errors],
            error_count=status.error_count,
        )
    return described


def unread(gallery: StoredGallery, since: float, until: float) -> set[str]:
    """Return the cameras whose footage has a gap in a period, or is still being read up to it."""
    with gallery.store.read() as db:
        found = _load(gallery.store, db)
    return {
        status.camera
        for status in found
        if any(start < until and since < end for start, end in status.gaps)
        or (status.pace and (status.read_until or -math.inf) < until - LEAST_GAP)
    }


def forget_expired(gallery: StoredGallery, cutoff: float) -> None:
    """Destroy the gaps and errors from before `cutoff`."""
    with gallery.store.read() as db:
        if not any(status.expire(cutoff) for status in _load(gallery.store, db)):
            return
    with gallery.store.write() as db:
        for status in _load(gallery.store, db):
            if status.expire(cutoff):
                _save(gallery.store, db, status)


def _second(moment: float) -> str:
    return str(format_time(round(moment)))


def _digest(store: Store, camera: str) -> str:
    return store.keyed_hash("camera status", camera)


def _load(store: Store, db: Connection, *conditions: ColumnElement[bool]) -> list[_Status]:
    return [
        _Status(**json.loads(store.unseal(row.generation, row.payload, row.digest.encode())))
        for row in db.execute(select(camera_status).where(*conditions)).all()
    ]


def _save(store: Store, db: Connection, status: _Status) -> None:
    digest, plain = _digest(store, status.camera), json.dumps(asdict(status)).encode()
    payload = store.vault.seal(plain + b" " * (-len(plain) % _PADDED_TO), digest.encode())
    row = {"digest": digest, "generation": store.vault.generation, "payload": payload}
    db.execute(camera_status.delete().where(camera_status.c.digest == digest))
    db.execute(camera_status.insert(), row)
