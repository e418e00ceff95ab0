"""A sealed checkpoint, found by camera and hours, says how far a recording was added."""

import json
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, select

from cityguard_ray.gallery.store.schema import recordings
from cityguard_ray.gallery.store.sql import DIGEST_LENGTH, Store
from cityguard_ray.gallery.store.tables import rows


@dataclass(frozen=True)
class Checkpoint:
    """A recording is known by its camera and start. The digests are keyed."""

    camera: str
    start: float
    seconds: float  # Its length, when it was last opened.
    until: float = -1.0  # Every passage that was confirmed by this second of it is dealt with.
    tracks: int = 0  # How many of those began in it.
    used: bool = False  # Whether any began or was confirmed in it.
    finished: str | None = None  # A digest of its files' sizes and dates, once it is read through.
    video: str | None = None  # A digest of its first frame. A stream has none.
    settings: str | None = None  # Of all else that decides its tracks, apart from the boxes.
    boxes_until: int = 0
    boxes: str | None = None  # A digest of those before the frame `boxes_until`.
    source: tuple[str, str, str | None] | None = None  # Its path, its name and its boxes' path.

    @property
    def end(self) -> float:
        return self.start + self.seconds


def find(store: Store, db: Connection, camera: str, start: float) -> Checkpoint | None:
    found = _read(store, db, recordings.c.digest == _digest(store, camera, start))
    return found[0] if found else None


def around(
    store: Store, db: Connection, camera: str, since: float, until: float
) -> list[Checkpoint]:
    """Return a camera's checkpoints that touch a period, by their starts."""
    own = recordings.c.camera == _camera(store, camera)
    hours = recordings.c.last_hour >= rows.hour(since), recordings.c.first_hour <= rows.hour(until)
    found = (c for c in _read(store, db, own, *hours) if c.end >= since and c.start <= until)
    return sorted(found, key=lambda checkpoint: checkpoint.start)


def of_files(store: Store, db: Connection, finished: str) -> list[Checkpoint]:
    return _read(store, db, recordings.c.files == finished[:DIGEST_LENGTH])


def save(store: Store, db: Connection, checkpoint: Checkpoint) -> None:
    digest = _digest(store, checkpoint.camera, checkpoint.start)
    row = {
        "digest": digest,
        "camera": _camera(store, checkpoint.camera),
        "first_hour": rows.hour(checkpoint.start),
        "last_hour": rows.hour(checkpoint.end),
        "files": checkpoint.finished and checkpoint.finished[:DIGEST_LENGTH],
        "generation": store.vault.generation,
        "payload": store.vault.seal(json.dumps(asdict(checkpoint)).encode(), digest.encode()),
    }
    db.execute(recordings.delete().where(recordings.c.digest == digest))
    db.execute(recordings.insert(), row)


def _read(store: Store, db: Connection, *conditions: ColumnElement[bool]) -> list[Checkpoint]:
    found = []
    for row in db.execute(select(recordings).where(*conditions)).all():
        fields = json.loads(store.unseal(row.generation, row.payload, row.digest.encode()))
        found.append(Checkpoint(**fields | {"source": tuple(fields["source"] or ()) or None}))
    return found


def _digest(store: Store, camera: str, start: float) -> str:
    return store.keyed_hash("progress", camera, float(start))[:DIGEST_LENGTH]


def _camera(store: Store, camera: str) -> str:
    return store.keyed_hash("progress", camera)[:DIGEST_LENGTH]
