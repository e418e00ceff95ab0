"""Read and write the rows of API keys.

Each is signed, so that nobody gets a key by writing to the database.
"""

import hmac
import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection

from cityguard_ray.gallery.store.schema import keys
from cityguard_ray.gallery.store.sql import Store


def signature(store: Store, row: Mapping[Any, Any]) -> str:
    terms = row["name"], row["hash"], row["role"], str(float(row["budget"])), row["quota"]
    return store.keyed_hash("key", *terms)


def is_signed(store: Store, row: Mapping[Any, Any]) -> bool:
    try:
        return hmac.compare_digest(row["signature"], signature(store, row))
    except (TypeError, ValueError):  # SQLite takes any value in any column.
        return False


def revoke(db: Connection, *conditions: ColumnElement[bool]) -> int:
    """Revoke these keys, and return how many were valid. No edit can sign them again."""
    valid = keys.update().where(keys.c.revoked.is_(None), *conditions)
    return db.execute(valid.values(revoked=time.time(), signature="")).rowcount
