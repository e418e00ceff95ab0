"""How far each recording has been added, as one sealed document for each."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, select

from cityguard_ray.gallery.store.schema import recordings
from cityguard_ray.gallery.store.sql import Store


def read(store: Store, db: Connection) -> Iterator[dict[str, Any]]:
    for digest, generation, payload in db.execute(select(recordings)).all():
        yield json.loads(store.unseal(generation, payload, digest.encode()))


def save(store: Store, db: Connection, progress: Mapping[str, Any]) -> None:
    """Store a recording's progress, in place of any with its `camera` and `start`."""
    digest = store.keyed_hash("progress", progress["camera"], float(progress["start"]))
    payload = store.vault.seal(json.dumps(progress).encode(), digest.encode())
    row = {"digest": digest, "generation": store.vault.generation, "payload": payload}
    db.execute(recordings.delete().where(recordings.c.digest == digest))
    db.execute(recordings.insert(), row)
