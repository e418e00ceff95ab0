"""Check the journal against the store, and write it anew as a summary of the store.

All of it goes page by page, so no step holds much in memory or leaves a transaction idle.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any

from sqlalchemy import Column, Connection, Select, select

from cityguard_ray.gallery.governance import ledger
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.gallery.store.sql import Store, sequence
from cityguard_ray.gallery.store.tables import rows

RESTORE = "Restore the gallery from a backup."
SMALL_BYTES = 100_000
_PAGE = 5000
Reading = Callable[[], AbstractContextManager[Connection]]
logger = logging.getLogger(__name__)


class _OvertakenError(Exception):
    """Another process summarised the journal meanwhile."""


def whole_journal(store: Store) -> Iterator[journal.Changes]:
    """Yield all its lines in batches, and raise unless they reach as far as the store expects."""
    with store.read() as db:
        last = journal.last_line(db)
    store.journal.require(last)
    written, end = store.journal.size(), 0  # It may lack the last line, which is written again.
    for batch, end in journal.merged(store.journal.read(0)):  # noqa: B007 (the last end is wanted)
        yield batch
    if end < (last.end if written >= last.end else last.end - len(last.text)):
        raise DamageError(f"The journal {store.journal.name} is damaged. {journal.REMEDY}")


def check(store: Store) -> None:
    """Raise if the store is behind the journal in anything. It may be ahead."""
    number, keys = schema.records.c.sequence, schema.keys
    for noted in whole_journal(store):
        with store.read() as db:
            since = ledger.accounts_from(db)
            held = ledger.entries(db, list(noted.spent))
            if since < noted.accounts_from or not all(
                held.get(name, ledger.Entry()).covers(ledger.Entry(*total), since)
                for name, total in noted.spent.items()
            ):
                raise DamageError(f"The ledger has less than the journal says was spent. {RESTORE}")
            too_old = select(number).where(number < noted.records_from).limit(1)
            if db.scalar(too_old) or rows.numbered(store, db, noted.erased):
                raise DamageError(f"The store holds records that were erased. {RESTORE}")
            valid = set(db.scalars(select(keys.c.name).where(keys.c.revoked.is_(None))))
            if valid.intersection(noted.revoked):
                raise DamageError("A key that was revoked is valid again. Revoke it once more.")


def shorten(store: Store) -> None:
    """Summarise the journal once its lines outweigh its last summary. Writers go on meanwhile."""
    store.journal.fold()
    layout = store.journal.layout()
    if layout.lines <= max(layout.summary, SMALL_BYTES) or not store.journal.replaceable:
        return
    try:
        check(store)
    except DamageError as error:  # A summary would wipe out the evidence.
        logger.warning("The journal is not shortened. %s", error)
        return
    with store.read() as db:
        covered = journal.expected_length(db)
    with suppress(_OvertakenError), ExitStack() as replacing:
        scratch = replacing.enter_context(store.journal.replacing())
        # Later pages may be ahead of `covered`. The lines that follow repeat that, to no harm.
        store.journal.write_summary(scratch, covered, _known(store, store.read))
        with store.write():
            if store.journal.layout().covered != layout.covered:
                raise _OvertakenError
            store.journal.copy_lines(covered, scratch)
            replacing.close()


def start_anew(store: Store) -> None:
    """Replace a damaged journal, and keep that beside it. The store is only read."""
    with store.locked() as db, store.journal.replacing() as scratch:
        store.journal.set_aside()
        known = _known(store, lambda: nullcontext(db))
        store.journal.write_summary(scratch, journal.expected_length(db), known)


def _known(store: Store, reading: Reading) -> Iterator[journal.Changes]:
    erasures, keys = schema.erasures, schema.keys
    for page in _pages(reading, select(schema.ledger), schema.ledger.c.account):
        yield journal.Changes(spent={name: tuple(entry) for name, *entry in page})
    erased = select(erasures.c.sequence, erasures.c.record).where(erasures.c.lost_at.is_(None))
    for page in _pages(reading, erased, erasures.c.sequence):
        yield journal.Changes(erased=[record for _, record in page])
    with reading() as db:
        horizon = db.execute(select(schema.retention)).one()
        rest = journal.Changes(
            sequence(db),
            revoked=list(db.scalars(select(keys.c.name).where(keys.c.revoked.is_not(None)))),
            header=store.header(db).text,
            accounts_from=horizon.accounts_from,
            records_from=horizon.records_from,
        )
    yield rest


def _pages(reading: Reading, query: Select, key: Column) -> Iterator[Sequence[Any]]:
    """Yield the rows in the order of `key`, which is their first column."""
    rest = query
    while True:
        with reading() as db:
            page = db.execute(rest.order_by(key).limit(_PAGE)).all()
        if not page:
            return
        yield page
        rest = query.where(key > page[-1][0])
