"""The slots that hold records' vectors, as float16."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, func, select

from cityguard_ray.gallery.store.schema import free_slots, records, records_with_vectors, vectors
from cityguard_ray.gallery.store.sql import Store

VECTOR_TYPE = np.dtype("<f2")
_PAGE = 20_000


def put(db: Connection, rows: np.ndarray) -> list[int]:
    """Fill wiped slots first. Returns each row's slot."""
    packed = [row.tobytes() for row in rows.astype(VECTOR_TYPE)]
    reused = list(db.scalars(select(free_slots).order_by(free_slots.c.slot).limit(len(rows))))
    if reused:
        db.execute(free_slots.delete().where(free_slots.c.slot <= reused[-1]))
        _overwrite(db, reused, packed)
    last = db.scalar(select(func.max(vectors.c.slot))) or 0
    fresh = dict(enumerate(packed[len(reused) :], start=last + 1))
    if fresh:
        db.execute(vectors.insert(), [{"slot": s, "vector": v} for s, v in fresh.items()])
    return [*reused, *fresh]


def wipe(db: Connection, slots: Sequence[int], dim: int) -> None:
    _overwrite(db, slots, [bytes(dim * VECTOR_TYPE.itemsize)] * len(slots))
    db.execute(free_slots.insert(), [{"slot": slot} for slot in slots])


def with_vectors(*columns: ColumnElement) -> Select:
    """Select these columns of the records, and their `vector`."""
    return select(*columns, vectors.c.vector).select_from(records_with_vectors)


def pages(
    store: Store, *conditions: ColumnElement[bool], after: int = 0
) -> Iterator[Sequence[Row]]:
    """Records in order of sequence. Each page is its own transaction, so no erasure waits long."""
    query = with_vectors(records.c.sequence, records.c.track, records.c.camera, records.c.time)
    query = query.where(*conditions).order_by(records.c.sequence).limit(_PAGE)
    while True:
        with store.read() as db:
            page = db.execute(query.where(records.c.sequence > after)).all()
        if page:
            yield page
        if len(page) < _PAGE:
            return
        after = page[-1].sequence


def stacked(packed: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(packed), VECTOR_TYPE).reshape(len(packed), -1)


def unpack(rows: Sequence[Row], dim: int) -> np.ndarray:
    packed = b"".join(row.vector for row in rows)
    return np.frombuffer(packed, VECTOR_TYPE).reshape(len(rows), dim).astype(np.float32)


def _overwrite(db: Connection, slots: Sequence[int], packed: Sequence[bytes]) -> None:
    changes = [{"at": slot, "vector": new} for slot, new in zip(slots, packed, strict=False)]
    db.execute(vectors.update().where(vectors.c.slot == bindparam("at")), changes)
