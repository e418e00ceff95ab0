"""Keep the service's running totals.

They are in the store so that they outlive any replica or node.

The table is no part of the gallery's format: it is not backed up, and may be dropped at any time.
"""

import time
from collections.abc import Mapping

from sqlalchemy import Column, Double, MetaData, Table, Text, select
from sqlalchemy.dialects import postgresql, sqlite

from cityguard_ray.gallery.store.clock import DAY
from cityguard_ray.gallery.store.databases import Sqlite
from cityguard_ray.gallery.store.sql import Store

_table = Table(
    "service_counters",
    MetaData(),
    Column("series", Text, primary_key=True),
    Column("value", Double, nullable=False),
    Column("changed", Double, nullable=False),
)


def prepare(store: Store) -> None:
    """Make the table if it is missing, and forget the series that have long stood at zero."""
    with store.locked() as db:
        _table.create(db, checkfirst=True)
        db.execute(_table.delete().where(_table.c.value == 0, _table.c.changed < time.time() - DAY))


def add(store: Store, amounts: Mapping[str, float]) -> None:
    """Add to each series. It is one statement, so a host that dies meanwhile holds no lock."""
    now, dialect = time.time(), sqlite if isinstance(store.database, Sqlite) else postgresql
    # In one order, so that two replicas cannot deadlock.
    rows = [{"series": name, "value": amounts[name], "changed": now} for name in sorted(amounts)]
    insert = dialect.insert(_table).values(rows)
    changes = {"value": _table.c.value + insert.excluded.value, "changed": now}
    with store.failures_explained(), store.engine.begin() as db:
        db.execute(insert.on_conflict_do_update(index_elements=["series"], set_=changes))


def read(store: Store) -> list[tuple[str, float, float]]:
    """Return each series, its total, and when it was last added to."""
    with store.read() as db:
        return [(series, total, added) for series, total, added in db.execute(select(_table))]
