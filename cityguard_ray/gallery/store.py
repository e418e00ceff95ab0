"""Transactions on the SQL store, and the keyed hashes that it holds in place of names."""

import hmac
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, exc, select

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery import schema

T = TypeVar("T")
_BUSY_SECONDS = 60


class StoreUnavailableError(CityGuardError):
    pass


class Store:
    def __init__(self, url: URL, secret: bytes) -> None:
        self._secret = secret
        # Parameters hold vectors and names, which must not reach a log through an error.
        self.engine = create_engine(url, hide_parameters=True, max_overflow=64)
        event.listen(self.engine, "connect", _prepare_sqlite)

    def keyed_hash(self, *parts: object) -> str:
        """Without the gallery's secret, it can neither be forged nor tested against a guess."""
        return hmac.digest(self._secret, json.dumps(parts).encode(), "sha256").hex()

    def initialise(self) -> None:
        with self.write() as db:
            if self.engine.dialect.has_table(db, schema.state.name):
                raise InputError("The store already holds a gallery. Give an empty database.")
            schema.metadata.create_all(db)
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
        with self.read() as db:
            state = db.execute(select(schema.state)).one()
        if state.version > schema.VERSION:
            raise InputError(f"The store has schema version {state.version}. Upgrade CityGuard.")
        if state.secret_check != self.keyed_hash("secret"):
            # Another secret would give every track a new, unspent account.
            raise InputError("The secret is not this gallery's. Restore its `secret` file.")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """All statements see one snapshot."""
        with self._transaction("BEGIN") as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One writer at a time, across processes. Durable when the block ends."""
        with self._transaction("BEGIN IMMEDIATE") as db:
            yield db

    def scrub(self) -> None:
        """Empty the journal, whose old pages still hold what was just deleted."""
        deadline = time.monotonic() + _BUSY_SECONDS
        with self.engine.connect() as db:
            while db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                if time.monotonic() > deadline:
                    raise StoreUnavailableError(
                        "The records are erased, but a reader holds the journal. Erase again."
                    )
                time.sleep(0.05)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as db:
                db.exec_driver_sql(begin)
                yield db
        except (exc.IntegrityError, exc.ProgrammingError):
            raise
        except exc.DatabaseError as error:
            raise StoreUnavailableError(
                f"The gallery's store failed: {error.orig}. Check its file and the free space."
            ) from None


def sequence(db: Connection) -> int:
    """The number of the latest record or erasure."""
    return db.execute(select(schema.state.c.sequence)).scalar_one()


def take_sequence(db: Connection, count: int) -> range:
    last = sequence(db) + count
    db.execute(schema.state.update().values(sequence=last))
    return range(last - count + 1, last + 1)


def chunks(values: Sequence[T], size: int = 5000) -> Iterator[Sequence[T]]:
    """A statement can take only so many parameters."""
    return (values[start : start + size] for start in range(0, len(values), size))


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # The driver's own BEGIN would come after the first read.
    for pragma in (
        f"busy_timeout={_BUSY_SECONDS * 1000}",
        "journal_mode=WAL",
        "synchronous=FULL",
        "secure_delete=ON",
        "temp_store=MEMORY",
    ):
        connection.execute(f"PRAGMA {pragma}")
