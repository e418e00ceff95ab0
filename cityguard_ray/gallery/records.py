"""Adding, reading and erasing tracks. Noise is added here, once, before anything is stored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select, true

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, erasure, ledger
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.gallery.search import snapshots
from cityguard_ray.gallery.store import vectors
from cityguard_ray.gallery.store.schema import records
from cityguard_ray.gallery.store.sql import chunks, take_sequence

_DAY = 86_400
_DESCRIBE = select(records.c.sequence, records.c.track, records.c.camera, records.c.time).where(
    records.c.sequence.in_(bindparam("numbers", expanding=True))
)


@dataclass(frozen=True)
class Track:
    """`content` identifies the images, so that a retry can be told from a new release."""

    name: str
    camera: str | None
    time: float | None
    content: str

    def __post_init__(self) -> None:
        checked_text(self.name, "track")
        if self.camera is not None:
            checked_text(self.camera, "camera")


Outcome = Literal["new", "duplicate"] | CityGuardError


def review(gallery: Gallery, tracks: Sequence[Track]) -> list[Outcome]:
    """What `add` would do, so that nothing is computed for a duplicate or a refusal."""
    with gallery.store.read() as db:
        return _outcomes(gallery, db, tracks)


def add(
    gallery: Gallery, tracks: Sequence[Track], clean: np.ndarray, actor: str = audit.OPERATOR
) -> list[Outcome]:
    """Noise and store the new tracks. The records and their charges commit together."""
    # A draw that is never committed is never seen, so it may be made outside the lock.
    noised = gallery.mechanism.release(clean)
    now = time.time()
    with gallery.store.write() as db:
        outcomes = _outcomes(gallery, db, tracks)
        new = [row for row, outcome in enumerate(outcomes) if outcome == "new"]
        if not new:
            return outcomes
        accounts = [track_account(gallery, tracks[row].name) for row in new]
        ledger.charge(db, accounts, gallery.mechanism.cost, gallery.policy.delta)
        numbers = take_sequence(db, len(new))
        db.execute(
            records.insert(),
            [
                {
                    "sequence": number,
                    "track": tracks[row].name,
                    "camera": tracks[row].camera,
                    "time": (seen := tracks[row].time),
                    "age_from": now if seen is None else min(seen, now),
                    "digest": _digest(gallery, tracks[row]),
                    "slot": slot,
                }
                for number, slot, row in zip(
                    numbers, vectors.put(db, noised[new]), new, strict=True
                )
            ],
        )
        audit.log(gallery.store, db, actor, "add", records=len(new), first_sequence=numbers[0])
    return outcomes


def erase(
    gallery: Gallery,
    *,
    track: str | None = None,
    camera: str | None = None,
    before: float | None = None,
    actor: str = audit.OPERATOR,
) -> int:
    """Erase the records that meet all the given conditions. Their spending stays in the ledger."""
    conditions: list[ColumnElement[bool]] = []
    if track is not None:
        conditions.append(records.c.track == checked_text(track, "track"))
    if camera is not None:
        conditions.append(records.c.camera == checked_text(camera, "camera"))
    if before is not None:
        conditions.append(records.c.age_from < before)
    if not conditions:
        raise InputError("Say what to erase, by track, camera or before.")
    with gallery.store.write() as db:
        gone = erasure.remove(db, gallery.config.dim, *conditions)
        erasure.announce(db, gone)
        audit.log(
            gallery.store,
            db,
            actor,
            "erase",
            records=len(gone),
            track_hash=track and gallery.store.keyed_hash("track", track),
            camera=camera,
            before=format_time(before),
        )
    if actor != audit.RETENTION:  # Records expire all the time, and shards renew their own files.
        snapshots.discard_all(gallery.path)
    gallery.store.scrub()
    return len(gone)


def retention_cutoff(gallery: Gallery) -> float | None:
    days = gallery.policy.retention_days
    return None if days is None else max(time.time() - days * _DAY, -1e10)


def unexpired(gallery: Gallery) -> ColumnElement[bool]:
    cutoff = retention_cutoff(gallery)
    return true() if cutoff is None else records.c.age_from >= cutoff


def enforce_retention(gallery: Gallery) -> int:
    if (cutoff := retention_cutoff(gallery)) is None:
        return 0
    with gallery.store.read() as db:
        due = db.execute(
            select(records.c.sequence).where(records.c.age_from < cutoff).limit(1)
        ).first()
    return erase(gallery, before=cutoff, actor=audit.RETENTION) if due else 0


def count(gallery: Gallery) -> int:
    with gallery.store.read() as db:
        return db.execute(select(func.count()).select_from(records)).scalar_one()


def describe(gallery: Gallery, numbers: Sequence[int]) -> dict[int, Row]:
    """The track, camera and time of those records that are neither erased nor expired."""
    query = _DESCRIBE.where(unexpired(gallery))
    with gallery.store.read() as db:
        return {
            row.sequence: row
            for chunk in chunks(numbers)
            for row in db.execute(query, {"numbers": chunk})
        }


def track_account(gallery: Gallery, name: str) -> ledger.Account:
    """Under a keyed hash, so that the account outlives an erasure and the name does not."""
    return ledger.Account(
        "track:" + gallery.store.keyed_hash("track", name),
        gallery.policy.track_limit,
        f"Track {name!r}",
        "Erasing gives nothing back. If this is another track, give it another name.",
    )


def _digest(gallery: Gallery, track: Track) -> str:
    return gallery.store.keyed_hash("content", track.name, track.camera, track.time, track.content)


def _outcomes(gallery: Gallery, db: Connection, tracks: Sequence[Track]) -> list[Outcome]:
    query = select(records.c.track, records.c.digest)
    stored = {
        row.track: row.digest
        for chunk in chunks([track.name for track in tracks])
        for row in db.execute(query.where(records.c.track.in_(chunk)))
    }
    accounts = [track_account(gallery, track.name) for track in tracks]
    spent = ledger.balances(db, [account.name for account in accounts])
    cutoff, cost = retention_cutoff(gallery), gallery.mechanism.cost
    outcomes: list[Outcome] = []
    for track, account in zip(tracks, accounts, strict=True):
        digest = _digest(gallery, track)
        if stored.get(track.name) == digest:
            outcomes.append("duplicate")
        elif refused := ledger.refusal(account, spent[account.name], cost, gallery.policy.delta):
            outcomes.append(refused)
        elif track.name in stored:
            problem = "is stored with other images or details. Erase it first, or rename this one."
            outcomes.append(ConflictError(f"Track {track.name!r} {problem}"))
        elif cutoff is not None and track.time is not None and track.time < cutoff:
            problem = "is older than the retention period. Check its time."
            outcomes.append(InputError(f"Track {track.name!r} {problem}"))
        else:
            outcomes.append("new")
            stored[track.name] = digest
    return outcomes
