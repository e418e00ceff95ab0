"""Run transactions on the store. They also keep this process's keys and settings current."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Row, Select, exc, func, inspect, select, true

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.databases import (
    BUSY_SECONDS,
    Lock,
    StoreUnavailableError,
    database_at,
)
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.secrets.secret import Keyring
from cityguard_ray.gallery.store.secrets.vault import Header, Vault

T = TypeVar("T")
DIGEST_LENGTH = 32
POSITION = select(
    schema.state.c.sequence,
    schema.state.c.revision,
    schema.journal.c.length,
    (schema.journal.c.length - func.length(schema.journal.c.last_line)).label("last_start"),
    schema.audit_end,
).select_from(schema.state.join(schema.journal, true()).join(schema.audit_end, true()))


class RolledBackError(StoreUnavailableError):
    """The journal has lines that the store lacks."""

    def __str__(self) -> str:
        return "The store was rolled back, and must catch up with its journal. Try again."


class Store:
    vault: Vault

    def __init__(
        self, url: URL, keyring: Keyring, open_journal: Callable[..., journal.Journal]
    ) -> None:
        self.keyring, self.revision = keyring, 0
        self.database = database_at(url)
        self.engine, self.journal = self.database.engine, open_journal(self.keyed_hash)
        self.read_only = self.database.read_only or self.journal.read_only
        self.watchers: list[Callable[[], None]] = []  # Called when the vault has changed.
        self.failed_at = -float("inf")  # When a transaction last failed, by `time.monotonic`.
        self._loading, self._writing = threading.Lock(), threading.Lock()

    def keyed_hash(self, *parts: object) -> str:
        """Without the gallery's secret, it can neither be forged nor tested against a guess."""
        return self.vault.keyed_hash(*parts)

    def track_digest(self, name: str) -> str:
        return self.keyed_hash("track", name)[:DIGEST_LENGTH]

    def unseal(self, generation: int, blob: bytes, context: bytes) -> bytes:
        if generation not in self.vault.keys:  # Another process may have changed the key.
            written = self.journal.size()
            with self.read() as db:
                self.refresh(db)
                if generation not in self.vault.keys and written > journal.expected_length(db):
                    raise RolledBackError
        return self.vault.unseal(generation, blob, context)

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        """Open a transaction with new, empty tables, which are gone again if it fails."""
        with self.failures_explained():
            self.database.make_private()
        with self.locked() as db:
            if taken := schema.metadata.tables.keys() & inspect(db).get_table_names():
                raise ConflictError(
                    f"The database already has a table {min(taken)!r}. Give an empty database."
                )
            schema.metadata.create_all(db)
            yield db

    def initialise(
        self, db: Connection, vault: Vault, sequence: int = 0, revision: int = 1
    ) -> None:
        self.vault, self.revision = vault, revision
        self.keyring.gallery_id = vault.gallery_id
        first = {"version": schema.VERSION, "sequence": sequence, "revision": revision}
        db.execute(
            schema.state.insert().values(**first, header=vault.wrapped(revision).text.encode())
        )

    def header(self, db: Connection) -> Header:
        return Header.parsed(db.execute(select(schema.state.c.header)).scalar_one())

    def version(self, db: Connection) -> int:
        if not inspect(db).has_table(schema.state.name):
            raise InputError("The gallery's database is empty. Use `gallery restore`.")
        if (found := db.execute(select(schema.state.c.version)).scalar_one()) > schema.VERSION:
            raise InputError(f"The store has schema version {found}. Upgrade CityGuard.")
        return found

    def refresh(self, db: Connection | None = None, locked: bool = False) -> None:
        """Take up changed keys and settings. Only under a lock can an older state be the truth."""
        if db is None:
            with self.read() as own:
                return self.refresh(own)
        revision = db.execute(select(schema.state.c.revision)).scalar_one()
        with self._loading:
            if revision > self.revision or (locked and revision < self.revision):
                self.vault = self.keyring.unwrap(self.header(db)._replace(revision=revision))
                for watcher in self.watchers:
                    watcher()
                self.revision = revision
        return None

    def save(self, db: Connection, vault: Vault, after: int = 0) -> None:
        """Every process, this one too, takes it up at its next transaction that writes or logs."""
        self.lock_audit(db)
        revision = max(self.revision, after) + 1
        header = journal.changes(db).header = vault.wrapped(revision).text
        db.execute(schema.state.update().values(revision=revision, header=header.encode()))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """All statements see one snapshot."""
        with self._transaction(None) as db:
            yield db

    @contextmanager
    def locked(self) -> Iterator[Connection]:
        """Admit one writer at a time, across processes.

        Unlike `write`, it leaves the journal alone.
        """
        # Threads queue here, so that waiting writers never hold the connections that searches need.
        if not self._writing.acquire(timeout=BUSY_SECONDS):
            raise StoreUnavailableError("The gallery's store is busy with a long write. Try again.")
        try:
            with self._transaction("writer") as db:
                db.info["changes"] = journal.Changes()
                yield db
        finally:
            self._writing.release()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Open a transaction that ends durably in both the database and the journal."""
        with self.failures_explained():
            with self.locked() as db:
                at = db.execute(POSITION).one()
                if self._require_level(db, at) < at.length:
                    self.journal.write(journal.last_line(db))
                yield db
                line = self.journal.stage(db, at.length)
            if line:
                self.journal.write(line)

    @contextmanager
    def logging(
        self, query: Select[Any] = POSITION, **parameters: object
    ) -> Iterator[tuple[Connection, Sequence[Row[Any]]]]:
        """Open a transaction for audit entries and quotas alone, and give the rows of `query` too.

        That is `POSITION`, joined to whatever else is needed: every round trip holds the lock.
        On PostgreSQL it runs beside a writer, until that one logs its own entry and commits.
        """
        with self._transaction("audit") as db:
            found = db.execute(query, parameters).freeze()
            at = found().columns(*POSITION.selected_columns.keys()).unique().one()
            self._require_level(db, at)
            db.info["audit_end"] = at.entries, at.head, at.signature
            yield db, found().all()

    def lock_audit(self, db: Connection) -> tuple[int, str, str]:
        """Give the end of the audit log, which nobody else can move until this transaction ends."""
        if "audit_end" not in db.info:
            self.database.lock(db, "audit")
            db.info["audit_end"] = tuple(db.execute(select(schema.audit_end)).one())
        return db.info["audit_end"]

    def check(self) -> None:
        """Raise unless a write would succeed now."""
        entries = schema.audit_end.c.entries
        with self.write() as db:
            self.lock_audit(db)
            for step in (1, -1):  # SQLite would skip an update that changes nothing.
                db.execute(schema.audit_end.update().values(entries=entries + step))
            self.journal.check()

    def require_level(self) -> bool:
        """Raise unless store and journal agree. Tell whether its last line is written."""
        with self.read() as db:
            last = journal.last_line(db)
        with self.failures_explained():
            written = self.journal.size(last.extent)
            if written < last.extent.last_start:
                self.journal.require(last)
        if written > last.end:
            with self.read() as db:
                if written > journal.expected_length(db):
                    raise RolledBackError
        return written >= last.end

    def scrub(self) -> bool:
        """Tell whether what was deleted is out of the files, as far as the database allows."""
        with self.failures_explained(), self.engine.connect() as db:
            return self.database.scrub(db)

    def compact(self) -> None:
        with self.failures_explained(), self.engine.connect() as db:
            self.database.compact(db, schema.metadata.tables)

    def close(self) -> None:
        self.engine.dispose()

    def _require_level(self, db: Connection, at: Row[Any]) -> int:
        """Refuse a store and a journal that disagree, and return the journal's size."""
        written = self.journal.size(journal.Extent(at.last_start, at.length))
        # A line reaches the journal after its commit, which may have come since `at` was read.
        if written > at.length and written > journal.expected_length(db):
            raise RolledBackError
        if written < at.last_start:
            self.journal.require(journal.last_line(db))
        if at.revision != self.revision:
            self.refresh(db, locked=True)
        return written

    @contextmanager
    def _transaction(self, lock: Lock | None) -> Iterator[Connection]:
        if lock and self.read_only:
            raise InputError(
                f"The gallery of {self.journal.name} is read-only, and this needs to write to it, "
                "if only to the audit log. Use a user who may write there."
            )
        with self.failures_explained(), self.engine.begin() as db:
            db.info.clear()
            self.database.begin(db, lock)
            yield db

    @contextmanager
    def failures_explained(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            self.failed_at = time.monotonic()
            # Further lines of a server's message may quote the values of a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise StoreUnavailableError(
                f"The gallery's store failed: {cause}. {self.database.remedy}"
            ) from None


def sequence(db: Connection) -> int:
    """Return the number of the latest record or erasure."""
    return db.execute(select(schema.state.c.sequence)).scalar_one()


def take_sequence(db: Connection, count: int) -> range:
    last = journal.changes(db).sequence = sequence(db) + count
    db.execute(schema.state.update().values(sequence=last))
    return range(last - count + 1, last + 1)


def chunks(values: Sequence[T], size: int = 900) -> Iterator[Sequence[T]]:
    """Before version 3.32, SQLite takes only 999 parameters in a statement."""
    return (values[start : start + size] for start in range(0, len(values), size))
