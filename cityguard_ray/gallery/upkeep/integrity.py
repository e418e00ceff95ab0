"""Finding damage, and mending the two files that the store can give again."""

import struct
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, select

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery import leftovers, settings_file
from cityguard_ray.gallery.folder import Gallery, store_of
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.store import cameras, journal, migration, recovery, rows, schema
from cityguard_ray.gallery.store.sql import Store, chunks, sequence
from cityguard_ray.gallery.store.vault import DamageError
from cityguard_ray.gallery.store.vectors import VECTOR_TYPE

_RESTORE = "Restore the gallery from a backup."
_ROWS_AT_ONCE = 20_000


def verify(gallery: Gallery, known_head: str | None = None) -> audit.Verification:
    """Raise at the first damage. Opening the gallery has checked its secret and settings."""
    store = gallery.store
    gallery.catch_up()
    if (result := audit.verify(store, known_head)).problem:
        raise CityGuardError(f"The audit log was tampered with. {result.problem}")
    _check_journal(store)
    _check_models(gallery)
    with store.read() as db:
        store.refresh(db)
        _check_records(gallery, db)
        for row in db.execute(select(schema.replies)):
            try:
                store.unseal(row.generation, row.payload, row.digest.encode())
            except DamageError:
                raise DamageError(f"A kept reply was changed. {_RESTORE}") from None
    return result


def repair(path: Path) -> list[str]:
    """Write `gallery.json` and the journal anew if they are damaged. Returns those that were."""
    folder = path.expanduser().absolute()
    store_url, mended = settings_file.read(folder).get("store_url"), []
    with closing(store_of(folder, store_url)) as store:
        with store.read() as db:
            outdated = store.version(db) < schema.VERSION
        if outdated:
            migration.migrate(store, settings_file.stated(settings_file.read(folder)))
        store.refresh()
        try:
            settings_file.reconcile(folder, store)
        except InputError:
            settings_file.write(folder, store, store_url)
            mended.append("gallery.json")
        try:
            recovery.catch_up(store)
            _whole_journal(store)
        except DamageError:
            _start_journal(store)
            mended.append("journal")
        if mended:
            with store.write() as db:
                audit.log(store, db, audit.OPERATOR, "repair", files=mended)
    return mended


def _whole_journal(store: Store) -> journal.Changes:
    with store.read() as db:
        last = journal.last_line(db)
    written = store.journal.size()  # It may lack the last line, which the store writes again.
    total, end = store.journal.since(0)
    if end < (last.end if written >= last.end else last.end - len(last.text)):
        raise DamageError(f"The journal {store.journal.path} is damaged. {journal.REMEDY}")
    return total


def _check_journal(store: Store) -> None:
    """The store may be ahead of what was read from the journal, and never behind it."""
    noted = _whole_journal(store)
    with store.read() as db:
        balances = ledger.balances(db, list(noted.spent))
        if any(
            balances[name].pure < pure or balances[name].mu_squared < mu_squared
            for name, (pure, mu_squared) in noted.spent.items()
        ):
            raise DamageError(f"The ledger has less than the journal says was spent. {_RESTORE}")
        if any(rows.numbered(store, db, some) for some in chunks(noted.erased)):
            raise DamageError(f"The store holds records that were erased. {_RESTORE}")
        valid = set(db.scalars(select(schema.keys.c.name).where(schema.keys.c.revoked.is_(None))))
        if valid.intersection(noted.revoked):
            raise DamageError("A key that was revoked is valid again. Revoke it once more.")


def _check_models(gallery: Gallery) -> None:
    from cityguard_ray.model.folder import intact_card  # Imports torch, which repairs do without.

    for model in gallery.config.models:
        folder = gallery.path / model.folder
        if not model.fingerprint:  # A gallery of bare vectors names no model.
            continue
        if not folder.is_dir() or intact_card(folder)[1] != model.fingerprint:
            raise DamageError(f"{folder} is missing or was replaced. Put it back from a backup.")


def _check_records(gallery: Gallery, db: Connection) -> None:
    store, table, counted = gallery.store, schema.records, Counter[str]()
    dims = {model.number: model.dim for model in gallery.config.models}
    readable = table.c.track_digest, table.c.hour, table.c.aged_from_adding
    query = rows.WITH_VECTORS.add_columns(*readable).execution_options(yield_per=_ROWS_AT_ONCE)
    for row in db.execute(query):
        try:
            (record,) = rows.opened(store, [row[:-3]])
            whole = tuple(rows.readable(store, record).values()) == row[-3:]
            whole &= len(record.vector) == dims[record.model] * VECTOR_TYPE.itemsize
        except (KeyError, ValueError, struct.error):
            whole = False
        if not whole:
            raise DamageError(f"Record {row.sequence} was changed or moved. {_RESTORE}")
        counted[record.camera or ""] += 1
    if counted != Counter({name: t.records for name, t in cameras.read(store, db).items()}):
        raise DamageError(f"Records were removed or copied outside CityGuard. {_RESTORE}")


def _start_journal(store: Store) -> None:
    """Its lines say all that the store knows. The damaged file is kept beside it."""
    file, length = store.journal.path.resolve(), 0
    with store.locked() as db:
        if file.exists():
            file.rename(file.with_name(f"{file.name}.damaged-{time.time():.0f}"))
        with leftovers.writing(file) as scratch:
            scratch.touch(mode=0o600)
            with scratch.open("wb") as stream:
                for noted in _known(db):
                    length += stream.write(text := store.journal.signed(noted, length))
        db.execute(schema.journal.update().values(length=length, last_line=text))


def _known(db: Connection) -> Iterator[journal.Changes]:
    keys = schema.keys
    for some in db.execute(select(schema.ledger)).partitions(_ROWS_AT_ONCE):
        yield journal.Changes(spent={name: (pure, mu_squared) for name, pure, mu_squared in some})
    for numbers in db.scalars(select(schema.erasures.c.record)).partitions(_ROWS_AT_ONCE):
        yield journal.Changes(erased=list(numbers))
    revoked = list(db.scalars(select(keys.c.name).where(keys.c.revoked.is_not(None))))
    yield journal.Changes(sequence(db), revoked=revoked)
