"""All that differs between SQLite and PostgreSQL."""

import os
import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from cityguard_ray.errors import CityGuardError, InputError

_BUSY_SECONDS = 60
_WRITER_LOCK = int.from_bytes(b"cityguar")
# Parameters hold vectors and names, which must not reach a log through an error.
_ENGINE: dict[str, Any] = {"hide_parameters": True, "max_overflow": 16}


class StoreUnavailableError(CityGuardError):
    pass


class Sqlite:
    remedy = "Check its file and the free space."

    def __init__(self, url: URL) -> None:
        self.file = Path(str(url.database))
        self.engine = create_engine(url, **_ENGINE)
        event.listen(self.engine, "connect", self._prepare)

    def begin(self, db: Connection, writing: bool) -> None:
        db.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    def scrub(self, db: Connection) -> None:
        """Empty the write-ahead log, whose old pages still hold what was just deleted."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
            if time.monotonic() > deadline:
                raise StoreUnavailableError(
                    "The records are erased, but a reader holds their old pages. Erase again."
                )
            time.sleep(0.05)

    @staticmethod
    def _prepare(connection: Any, _: object) -> None:
        connection.isolation_level = None  # The driver's own BEGIN would follow the first read.
        for pragma in (
            f"busy_timeout={_BUSY_SECONDS * 1000}",
            "journal_mode=WAL",
            "synchronous=FULL",
            "secure_delete=ON",
            "temp_store=MEMORY",
        ):
            connection.execute(f"PRAGMA {pragma}")


class Postgres:
    remedy = "Check that the server runs, has free space, and accepts this user."

    def __init__(self, url: URL) -> None:
        self.engine = postgres_engine(url)
        event.listen(self.engine, "connect", self._prepare)

    def begin(self, db: Connection, writing: bool) -> None:
        # The lock outlasts the commit, so sequence numbers become visible in order.
        db.exec_driver_sql(
            f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
            if writing
            else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        )

    def scrub(self, db: Connection) -> None:
        """No client can make PostgreSQL overwrite old row versions or its write-ahead log."""

    @staticmethod
    def _prepare(connection: Any, _: object) -> None:
        if connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            raise InputError("The database is not in UTF-8. Create one with ENCODING 'UTF8'.")
        connection.execute(
            "SET synchronous_commit = on;"
            "SET default_transaction_isolation = 'read committed';"
            f"SET lock_timeout = '{_BUSY_SECONDS}s';"
            # A writer whose node has gone must not keep the lock.
            f"SET idle_in_transaction_session_timeout = '{_BUSY_SECONDS // 2}s';"
        )
        connection.commit()


def database_at(url: URL) -> Sqlite | Postgres:
    return Sqlite(url) if url.drivername == "sqlite" else Postgres(url)


def postgres_engine(url: URL) -> Engine:
    patience = {"connect_timeout": "5", "keepalives_idle": "10", "tcp_user_timeout": "15000"}
    try:
        return create_engine(
            url.set(query=patience | dict(url.query)), pool_pre_ping=True, **_ENGINE
        )
    except ImportError:
        raise InputError(
            "PostgreSQL needs its driver. Install CityGuard with the extra `postgres`."
        ) from None


def store_url(text: str) -> URL:
    """The error does not repeat the text, which may hold a password."""
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return url.set(database=os.path.abspath(url.database))
    raise InputError("Write the database as postgresql://USER@HOST/DATABASE or sqlite:///PATH.")
