"""Keep each camera's count and last addition, so that reporting them opens no record."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from cityguard_ray.gallery.store.schema import cameras
from cityguard_ray.gallery.store.sql import Store, chunks
from cityguard_ray.gallery.store.tables.rows import Record


class Tally(NamedTuple):
    records: int = 0
    last_added: float | None = None


def read(store: Store, db: Connection, *conditions: ColumnElement[bool]) -> dict[str, Tally]:
    """Records without a camera are under the empty name."""
    found = {}
    for digest, generation, payload in db.execute(select(cameras).where(*conditions)).all():
        name, *tally = json.loads(store.unseal(generation, payload, digest.encode()))
        found[name] = Tally(*tally)
    return found


def count(
    store: Store, db: Connection, records: Iterable[Record], each: int, added: float | None = None
) -> None:
    """`each` is 1 for records that were added, and -1 for those that were erased."""
    counts = Counter(record.camera or "" for record in records)
    for names in chunks(list(counts)):
        digests = {name: store.keyed_hash("camera", name) for name in names}
        theirs = cameras.c.digest.in_(digests.values())
        before, new = read(store, db, theirs), []
        for name, digest in digests.items():
            old = before.get(name, Tally())
            plain = json.dumps([name, old.records + each * counts[name], added or old.last_added])
            payload = store.vault.seal(plain.encode().ljust(128), digest.encode())
            new.append({"digest": digest, "generation": store.vault.generation, "payload": payload})
        db.execute(cameras.delete().where(theirs))
        db.execute(cameras.insert(), new)
