"""Transactions on the SQL store, and the keyed hashes that it holds in place of names."""

import hmac
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL, Connection, exc, inspect, select

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.gallery.store import journal, schema
from cityguard_ray.gallery.store.databases import StoreUnavailableError, database_at

T = TypeVar("T")


class Store:
    def __init__(self, url: URL, secret: bytes, journal_file: Path) -> None:
        self._secret = secret
        self.database = database_at(url)
        self.engine = self.database.engine
        self.journal = journal.Journal(journal_file, self.keyed_hash)

    def keyed_hash(self, *parts: object) -> str:
        """Without the gallery's secret, it can neither be forged nor tested against a guess."""
        return hmac.digest(self._secret, json.dumps(parts).encode(), "sha256").hex()

    @contextmanager
    def creating(self) -> Iterator[Connection]:
        """A transaction with new, empty tables, which are gone again if it fails."""
        with self.locked() as db:
            if taken := schema.metadata.tables.keys() & inspect(db).get_table_names():
                raise ConflictError(
                    f"The database already has a table {min(taken)!r}. Give an empty database."
                )
            schema.metadata.create_all(db)
            yield db

    def initialise(self, db: Connection) -> None:
        db.execute(schema.journal.insert())
        db.execute(
            schema.state.insert().values(
                version=schema.VERSION,
                secret_check=self.keyed_hash("secret"),
                sequence=0,
                audit_length=0,
                audit_hash="",
                audit_seal=self.keyed_hash("seal", 0, ""),
            )
        )

    def check(self) -> None:
        """Refuse a store that is not this gallery's, and bring an older schema up to date."""
        with self.read() as db:
            if not inspect(db).has_table(schema.state.name):
                raise InputError("The gallery's database is empty. Use `gallery restore`.")
            state = db.execute(select(schema.state)).one()
        if state.version > schema.VERSION:
            raise InputError(f"The store has schema version {state.version}. Upgrade CityGuard.")
        if state.secret_check != self.keyed_hash("secret"):
            # Another secret would give every track a new, unspent account.
            raise InputError("The secret is not this gallery's. Restore its `secret` file.")
        if state.version < schema.VERSION:
            with self.locked() as db:
                schema.upgrade(db)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """All statements see one snapshot."""
        with self._failures_explained(), self.engine.begin() as db:
            self.database.begin(db, writing=False)
            yield db

    @contextmanager
    def locked(self) -> Iterator[Connection]:
        """One writer at a time, across processes. Unlike `write`, it leaves the journal alone."""
        with self._failures_explained(), self.engine.begin() as db:
            self.database.begin(db, writing=True)
            db.info["changes"] = journal.Changes()
            yield db

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Durable, in the database and in the journal, when the block ends."""
        with self._failures_explained():
            with self.locked() as db:
                length, written = journal.expected_length(db), self.journal.size()
                if written > length:
                    raise StoreUnavailableError(
                        "The store was rolled back, and must catch up with its journal. Try again."
                    )
                if written < length:
                    self.journal.write(journal.last_line(db))
                yield db
                line = self.journal.stage(db, length)
            if line:
                self.journal.write(line)

    def scrub(self) -> None:
        with self._failures_explained(), self.engine.connect() as db:
            self.database.scrub(db)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            # Further lines of a server's message may quote the values of a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise StoreUnavailableError(
                f"The gallery's store failed: {cause}. {self.database.remedy}"
            ) from None


def sequence(db: Connection) -> int:
    """The number of the latest record or erasure."""
    return db.execute(select(schema.state.c.sequence)).scalar_one()


def take_sequence(db: Connection, count: int) -> range:
    last = journal.changes(db).sequence = sequence(db) + count
    db.execute(schema.state.update().values(sequence=last))
    return range(last - count + 1, last + 1)


def chunks(values: Sequence[T], size: int = 5000) -> Iterator[Sequence[T]]:
    """A statement can take only so many parameters."""
    return (values[start : start + size] for start in range(0, len(values), size))
