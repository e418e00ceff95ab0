"""Take records out of the store, and tell the shards."""

from collections.abc import Sequence

from sqlalchemy import Connection

from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.schema import erasures, records, replies
from cityguard_ray.gallery.store.sql import Store, chunks, take_sequence
from cityguard_ray.gallery.store.tables import cameras, rows, vectors


def remove(store: Store, db: Connection, numbers: Sequence[int]) -> list[rows.Record]:
    """Delete those of the records that are still there, wipe their vectors, and return them."""
    gone = rows.numbered(store, db, numbers)
    for some in chunks(gone):
        db.execute(records.delete().where(records.c.sequence.in_([r.sequence for r in some])))
        vectors.wipe(db, [record.slot for record in some])
    if gone:
        cameras.count(store, db, gone, -1)
        # A kept reply may be a vector of the same person, and nothing says which.
        db.execute(replies.delete().where(replies.c.digest.startswith("vector:")))
    return gone


def announce(db: Connection, numbers: Sequence[int], lost_at: float | None = None) -> None:
    """Note records as erased, or else as lost, which a newer backup may still bring back."""
    if numbers:
        if lost_at is None:
            journal.changes(db).erased += numbers
        pairs = zip(take_sequence(db, len(numbers)), numbers, strict=True)
        new = [{"sequence": n, "record": record, "lost_at": lost_at} for n, record in pairs]
        db.execute(erasures.insert(), new)
