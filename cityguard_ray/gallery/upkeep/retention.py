"""Keep the retention period: destroy expired records, and forget what they left.

Expired records are hidden by the machine's clock, and destroyed only by the time that the gallery
trusts. A track that is too old to be added needs no account, and the gallery remembers how old that
is, so that a longer period cannot let the track in again.
"""

import time

from sqlalchemy import Column, ColumnElement, func, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery import camera_status
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit, erasure
from cityguard_ray.gallery.store import clock, schema
from cityguard_ray.gallery.store.clock import DAY, Clock
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.sql import Store, sequence
from cityguard_ray.gallery.store.tables import rows

_BATCH = 5000


def read_clock(gallery: StoredGallery) -> Clock:
    """Take a reading of the machine's clock, and return what the gallery makes of it."""
    store, now = gallery.store, time.time()
    with store.read() as db:
        store.refresh(db)
        before = clock.read(db)
    if store.read_only or not before.needs_noting(before.after(now)):
        return before.after(now)
    with store.write() as db:
        return clock.advance(db, now)


def confirm_clock(gallery: StoredGallery, actor: str = audit.OPERATOR) -> None:
    """Take the operator's word that the machine's clock is right."""
    with gallery.store.write() as db:
        was = format_time(clock.read(db).trusted)
        clock.save(db, Clock(time.time()))
        audit.log(gallery.store, db, actor, "clock", was=was)


def certain_time(gallery: StoredGallery) -> float:
    """Return a time that has passed both by the machine's clock and by the gallery's history."""
    return min(read_clock(gallery).trusted, time.time())


def enforce(gallery: StoredGallery) -> int:
    """Destroy the records that have certainly expired, and return how many."""
    now, days = certain_time(gallery), gallery.policy.retention_days
    if days is None:
        return 0
    cutoff = max(now - days * DAY, -1e10)
    expired = erasure.Selection(aged_before=cutoff)
    erased = erasure.erase(gallery, expired, actor=audit.RETENTION)["erased"]
    _forget(gallery.store, cutoff)
    progress, old = schema.recordings, schema.recordings.c.last_hour < rows.hour(cutoff) - 1
    with gallery.store.read() as db:
        outlived = db.scalar(select(progress.c.digest).where(old).limit(1))
    if outlived:
        _delete(gallery.store, progress.c.digest, old)
    camera_status.forget_expired(gallery, cutoff)
    return erased


def _forget(store: Store, cutoff: float) -> None:
    ledger, erasures, state = schema.ledger, schema.erasures, schema.retention
    # The hour before the cutoff's stays, since a track answers for its neighbours in time.
    last_hour = select(func.max(ledger.c.hour)).where(ledger.c.hour < rows.hour(cutoff) - 1)
    first_record = select(func.min(schema.records.c.sequence))
    first_lost = select(func.min(erasures.c.record)).where(erasures.c.lost_at >= cutoff)
    with store.read() as db:
        hour = db.scalar(last_hour)
        firsts = db.scalar(first_record), db.scalar(first_lost), sequence(db) + 1
        first = min(number for number in firsts if number)
        outlived = db.scalar(select(erasures.c.record).where(erasures.c.record < first).limit(1))
    if hour is None and not outlived:
        return
    with store.write() as db:
        was, noted = db.execute(select(state)).one(), journal.changes(db)
        noted.accounts_from = max(was.accounts_from, 0 if hour is None else hour + 1)
        noted.records_from = max(was.records_from, first)
        horizon = {"accounts_from": noted.accounts_from, "records_from": noted.records_from}
        db.execute(state.update().values(horizon))
    _delete(store, ledger.c.account, ledger.c.hour < noted.accounts_from)
    _delete(store, erasures.c.sequence, erasures.c.record < noted.records_from)


def _delete(store: Store, key: Column, condition: ColumnElement[bool]) -> None:
    some = key.table.delete().where(key.in_(select(key).where(condition).limit(_BATCH)))
    while True:
        started = time.monotonic()
        with store.write() as db:
            if db.execute(some).rowcount < _BATCH:
                return
        time.sleep(time.monotonic() - started)  # Searches need a gap to get SQLite's lock.
