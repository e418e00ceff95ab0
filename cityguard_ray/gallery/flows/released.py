"""The tables of counts that were released. They are kept for good, and so outlive the records."""

import csv
import json
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from sqlalchemy import Connection, select

from cityguard_ray.errors import TooLargeError
from cityguard_ray.gallery.documents import Flow, FlowTable
from cityguard_ray.gallery.governance.flow_budget import Window
from cityguard_ray.gallery.names import spreadsheet_text
from cityguard_ray.gallery.store.schema import flow_tables
from cityguard_ray.gallery.store.sql import Store

MAX_TABLES = 50_000
COLUMNS = ("since", "until", *Flow.__annotations__, "epsilon", "counted")


@dataclass(frozen=True)
class Released:
    window: Window
    counted: float
    routes: str  # A digest of the pairs and their times, which a new map or model can change.
    table: FlowTable
    unread: list[str]  # Cameras whose footage was incomplete. It is not for a key that only counts.

    @property
    def complete(self) -> bool:
        """Tell whether the period had ended when it was counted."""
        return self.counted >= self.window.until


def keep(store: Store, db: Connection, question: str, tables: Iterable[Released]) -> None:
    """Store tables, in the transaction that charges for them."""
    rows = [
        {
            "digest": (digest := secrets.token_hex(16)),
            "question": question,
            **each.window._asdict(),
            "generation": store.vault.generation,
            "payload": store.vault.seal(json.dumps(vars(each)).encode(), digest.encode()),
        }
        for each in tables
    ]
    db.execute(flow_tables.insert(), rows)


def find(
    store: Store, db: Connection, window: Window, question: str | None = None
) -> list[Released]:
    """Return the tables whose periods lie within a window, by period and then oldest first."""
    query = select(flow_tables).limit(MAX_TABLES + 1)
    query = query.where(flow_tables.c.since >= window.since, flow_tables.c.until <= window.until)
    if question:
        query = query.where(flow_tables.c.question == question)
    if len(rows := db.execute(query).all()) > MAX_TABLES:
        raise TooLargeError(f"That time has over {MAX_TABLES:,} tables. Ask for a shorter one.")
    documents = (json.loads(store.unseal(r.generation, r.payload, r.digest.encode())) for r in rows)
    tables = [Released(**each | {"window": Window(*each["window"])}) for each in documents]
    return sorted(tables, key=lambda each: (each.window, each.counted))


def write_csv(tables: Iterable[FlowTable], stream: TextIO) -> None:
    """Write a row for each period and pair."""
    writer = csv.DictWriter(stream, COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for table in tables:
        for flow in table["flows"]:
            names = {"from": spreadsheet_text(flow["from"]), "to": spreadsheet_text(flow["to"])}
            writer.writerow({**table, **flow, **names})
