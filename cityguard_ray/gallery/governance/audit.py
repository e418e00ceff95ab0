"""The audit log records who did what, when and why.

Each entry's keyed hash covers the one before.
"""

import base64
import csv
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from sqlalchemy import ColumnElement, Connection, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.documents import Receipt
from cityguard_ray.gallery.names import checked_text, nearest_name, spreadsheet_text
from cityguard_ray.gallery.store.schema import audit, audit_end, audit_start
from cityguard_ray.gallery.store.secrets.vault import DamageError, Vault
from cityguard_ray.gallery.store.sql import DIGEST_LENGTH, Store

MAX_PAGE = 1000
# The actors that are not keys.
OPERATOR, RETENTION, UNKNOWN = "(operator)", "(retention)", "(unknown)"
ACTIONS = (
    *("add", "archive", "backup", "clock", "configure", "create", "create-key", "disclose"),
    *("drop-model", "embed", "erase", "export", "failed-key", "flows", "preview-erasure"),
    *("recording", "refused", "repair", "restore", "results", "revoke-key", "rollback", "seal"),
    *("search", "subject-search", "upgrade"),
)
_MAX_NAMED = 100
_FIELDS = ("id", "time", "actor", "action", "purpose", "detail")
# Every search runs these, and building a statement costs more than running it.
_APPEND, _MOVE_END = audit.insert(), audit_end.update()


@dataclass(frozen=True)
class Entry:
    actor: str
    action: str
    purpose: str = ""
    detail: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Where:
    """Entries must meet all that is given, and any one of a list. `until` is left out."""

    actors: Sequence[str] = ()
    actions: Sequence[str] = ()
    since: float | None = None
    until: float | None = None
    tracks: Sequence[str] = ()  # Names, any of which the entry must mention.
    records: Sequence[str] = ()  # Likewise ids.

    def __post_init__(self) -> None:
        for action in (action for action in self.actions if action not in ACTIONS):
            raise InputError(f"No action is named {action!r}.{nearest_name(action, ACTIONS)}")
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise InputError("since must be earlier than until.")
        if max(len(self.actors), len(self.actions)) > _MAX_NAMED:
            raise InputError(f"Name at most {_MAX_NAMED} keys or actions.")


@dataclass(frozen=True)
class Verification:
    entries: int
    head: str
    problem: str | None


class Link(NamedTuple):
    """A link is a place in the chain: the number of an entry, and its hash."""

    entries: int = 0
    head: str = ""


def log(
    store: Store, db: Connection, actor: str, action: str, purpose: str = "", **detail: object
) -> Receipt:
    """Append within the transaction that does the deed, as its last step: searches then wait."""
    return append(store, db, [Entry(actor, action, purpose, detail)])[0]


def append(store: Store, db: Connection, group: Sequence[Entry]) -> list[Receipt]:
    """Append any number of entries, in two statements."""
    if not group:
        return []
    count, head, signature = store.lock_audit(db)
    if signature != store.keyed_hash("seal", count, head):
        head = "broken"  # Otherwise the next honest entry would cover up a truncation.
    now, vault, rows = str(format_time(time.time())), store.vault, []
    for number, entry in enumerate(group, start=count + 1):
        given = json.dumps({name: v for name, v in entry.detail.items() if v is not None})
        values = (number, now, entry.actor, entry.action, entry.purpose, given)
        head = store.keyed_hash("audit", head, *values)
        rows.append(sealed(vault, dict(zip(_FIELDS, values, strict=True), hash=head)))
    db.execute(_APPEND, rows)
    count += len(rows)
    signature = store.keyed_hash("seal", count, head)
    db.execute(_MOVE_END, {"entries": count, "head": head, "signature": signature})
    db.info["audit_end"] = count, head, signature
    return [Receipt(id=row["id"], time=now, hash=row["hash"]) for row in rows]


def sealed(vault: Vault, entry: dict[str, Any]) -> dict[str, Any]:
    """Return the row that stores an entry."""
    row = entry | {"generation": vault.generation}
    if vault.generation:
        texts, row["purpose"] = json.dumps([entry["purpose"], entry["detail"]]).encode(), ""
        row["detail"] = base64.b64encode(vault.seal(texts, _context(row))).decode()
    return row


def opened(store: Store, row: Mapping[Any, Any]) -> dict[str, Any]:
    entry = {name: row[name] for name in (*_FIELDS, "hash")}
    if not (generation := row["generation"]) and 0 in store.vault.keys:
        return entry
    try:
        blob = base64.b64decode(row["detail"], validate=True)
    except ValueError:
        blob = b""
    entry["purpose"], entry["detail"] = json.loads(store.unseal(generation, blob, _context(row)))
    return entry


def entries(
    store: Store, after: int = 0, where: Where | None = None, before: int | None = None
) -> Iterator[dict[str, Any]]:
    """List those with an id above `after`, oldest first, or below `before`, newest first."""
    where = where or Where()
    query = select(audit).where(*_conditions(where)).limit(MAX_PAGE)
    query = query.order_by(audit.c.id if before is None else audit.c.id.desc())
    mentions = [{store.track_digest(name) for name in where.tracks}, set(where.records)]
    last = after if before is None else before
    while True:
        with store.read() as db:
            rest = audit.c.id > last if before is None else audit.c.id < last
            rows = db.execute(query.where(rest)).mappings().all()
        for entry in (opened(store, row) for row in rows):
            if _in_time(entry, where) and _mentions(entry, *mentions):
                yield entry
        if len(rows) < MAX_PAGE:
            return
        last = rows[-1]["id"]


def page(
    store: Store,
    after: int = 0,
    limit: int = 100,
    where: Where | None = None,
    before: int | None = None,
) -> list[dict[str, Any]]:
    return list(islice(entries(store, after, where, before), limit))


def start(store: Store, db: Connection) -> Link:
    """Return the last entry that is archived. A forged one counts as none."""
    *link, signature = db.execute(select(audit_start)).one()
    return Link(*link) if signature == store.keyed_hash("archived", *link) else Link()


def set_start(store: Store, db: Connection, link: Link) -> None:
    signature = store.keyed_hash("archived", *link)
    db.execute(audit_start.update().values(**link._asdict(), signature=signature))


def chained(store: Store, found: Iterable[dict[str, Any]], after: Link) -> Iterator[dict[str, Any]]:
    """Yield the entries, and raise at the first that does not follow from the one before."""
    count, head = after
    for entry in found:
        if entry["hash"] != store.keyed_hash("audit", head, *(entry[n] for n in _FIELDS)):
            raise DamageError(f"Entry {count + 1} was changed, removed or inserted.")
        count, head = count + 1, entry["hash"]
        yield entry


def verify(
    store: Store,
    known_head: str | None = None,
    archived: tuple[Link, Iterable[dict[str, Any]]] | None = None,
) -> Verification:
    """Find changed, removed or inserted entries, also in those that were `archived`.

    Whoever holds the secret can rewrite the chain, and anyone can put back an older database.
    A `known_head`, kept elsewhere from an earlier verification, exposes both.
    """
    with store.read() as db:
        end, begin = db.execute(select(audit_end)).one(), start(store, db)
    (count, head), earlier = first = archived or (begin, ())
    anchored = not known_head or head == known_head
    try:
        for entry in chained(store, chain(earlier, entries(store, begin.entries)), first[0]):
            count, head = count + 1, entry["hash"]
            anchored |= head == known_head
    except DamageError:
        missing = ", or its archive is damaged or was not given" * (count < begin.entries)
        problem = f"Entry {count + 1} was changed, removed or inserted{missing}."
        return Verification(count, head, problem)
    if end.signature != store.keyed_hash("seal", end.entries, end.head) or count < end.entries:
        return Verification(count, head, f"Entries after {count} were removed.")
    if anchored:
        return Verification(count, head, None)
    elsewhere = ", or the head is in an archive that was not given" * bool(first[0].entries)
    problem = f"The known head is not in the log: it was rolled back or redone{elsewhere}."
    return Verification(count, head, problem)


def write_csv(rows: Iterator[dict[str, Any]], stream: TextIO) -> None:
    writer = csv.writer(stream, quoting=csv.QUOTE_ALL)
    writer.writerow([*_FIELDS, "hash"])
    for row in rows:
        writer.writerow([spreadsheet_text(str(row[name])) for name in (*_FIELDS, "hash")])


def _context(row: Mapping[Any, Any]) -> bytes:
    return json.dumps(["audit", *(row[name] for name in _FIELDS[:-1])]).encode()


def _conditions(where: Where) -> Iterator[ColumnElement[bool]]:
    for name, values in (("actor", where.actors), ("action", where.actions)):
        if values:
            yield audit.c[name].in_([checked_text(value, name) for value in values])
    # Times are text, which sorts only to the second.
    if where.since is not None:
        yield audit.c.time >= str(format_time(where.since))[:19]
    if where.until is not None:
        yield audit.c.time < str(format_time(min(where.until + 1, 1e11)))[:19]


def _in_time(entry: dict[str, Any], where: Where) -> bool:
    if where.since is None and where.until is None:
        return True
    at = datetime.fromisoformat(entry["time"]).timestamp()
    return (where.since is None or at >= where.since) and (where.until is None or at < where.until)


def _mentions(entry: dict[str, Any], digests: set[str], ids: set[str]) -> bool:
    if not (digests or ids):
        return True
    detail = json.loads(entry["detail"])
    # Format 2 noted an erased track as `track_hash`, of which a digest is the start.
    tracks = {detail.get("track_hash", "")[:DIGEST_LENGTH]}
    if entry["action"] != "recording":  # Its `tracks` is how many there were.
        tracks.update(detail.get("tracks", ()))
    return bool((not digests or digests & tracks) and (not ids or ids & {*detail.get("ids", ())}))
