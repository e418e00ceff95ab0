"""All that differs between SQLite and PostgreSQL is here."""

import glob
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery.store import failover

BUSY_SECONDS = 60
_SCRUB_SECONDS = 2.0
_SCRUB_LOCK_MILLISECONDS = 50
Lock = Literal["writer", "audit"]  # Whoever needs both takes them in this order.
_LOCKS = {"writer": int.from_bytes(b"cityguar"), "audit": int.from_bytes(b"cg-audit")}
# Parameters hold vectors and names, which must not reach a log through an error.
_ENGINE: dict[str, Any] = {"hide_parameters": True}
# For each process, and kept open. Sixteen replicas stay within PostgreSQL's default of 100.
CONNECTIONS = 5
# A peer that is silent for five seconds is gone. These are the names of libpq's options.
_KEEPALIVES = {"keepalives_idle": 2, "keepalives_interval": 1, "keepalives_count": 3}
_PATIENCE = {"connect_timeout": 3, "tcp_user_timeout": 5000, **_KEEPALIVES}
_IDLE_SECONDS = {
    "writer": 30,
    "audit": 8,
}  # Behind a pooler, nothing else frees a lost host's lock.
_AS_IT_IS = {"no_parameters": True}


class StoreUnavailableError(CityGuardError):
    """The database or the object store cannot be reached now."""


class Sqlite:
    remedy = "Check its file and the free space."

    def __init__(self, url: URL) -> None:
        self.file = file = Path(str(url.database))
        self.read_only = file.exists() and not all(
            os.access(path, os.W_OK) for path in (file, file.parent)
        )
        if self.read_only:
            # A reader cannot make the log's index here. Without a log, nobody is writing.
            mode = {"mode": "ro"} if Path(f"{file}-wal").exists() else {"immutable": "1"}
            url = url.set(database=file.as_uri(), query=mode | {"uri": "true"})
        self.engine = create_engine(url, max_overflow=16, **_ENGINE)
        event.listen(self.engine, "connect", self._prepare)

    def make_private(self) -> None:
        """Shut other users out before anything is written. SQLite gives its logs the same mode."""
        if not self.file.exists():
            self.file.touch(mode=0o600)
        for file in self.file.parent.glob(f"{glob.escape(self.file.name)}*"):
            if file.name.removeprefix(self.file.name) in ("", "-wal", "-shm"):
                with suppress(OSError):  # Only its owner may, and not on every file system.
                    mode = file.stat().st_mode  # A group that may write was given that on purpose.
                    file.chmod(mode & (0o660 if mode & 0o020 else 0o600))

    def begin(self, db: Connection, lock: Lock | None) -> None:
        db.exec_driver_sql("BEGIN IMMEDIATE" if lock else "BEGIN")

    def lock(self, db: Connection, lock: Lock) -> None:
        """SQLite has one lock, which a transaction that writes holds from its start."""

    def committing_at_once(self, db: Connection) -> AbstractContextManager[None]:
        return nullcontext()

    def scrub(self, db: Connection) -> bool:
        """Empty the write-ahead log, whose old pages still hold what was just deleted.

        Emptying takes the write lock, and keeps it while it waits for readers. So it is tried only
        once a checkpoint without that lock has shown that no reader is far behind.
        """
        deadline = time.monotonic() + _SCRUB_SECONDS
        db.exec_driver_sql(f"PRAGMA busy_timeout={_SCRUB_LOCK_MILLISECONDS}")
        try:
            while time.monotonic() < deadline:
                busy, pages, copied = db.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
                emptying = "PRAGMA wal_checkpoint(TRUNCATE)"
                if not busy and copied == pages and not db.exec_driver_sql(emptying).one()[0]:
                    return True
                time.sleep(0.1)
            return False
        finally:
            db.exec_driver_sql(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")

    def compact(self, db: Connection, tables: Iterable[str]) -> None:
        """Write the file anew, without the stale copies in unused parts of its pages."""
        db.exec_driver_sql("VACUUM")

    def _prepare(self, connection: Any, _: object) -> None:
        connection.isolation_level = None  # The driver's own BEGIN would follow the first read.
        writing = ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON")
        for pragma in (
            f"busy_timeout={BUSY_SECONDS * 1000}",
            "temp_store=MEMORY",
            *(() if self.read_only else writing),
        ):
            connection.execute(f"PRAGMA {pragma}")


class Postgres:
    remedy = "Check that the server runs, has free space, and accepts this user."
    read_only = False

    def __init__(self, url: URL) -> None:
        self.engine = postgres_engine(url)
        failover.follow_primary(self.engine)
        event.listen(self.engine, "connect", self._prepare)
        event.listen(self.engine, "do_execute", _with_fewer_trips)
        event.listen(self.engine, "do_executemany", _with_fewer_trips)

    def make_private(self) -> None:
        """Leave it to the server, whose new tables are their owner's alone."""

    def begin(self, db: Connection, lock: Lock | None) -> None:
        if lock is None:
            db.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            return
        statements = [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            _settings_for(lock),
            f"SELECT pg_advisory_xact_lock({_LOCKS[lock]})",
        ]
        if lock == "audit":  # Every search takes this lock, so it travels with the first query.
            db.execution_options(send_first=statements)
        else:
            db.exec_driver_sql(";".join(statements))

    def lock(self, db: Connection, lock: Lock) -> None:
        # The lock outlasts the commit, so sequence numbers become visible in order.
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCKS[lock]})")

    @contextmanager
    def committing_at_once(self, db: Connection) -> Iterator[None]:
        """Send the block's statements, which may return nothing, and the commit in one trip."""
        db.execution_options(hold_in=(statements := list[str]()))
        try:
            yield
        finally:
            db.execution_options(hold_in=None)
        db.exec_driver_sql(";".join([*statements, "COMMIT"]), execution_options=_AS_IT_IS)

    def scrub(self, db: Connection) -> bool:
        """No client can make PostgreSQL overwrite old row versions or its write-ahead log."""
        return True

    def compact(self, db: Connection, tables: Iterable[str]) -> None:
        """Write the tables' files anew, without old row versions, and renew their statistics."""
        db.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")

    @staticmethod
    def _prepare(connection: Any, _: object) -> None:
        if connection.info.parameter_status("server_encoding") != "UTF8":
            connection.close()
            raise InputError("The database is not in UTF-8. Create one with ENCODING 'UTF8'.")
        connection.autocommit = True  # The driver's own BEGIN would take a round trip.
        connection.prepare_threshold = None  # A pooler may give each transaction another session.


@cache
def _settings_for(lock: Lock) -> str:
    """Return a statement whose settings end with the transaction, so no pooler passes them on."""
    values = {f"tcp_{name}": f"'{value}'" for name, value in _KEEPALIVES.items()} | {
        "tcp_user_timeout": f"'{_PATIENCE['tcp_user_timeout']}'",
        "lock_timeout": f"'{BUSY_SECONDS}s'",
        "idle_in_transaction_session_timeout": f"'{_IDLE_SECONDS[lock]}s'",
        # At least `on`, and never less than the operator asked for.
        "synchronous_commit": "CASE current_setting('synchronous_commit') "
        "WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END",
    }
    return "SELECT " + ", ".join(f"set_config('{n}', {value}, true)" for n, value in values.items())


def _with_fewer_trips(cursor: Any, statement: str, parameters: Any, context: Any) -> bool | None:
    """Hold a statement back, or send it with those that wait. The driver quotes the values."""
    from psycopg import ClientCursor

    held, first = map(context.execution_options.get, ("hold_in", "send_first"))
    if held is None and not first:
        return None
    bound = ClientCursor(cursor.connection).mogrify
    rows = parameters if isinstance(parameters, list) else [parameters]
    head, values, row = statement.partition(" VALUES ")
    if values:
        text = head + values + ",".join(bound(row, each) for each in rows)
    else:
        text = ";".join(bound(statement, each) for each in rows)
    if held is not None:
        held.append(text)
    else:
        cursor.execute(";".join([*first, text]), prepare=False)
        first.clear()
        while cursor.nextset():
            pass
    return True


def database_at(url: URL) -> Sqlite | Postgres:
    return Sqlite(url) if url.drivername == "sqlite" else Postgres(url)


def postgres_engine(url: URL) -> Engine:
    try:
        return create_engine(
            url.set(
                query={name: str(value) for name, value in _PATIENCE.items()} | dict(url.query)
            ),
            pool_pre_ping=True,
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=10,
            **_ENGINE,
        )
    except ImportError:
        raise InputError(
            "PostgreSQL needs its driver. Install CityGuard with the extra `postgres`."
        ) from None


def without_password(text: str) -> str:
    """Return a URL as it is if it holds no password, and otherwise without it."""
    url = store_url(text)
    query = {name: value for name, value in url.query.items() if "password" not in name}
    if url.password is None and len(query) == len(url.query):
        return text
    public = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return public.render_as_string()


def store_url(text: str) -> URL:
    """The error does not repeat the text, which may hold a password."""
    try:
        url = make_url(failover.hosts_as_options(text))
    except (exc.ArgumentError, ValueError):
        url = URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return url.set(database=os.path.abspath(url.database))
    raise InputError("Write the database as postgresql://USER@HOST/DATABASE or sqlite:///PATH.")
