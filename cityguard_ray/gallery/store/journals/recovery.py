"""Bring a store that was rolled back level with its journal."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.secrets.vault import Header
from cityguard_ray.gallery.store.sql import RolledBackError, Store, chunks, sequence
from cityguard_ray.gallery.store.tables import key_rows, removal

_AT_ONCE = 5000


@dataclass
class Replay:
    accounts_charged: int = 0
    records_erased: int = 0
    keys_revoked: int = 0
    journal_ends: str | None = None


def catch_up(store: Store) -> Replay | None:
    """Repeat what the store has forgotten, however it came to, and say so in the audit log."""
    replayed, complete = None, True
    try:
        complete = store.require_level()
    except RolledBackError:
        with store.locked() as db:
            replayed = replay(store, db)
        store.scrub()
    with store.read() as db:
        noted = db.scalar(select(schema.journal.c.revision))
    if (not complete or noted != store.revision) and not store.read_only:
        with store.write() as db:  # Starting to write completes the file.
            if db.scalar(select(schema.journal.c.revision)) != store.revision:
                journal.changes(db).header = store.header(db).text
    return replayed


def replay(store: Store, db: Connection) -> Replay:
    """Repeat the journal's later lines. Lost records stay lost, and what they cost stays spent."""
    store.lock_audit(db)
    store.refresh(db, locked=True)
    start, known = journal.expected_length(db), sequence(db)
    if store.journal.size() <= start:
        return Replay()
    batches = deque(_batches(store, db, start), maxlen=1)
    latest, end = batches[0] if batches else (journal.Changes(), start)
    store.journal.truncate(end)
    if end == start:
        return Replay()
    db.execute(schema.journal.update().values(length=end, last_line=b""))
    if latest.header and (header := Header.parsed(latest.header)).revision > store.revision:
        store.save(db, store.keyring.unwrap(header).opening(store.vault), after=header.revision)
        store.refresh(db)
    # No number is used twice, and a running shard drops the records that the store has lost.
    db.execute(schema.state.update().values(sequence=max(known, latest.sequence)))
    result = Replay(records_erased=_repeat_horizon(store, db, latest))
    for batch, _ in _batches(store, db, start):
        _repeat(store, db, batch, known, result)
    db.execute(schema.ledger.delete().where(schema.ledger.c.hour < latest.accounts_from))
    for some in chunks(range(max(known + 1, latest.records_from), latest.sequence + 1), _AT_ONCE):
        removal.announce(db, some, lost_at=max(time.time(), latest.time))
    result.journal_ends = format_time(latest.time)
    audit.log(store, db, audit.OPERATOR, "rollback", **asdict(result))
    return result


def _batches(store: Store, db: Connection, start: int) -> Iterator[tuple[journal.Changes, int]]:
    for batch in journal.merged(store.journal.read(start)):
        sequence(db)  # PostgreSQL ends a transaction that is idle for long.
        journal.changes(db).spent.clear()  # The journal has all this, so none of it is held.
        journal.changes(db).erased.clear()
        yield batch


def _repeat_horizon(store: Store, db: Connection, latest: journal.Changes) -> int:
    """Erase the records that are too old for the journal to list, and return how many."""
    for name in ("accounts_from", "records_from"):
        behind = schema.retention.c[name] < (value := getattr(latest, name))
        db.execute(schema.retention.update().where(behind).values({name: value}))
    number, count = schema.records.c.sequence, 0
    old = select(number).where(number < latest.records_from).limit(_AT_ONCE)
    while numbers := db.scalars(old).all():
        count += len(removal.remove(store, db, numbers))
    return count


def _repeat(
    store: Store, db: Connection, batch: journal.Changes, known: int, result: Replay
) -> None:
    ledger.set_entries(db, {name: ledger.Entry(*total) for name, total in batch.spent.items()})
    erased = [record.sequence for record in removal.remove(store, db, batch.erased)]
    removal.announce(db, [*erased, *(number for number in batch.erased if number > known)])
    result.accounts_charged += len(batch.spent)
    result.records_erased += len(erased)
    for names in chunks(batch.revoked):
        result.keys_revoked += key_rows.revoke(db, schema.keys.c.name.in_(names))
