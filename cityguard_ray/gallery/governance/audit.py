"""The audit log: who did what, when and why. Each entry's keyed hash covers the one before."""

import csv
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from sqlalchemy import Connection, Select, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.store.schema import audit, state
from cityguard_ray.gallery.store.sql import Store

MAX_PAGE = 1000
OPERATOR, RETENTION = "(operator)", "(retention)"  # The actors that are not keys.
_FIELDS = ("id", "time", "actor", "action", "purpose", "detail")
# Every search runs these, and building a statement costs more than running it.
_END = select(state.c.audit_length, state.c.audit_hash, state.c.audit_seal)
_APPEND, _MOVE_END = audit.insert(), state.update()


@dataclass(frozen=True)
class Verification:
    entries: int
    head: str
    problem: str | None


def log(
    store: Store, db: Connection, actor: str, action: str, purpose: str = "", **detail: object
) -> None:
    """Append within the write transaction that does the deed."""
    length, previous, seal = db.execute(_END).one()
    if seal != store.keyed_hash("seal", length, previous):
        previous = "broken"  # Otherwise the next honest entry would cover up a truncation.
    given = json.dumps({name: value for name, value in detail.items() if value is not None})
    values = (length + 1, format_time(time.time()), actor, action, purpose, given)
    head = store.keyed_hash("audit", previous, *values)
    db.execute(_APPEND, {**dict(zip(_FIELDS, values, strict=True)), "hash": head})
    seal = store.keyed_hash("seal", length + 1, head)
    db.execute(_MOVE_END, {"audit_length": length + 1, "audit_hash": head, "audit_seal": seal})


def page(store: Store, after: int = 0, limit: int = 100) -> list[dict[str, Any]]:
    """Entries with an id above `after`, oldest first."""
    return _rows(store, select(audit).where(audit.c.id > after).order_by(audit.c.id).limit(limit))


def latest(store: Store, before: int, limit: int) -> list[dict[str, Any]]:
    """Entries with an id below `before`, newest first."""
    query = select(audit).where(audit.c.id < before).order_by(audit.c.id.desc()).limit(limit)
    return _rows(store, query)


def _rows(store: Store, query: Select[Any]) -> list[dict[str, Any]]:
    with store.read() as db:
        return [dict(row) for row in db.execute(query).mappings()]


def entries(store: Store, after: int = 0) -> Iterator[dict[str, Any]]:
    while batch := page(store, after, MAX_PAGE):
        yield from batch
        after = batch[-1]["id"]


def verify(store: Store, known_head: str | None = None) -> Verification:
    """Find changed, removed or inserted entries.

    Whoever holds the secret can rewrite the chain, and anyone can put back an older database.
    A `known_head`, kept elsewhere from an earlier verification, exposes both.
    """
    with store.read() as db:
        end = db.execute(select(state)).one()
    count, head, anchored = 0, "", not known_head
    for entry in entries(store):
        if entry["hash"] != store.keyed_hash("audit", head, *(entry[name] for name in _FIELDS)):
            return Verification(count, head, f"Entry {count + 1} was changed, removed or inserted.")
        count, head = count + 1, entry["hash"]
        anchored |= head == known_head
    sealed = end.audit_seal == store.keyed_hash("seal", end.audit_length, end.audit_hash)
    if not sealed or count < end.audit_length:
        return Verification(count, head, f"Entries after {count} were removed.")
    problem = (
        None if anchored else "The known head is not in the log: it was rolled back or redone."
    )
    return Verification(count, head, problem)


def write_csv(rows: Iterator[dict[str, Any]], stream: TextIO) -> None:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
    writer.writerow([*_FIELDS, "hash"])
    for row in rows:
        cells = (str(row[name]) for name in (*_FIELDS, "hash"))
        writer.writerow(["'" + c if c.lstrip().startswith(tuple("=+-@")) else c for c in cells])
