"""Bringing a store that was rolled back level with its journal."""

import os
import time
from dataclasses import asdict, dataclass

from sqlalchemy import Connection

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.store import journal, removal, schema
from cityguard_ray.gallery.store.sql import Store, sequence
from cityguard_ray.privacy.accounting import Spend


@dataclass(frozen=True)
class Replay:
    accounts_charged: int = 0
    records_erased: int = 0
    keys_revoked: int = 0
    journal_ends: str | None = None


def catch_up(store: Store) -> Replay | None:
    """Repeat what the store has forgotten, however it came to, and say so in the audit log."""
    written = store.journal.size()  # First, since a line reaches the file after its commit.
    with store.read() as db:
        last = journal.last_line(db)
    store.journal.require(last.end - len(last.text))
    if written < last.end and not store.read_only:
        with store.write():  # Starting to write completes the file.
            pass
    if written <= last.end:
        return None
    with store.locked() as db:
        replayed = replay(store, db)
    store.scrub()
    return replayed


def replay(store: Store, db: Connection) -> Replay:
    """Lost records cannot be brought back, but what they cost stays spent."""
    store.lock_audit(db)
    store.refresh(db, locked=True)
    start, known = journal.expected_length(db), sequence(db)
    if store.journal.size() <= start:
        return Replay()
    forgotten, end = store.journal.since(start)
    os.truncate(store.journal.path, end)
    if end == start:
        return Replay()
    db.execute(schema.journal.update().values(length=end, last_line=b""))
    ledger.set_balances(db, {name: Spend(*total) for name, total in forgotten.spent.items()})
    keys = schema.keys
    revoked = db.execute(
        keys.update()
        .where(keys.c.name.in_(forgotten.revoked), keys.c.revoked.is_(None))
        .values(revoked=time.time())
    ).rowcount
    erased = [record.sequence for record in removal.remove(store, db, forgotten.erased)]
    # No number is used twice, and a running shard drops the records that the store has lost.
    db.execute(schema.state.update().values(sequence=max(known, forgotten.sequence)))
    removal.announce(db, [*erased, *range(known + 1, forgotten.sequence + 1)])
    result = Replay(len(forgotten.spent), len(erased), revoked, format_time(forgotten.time))
    audit.log(store, db, audit.OPERATOR, "rollback", **asdict(result))
    return result
