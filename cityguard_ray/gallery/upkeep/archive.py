"""Move the audit log's oldest entries to a file, so that the chain can still be proved.

An archive is one line of JSON that says where its entries lie in the chain, and then one sealed
page of entries to a line. Its key derives from that of the digests, which no rotation replaces.
"""

import base64
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
from sqlalchemy import select

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.files import atomic, require_free
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.secrets import vault
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.gallery.store.sql import Store, chunks
from cityguard_ray.gallery.store.tables import rows

FORMAT_VERSION = 1
Entries = Iterable[dict[str, Any]]


def archive(store: Store, before: float, out: Path, actor: str = audit.OPERATOR) -> dict[str, Any]:
    """Write the entries that are older than `before` to `out`, and then take them off the log."""
    require_free(out)
    with store.read() as db:
        start = end = audit.start(store, db)
    old = takewhile(
        lambda entry: datetime.fromisoformat(entry["time"]).timestamp() < before,
        audit.chained(store, audit.entries(store, start.entries), start),
    )
    if not (first := next(pages := _pages(old), None)):
        raise InputError("The log has no entry that old which is not archived. Give a later time.")
    title = {"format_version": FORMAT_VERSION, "after": start.entries, "head": start.head}
    with atomic(out) as scratch, scratch.open("wb") as stream:
        stream.write(json.dumps(title).encode() + b"\n")
        for page in chain([first], pages):
            sealed = vault.encrypt(_cipher(store), json.dumps(page).encode(), b"archive")
            stream.write(base64.b64encode(sealed) + b"\n")
            end = audit.Link(page[-1]["id"], page[-1]["hash"])
    with store.write() as db:
        if audit.start(store, db) != start:
            raise ConflictError(f"The log was archived meanwhile, so {out} is needless. Remove it.")
        audit.set_start(store, db, end)
        audit.log(store, db, actor, "archive", first=start.entries + 1, last=end.entries)
    _drop(store, end.entries)
    return {"archive": out, "first": start.entries + 1, "last": end.entries, "head": end.head}


def read(store: Store, files: Sequence[Path]) -> tuple[audit.Link, Iterator[dict[str, Any]]]:
    """Return where the earliest of these archives starts, and the entries of all, in order."""
    starts = sorted((_start(file), file) for file in files)
    return starts[0][0], (entry for _, file in starts for entry in _entries(store, file))


def _drop(store: Store, last: int) -> None:
    """Keep an entry that names a stored record: a person who asks is told who has seen it."""
    number, table = schema.records.c.sequence, schema.audit
    for page in _pages(takewhile(lambda entry: entry["id"] <= last, audit.entries(store))):
        named = {
            entry["id"]: {rows.sequence_of(id) for id in json.loads(entry["detail"]).get("ids", ())}
            for entry in page
        }
        with store.write() as db:
            numbers = chunks(list(set().union(*named.values())))
            live = {
                n for some in numbers for n in db.scalars(select(number).where(number.in_(some)))
            }
            for some in chunks([id for id, own in named.items() if not own & live]):
                db.execute(table.delete().where(table.c.id.in_(some)))
    store.scrub()


def _pages(entries: Entries) -> Iterator[list[dict[str, Any]]]:
    rest = iter(entries)
    return iter(lambda: list(islice(rest, audit.MAX_PAGE)), [])


def _cipher(store: Store) -> AESGCMSIV:
    return AESGCMSIV(vault.derive(store.vault.digest_key, b"archive"))


def _start(file: Path) -> audit.Link:
    try:
        with file.open("rb") as stream:
            title = json.loads(stream.readline(300))
        version, start = (
            title["format_version"],
            audit.Link(int(title["after"]), str(title["head"])),
        )
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{file} is no archive of an audit log. Check the path.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{file} has format version {version}. Upgrade CityGuard.")
    return start


def _entries(store: Store, file: Path) -> Iterator[dict[str, Any]]:
    with file.open("rb") as stream:
        for line in islice(stream, 1, None):
            page = None
            with suppress(ValueError):
                page = vault.decrypt(_cipher(store), base64.b64decode(line), b"archive")
            if page is None:
                raise DamageError(f"{file} is damaged, or another gallery's. Use another copy.")
            yield from json.loads(page)
