"""Preview an erasure, carry it out in short transactions, and give its receipt."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError, TooLargeError, some_of
from cityguard_ray.gallery.documents import Erasure, StoredTrack
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.periods import within
from cityguard_ray.gallery.store.schema import records
from cityguard_ray.gallery.store.sql import Store, chunks
from cityguard_ray.gallery.store.tables import removal, rows
from cityguard_ray.gallery.store.tables.rows import Record
from cityguard_ray.gallery.upkeep import models

MAX_NAMED = 1000
BATCH = 200  # Records a transaction. On SQLite a search waits for one of these.
_LISTED = 100
_STILL_ON_DISK = (
    "No search can return these records, but a reader such as a backup still holds their old "
    "pages. Those are overwritten when it ends."
)


@dataclass(frozen=True)
class Selection:
    """A record must meet all that is given, and any one of a list. A period is a search's."""

    tracks: Sequence[str] = ()
    cameras: Sequence[str] = ()
    ids: Sequence[str] = ()
    since: float | None = None
    before: float | None = None
    aged_before: float | None = None  # For expiry, which also takes records without a time.

    def __post_init__(self) -> None:
        timeless = self.since is self.before is self.aged_before is None
        if timeless and not (self.tracks or self.cameras or self.ids):
            raise InputError("Say what to erase, by record, track, camera or before.")
        if max(map(len, (self.tracks, self.cameras, self.ids))) > MAX_NAMED:
            raise TooLargeError(f"Name at most {MAX_NAMED} records, tracks or cameras at once.")
        if self.since is not None and self.before is not None and self.since >= self.before:
            raise InputError("since must be earlier than before.")
        for field, names in (("track", self.tracks), ("camera", self.cameras)):
            for name in names:
                checked_text(name, field)

    def find(self, store: Store) -> Iterator[Record]:
        return filter(self.holds, self.candidates(store))

    def holds(self, record: Record) -> bool:
        """Tell whether a candidate is in the period."""
        if self.aged_before is not None and record.age_from >= self.aged_before:
            return False
        return bool(within(record.time, self.since, self.before))

    def candidates(self, store: Store) -> Iterator[Record]:
        """Yield the records that meet all but the period, without most that lie outside it."""
        ids, tracks, cameras = set(self.ids), set(self.tracks), set(self.cameras)
        lookups: list[ColumnElement[bool]]
        if ids:
            numbers = sorted({rows.sequence_of(each) for each in ids})
            lookups = [records.c.sequence.in_(some) for some in chunks(numbers)]
        elif tracks:
            digests = [store.track_digest(name) for name in tracks]
            lookups = [records.c.track_digest.in_(some) for some in chunks(digests)]
        elif self.aged_before is not None:
            lookups = [records.c.hour <= rows.hour(self.aged_before)]
        else:
            since = -math.inf if self.since is None else self.since
            lookups = [rows.around(since, math.inf if self.before is None else self.before)]
        return (
            record
            for lookup in lookups
            for page in rows.picked(store, lookup)
            for record in page
            if (not ids or record.id in ids)
            and (not tracks or record.track in tracks)
            and (not cameras or record.camera in cameras)
        )


def described(record: Record) -> StoredTrack:
    return StoredTrack(
        id=record.id, track=record.track, camera=record.camera, time=format_time(record.time)
    )


def mentioned(store: Store, found: Sequence[StoredTrack]) -> dict[str, list[str]]:
    """Name records as an audit entry does: by id, and by the keyed digests of their names."""
    digests = [store.track_digest(name) for name in dict.fromkeys(r["track"] for r in found)]
    return {"ids": [record["id"] for record in found], "tracks": digests}


def summary(result: Erasure) -> str:
    if not result["matched"]:
        return "no record."
    counts = Counter(result["cameras"]).most_common()
    shown = [f"{count:,} of {camera or 'no camera'}" for camera, count in counts[:8]]
    return (
        f"{result['matched']:,} record(s), from {result['first']} to {result['last']}: "
        f"{', '.join(shown)}{' and more' * (len(counts) > len(shown))}."
    )


def erase(
    gallery: StoredGallery,
    selection: Selection,
    purpose: str = "",
    actor: str = audit.OPERATOR,
    dry_run: bool = False,
) -> Erasure:
    """Spending stays in the ledger. Each batch commits with its own entry, so a kill is safe."""
    store, expiry = gallery.store, actor == audit.RETENTION
    if purpose:
        checked_text(purpose, "purpose", MAX_PURPOSE)
    numbers, result = _survey(store, selection, purpose, dry_run)
    if dry_run or (expiry and not numbers):
        return result
    asked = {
        "cameras": list(selection.cameras) or None,
        "since": format_time(selection.since),
        "before": format_time(selection.aged_before if expiry else selection.before),
    }
    pause, result["records"] = 0.0, []
    for batch in list(chunks(numbers, BATCH)) or [[]]:
        time.sleep(pause)  # SQLite's lock has no queue, so searches need a gap to get it.
        started = time.monotonic()
        with store.write() as db:
            gone = removal.remove(store, db, batch)
            removal.announce(db, [record.sequence for record in gone])
            result["erased"] += len(gone)
            result["records"] += map(described, gone[: MAX_NAMED - len(result["records"])])
            detail = asked | {"records": len(gone), "total": result["erased"]}
            detail |= {} if expiry else mentioned(store, list(map(described, gone)))
            result["receipt"] = audit.log(store, db, actor, "erase", purpose, **detail)
        if not expiry:  # Records expire all the time, and shards renew their own files.
            gallery.home.discard_snapshots()
        pause = time.monotonic() - started
    if result["erased"] > MAX_NAMED:
        result["warnings"].append(
            f"The first {MAX_NAMED:,} of {result['erased']:,} records are listed. The audit log "
            "has the ids of all."
        )
    models.drop_unused(gallery)
    if not store.scrub():
        result["warnings"].append(_STILL_ON_DISK)
    return result


def preview(gallery: StoredGallery, selection: Selection, purpose: str, actor: str) -> Erasure:
    """A dry run for the holder of a key. It shows records, so it is logged."""
    result = erase(gallery, selection, purpose, actor, dry_run=True)
    detail = {"records": result["matched"]} | mentioned(gallery.store, result["records"])
    admission.note(gallery, audit.Entry(actor, "preview-erasure", purpose, detail))
    return result


def _survey(
    store: Store, selection: Selection, purpose: str, dry_run: bool
) -> tuple[list[int], Erasure]:
    numbers, times, listed, cameras = [], [], list[StoredTrack](), Counter[str]()
    unmet = {
        "id": set(selection.ids),
        "track": set(selection.tracks),
        "camera": set(selection.cameras),
    }
    untimed = 0
    for record in selection.candidates(store):
        if not selection.holds(record):
            untimed += record.time is None and selection.aged_before is None
            continue
        numbers.append(record.sequence)
        times.append(record.age_from if record.time is None else record.time)
        cameras[record.camera or ""] += 1
        if len(listed) < _LISTED:
            listed.append(described(record))
        for field, names in unmet.items():
            if names:
                names.discard(getattr(record, field))
    warnings = [
        f"No record that meets the conditions has the {field} {some_of(sorted(names))}."
        for field, names in unmet.items()
        if names
    ]
    if untimed:
        warnings.append(
            f"{untimed:,} record(s) have no time, so they are in no period and stay. Erase them "
            "by record, track or camera alone."
        )
    return numbers, Erasure(
        erased=0,
        matched=len(numbers),
        dry_run=dry_run,
        cameras=dict(sorted(cameras.items())),
        first=format_time(min(times, default=None)),
        last=format_time(max(times, default=None)),
        records=listed,
        purpose=purpose,
        receipt=None,
        warnings=warnings,
    )
