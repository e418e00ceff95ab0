"""Add, read and erase tracks. Noise is added here, once, before anything is stored."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sqlalchemy import Connection, case, func, select

from cityguard_ray.data.manifest import PASSAGE_SECONDS
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError, ConflictError, InputError, some_of
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit, erasure, ledger
from cityguard_ray.gallery.governance.track_accounts import (
    TrackAccounts,
    accounted_from,
    bare_name,
    same_passage,
)
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.gallery.store import clock
from cityguard_ray.gallery.store.schema import records
from cityguard_ray.gallery.store.sql import Store, chunks, take_sequence
from cityguard_ray.gallery.store.tables import cameras, rows, vectors
from cityguard_ray.gallery.store.tables.rows import Record
from cityguard_ray.privacy.accounting import Spend

_ANOTHER = "If this is another track, give it its own name, camera or time."
_CHECK_TIME = "Check its time and this machine's clock."
_GONE = "It is not stored: it was erased, or lost in a restore, and neither gives its ε back."
_BOUND_BY_NAME = (
    "It was spent before this gallery told tracks apart by camera and time, so it binds the name "
    "everywhere. If this is another track, give it another name."
)


class ModelChangedError(ConflictError):
    """The gallery was upgraded after these vectors were begun."""


@dataclass(frozen=True)
class Track:
    """`content` identifies the images, so that a retry can be told from a new release."""

    name: str
    camera: str | None
    time: float | None
    content: str
    recording: str | None = None  # The file in which it begins,
    offset: float | None = None  # and at which second.

    def __post_init__(self) -> None:
        checked_text(self.name, "track")
        if self.camera is not None:
            checked_text(self.camera, "camera")
        if self.recording is not None:
            checked_text(self.recording, "recording")

    @property
    def track(self) -> str:
        return self.name


Outcome = Literal["new", "duplicate"] | CityGuardError


def review(gallery: StoredGallery, tracks: Sequence[Track]) -> list[Outcome]:
    """Return what `add` would do, so that nothing is computed for a duplicate or a refusal."""
    with gallery.store.read() as db:
        gallery.store.refresh(db)
        now = max(time.time(), clock.read(db).trusted)
        return _outcomes(gallery, db, tracks, TrackAccounts(gallery.store, db, tracks), now)


def add(
    gallery: StoredGallery,
    tracks: Sequence[Track],
    clean: np.ndarray,
    actor: str = audit.OPERATOR,
    fingerprint: str | None = None,
    along: Callable[[Connection], None] | None = None,
) -> list[Outcome]:
    """Noise and store the new tracks. The records and their charges commit together.

    `fingerprint` is of the model that made the vectors, which must still be the gallery's. `along`
    writes whatever else must commit with them.
    """
    store, config = gallery.store, gallery.config
    made_by = fingerprint or config.fingerprint, clean.shape[1]
    # A draw that is never committed is never seen, so it may be made outside the lock.
    noised = config.policy.record_mechanism(made_by[1]).release(clean).astype(vectors.VECTOR_TYPE)
    with store.write() as db:
        if made_by != (gallery.config.fingerprint, gallery.config.dim):
            raise ModelChangedError(
                "The gallery was upgraded to another model meanwhile. Add these tracks again: "
                "those that are stored cost nothing."
            )
        if along:
            along(db)
        accounts, now = TrackAccounts(store, db, tracks), time.time()
        now = max(now, clock.advance(db, now).trusted)  # A clock that is behind ages no record.
        outcomes = _outcomes(gallery, db, tracks, accounts, now)
        if not (chosen := [row for row, outcome in enumerate(outcomes) if outcome == "new"]):
            return outcomes
        accounts.save(db)
        new = [
            _record(gallery, number, tracks[row], now, noised[row].tobytes())
            for number, row in zip(take_sequence(db, len(chosen)), chosen, strict=True)
        ]
        slots = vectors.put(db, [rows.sealed_vector(store.vault, record) for record in new])
        rows.insert(store, db, (r._replace(slot=s) for r, s in zip(new, slots, strict=True)))
        cameras.count(store, db, new, 1, added=now)
        audit.log(store, db, actor, "add", records=len(new), first_sequence=new[0].sequence)
    return outcomes


def erase(
    gallery: StoredGallery,
    *,
    track: str | None = None,
    camera: str | None = None,
    before: float | None = None,
    actor: str = audit.OPERATOR,
) -> int:
    """Erase the records that meet all the given conditions, and return how many."""
    tracks, seen_by = ([] if name is None else [name] for name in (track, camera))
    selection = erasure.Selection(tracks, seen_by, before=before)
    return erasure.erase(gallery, selection, actor=actor)["erased"]


def count(gallery: StoredGallery) -> int:
    with gallery.store.read() as db:
        return db.execute(select(func.count()).select_from(records)).scalar_one()


def count_unexpired(gallery: StoredGallery) -> int:
    """Count the records that a search can return."""
    cutoff, hour = gallery.retention_cutoff, records.c.hour
    with gallery.store.read() as db:
        later = db.execute(select(func.count()).where(hour > rows.hour(cutoff))).scalar_one()
    near = rows.picked(gallery.store, hour == rows.hour(cutoff))
    return later + sum(record.age_from >= cutoff for page in near for record in page)


def describe(gallery: StoredGallery, numbers: Sequence[int]) -> dict[int, Record]:
    """Return those of the records that are neither erased nor expired."""
    with gallery.store.read() as db:
        found = rows.numbered(gallery.store, db, numbers)
    cutoff = gallery.retention_cutoff
    return {record.sequence: record for record in found if record.age_from >= cutoff}


def named(gallery: StoredGallery, tracks: Sequence[str], ids: Sequence[str]) -> list[Record]:
    """Fetch records with their vectors. Each name and id must be that of exactly one record."""
    store, cutoff, numbers = gallery.store, gallery.retention_cutoff, set[int]()
    for field, names, selection in (("track", tracks, "tracks"), ("id", ids, "ids")):
        found = erasure.Selection(**{selection: names}).find(store) if names else ()  # type: ignore[arg-type]
        live = [record for record in found if record.age_from >= cutoff]
        if missing := sorted(set(names) - {getattr(record, field) for record in live}):
            raise InputError(
                f"No record has the {field} {some_of(missing, 16)}. It may have been erased."
            )
        for name in names:
            own = [record.sequence for record in live if getattr(record, field) == name]
            if len(own) > 1:
                raise InputError(
                    f"{len(own)} records have the track {name!r}, since trackers reuse their "
                    "numbers. Give the id of the one that you mean as `record`."
                )
            numbers.update(own)
    with store.read() as db:
        return rows.numbered(store, db, sorted(numbers), with_vectors=True)


def _record(gallery: StoredGallery, number: int, track: Track, now: float, vector: bytes) -> Record:
    age_from = now if track.time is None else min(track.time, now)
    content, model = _content(gallery.store, track, track.name), gallery.config.model_number
    seen, place = (track.name, track.camera, track.time), (track.recording, track.offset)
    return Record(number, model, 0, *seen, age_from, content, vector, *place)


def _content(store: Store, track: Track, name: str) -> bytes:
    digest = store.keyed_hash("content", name, track.camera, track.time, track.content)
    return bytes.fromhex(digest)[:16]


def _namesakes(store: Store, db: Connection, tracks: Sequence[Track]) -> list[Record]:
    """Find candidates, among which is every record that is the same track as one of these."""
    found = []
    for some in chunks(tracks, 400):
        names = {f"{camera}{bare_name(t)}" for t in some for camera in ("", f"{t.camera or ''}/")}
        query = rows.WITHOUT_VECTORS.where(
            records.c.track_digest.in_([store.track_digest(name) for name in names])
        )
        if len(times := [t.time for t in some if t.time is not None]) == len(some):
            near = rows.around(min(times) - PASSAGE_SECONDS, max(times) + PASSAGE_SECONDS)
            # As a value, so that the planner keeps to the index of names.
            query = query.where(case((near, 1), else_=0) == 1)
        found += rows.opened(store, db.execute(query).all())
    return found


def _outcomes(
    gallery: StoredGallery,
    db: Connection,
    tracks: Sequence[Track],
    accounts: TrackAccounts,
    now: float,
) -> list[Outcome]:
    """Decide on each track, and charge `accounts` for the new ones."""
    store, policy = gallery.store, gallery.policy
    cutoff, cost = now - (policy.retention_days or math.inf) * clock.DAY, gallery.mechanism.cost
    known_from = accounted_from(db)
    stored: dict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for record in _namesakes(store, db, tracks):
        stored[bare_name(record), record.camera].append(record)
    outcomes: list[Outcome] = []
    for number, track in enumerate(tracks):
        namesakes, label = stored[bare_name(track), track.camera], f"Track {track.name!r}"
        same = [record for record in namesakes if same_passage(record.time, track.time)]
        remedy = _ANOTHER if accounts.spent_by_name(number) == Spend() else _BOUND_BY_NAME
        remedy = f"{'Erasing gives nothing back.' if same else _GONE} {remedy}"
        account = ledger.Account("", policy.track_limit, label, remedy)
        if any(record.content == _content(store, track, record.track) for record in same):
            outcomes.append("duplicate")
        elif refused := ledger.refusal(account, accounts.spent(number), cost, policy.delta):
            outcomes.append(refused)
        elif same:
            problem = "is stored for this camera and passage, with other images or another time."
            outcomes.append(ConflictError(f"{label} {problem} Erase it first. {_ANOTHER}"))
        elif track.time is not None and track.time < cutoff:
            problem = f"is older than the retention period, as of {format_time(now)}."
            outcomes.append(InputError(f"{label} {problem} {_CHECK_TIME}"))
        elif track.time is not None and track.time < known_from:
            problem = f"is from before {format_time(known_from)}, and all tracks of then expired."
            outcomes.append(InputError(f"{label} {problem} A longer period lets none back in."))
        elif track.time is not None and track.time > now + clock.DAY:
            problem = f"is dated {format_time(track.time)}, over a day after {format_time(now)}."
            outcomes.append(InputError(f"{label} {problem} {_CHECK_TIME}"))
        else:
            outcomes.append("new")
            accounts.charge(number, cost)
            namesakes.append(_record(gallery, 0, track, 0, b""))
    return outcomes
