"""Taking records out of the store, and telling the shards."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection

from cityguard_ray.gallery.store import journal, vectors
from cityguard_ray.gallery.store.schema import erasures, records, replies
from cityguard_ray.gallery.store.sql import take_sequence


def remove(db: Connection, dim: int, *conditions: ColumnElement[bool]) -> list[int]:
    """Delete the records that meet all conditions, and wipe their vectors. Gives their numbers."""
    gone = db.execute(
        records.delete().where(*conditions).returning(records.c.sequence, records.c.slot)
    ).all()
    if gone:
        vectors.wipe(db, [record.slot for record in gone], dim)
        # A kept reply may be a vector of the same person, and nothing says which.
        db.execute(replies.delete().where(replies.c.digest.startswith("vector:")))
    return [record.sequence for record in gone]


def announce(db: Connection, numbers: Sequence[int]) -> None:
    if numbers:
        journal.changes(db).erased += numbers
        rows = zip(take_sequence(db, len(numbers)), numbers, strict=True)
        db.execute(erasures.insert(), [{"sequence": n, "record": record} for n, record in rows])
