"""Keep records' vectors in slots, as float16."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlalchemy import Connection, bindparam, func, select

from cityguard_ray.gallery.store.schema import free_slots, vectors

VECTOR_TYPE = np.dtype("<f2")


def put(db: Connection, blobs: Sequence[bytes]) -> list[int]:
    """Fill wiped slots first, if they have these blobs' size. Returns each one's slot."""
    fitting = free_slots.c.size == len(blobs[0])
    free = select(free_slots.c.slot).where(fitting).order_by(free_slots.c.slot)
    if reused := list(db.scalars(free.limit(len(blobs)))):
        db.execute(free_slots.delete().where(fitting, free_slots.c.slot <= reused[-1]))
        overwrite(db, dict(zip(reused, blobs, strict=False)))
    last = db.scalar(select(func.max(vectors.c.slot))) or 0
    if fresh := dict(enumerate(blobs[len(reused) :], start=last + 1)):
        db.execute(vectors.insert(), [{"slot": s, "vector": v} for s, v in fresh.items()])
    return [*reused, *fresh]


def wipe(db: Connection, slots: Sequence[int]) -> None:
    held = select(vectors.c.slot, func.length(vectors.c.vector)).where(vectors.c.slot.in_(slots))
    if sizes := db.execute(held).all():
        overwrite(db, {slot: bytes(size) for slot, size in sizes})
        db.execute(free_slots.insert(), [{"slot": slot, "size": size} for slot, size in sizes])


def overwrite(db: Connection, blobs: Mapping[int, bytes]) -> None:
    changes = [{"at": slot, "vector": blob} for slot, blob in blobs.items()]
    db.execute(vectors.update().where(vectors.c.slot == bindparam("at")), changes)


def stacked(packed: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(packed), VECTOR_TYPE).reshape(len(packed), -1)
