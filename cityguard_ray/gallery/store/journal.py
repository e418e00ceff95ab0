"""A second record, outside the database, of what may never be undone.

Every transaction that charges, adds, erases or revokes gives one signed line, which holds no
vector and no track name. The store knows how long the file should be, so a longer file shows that
the store was rolled back, and holds what it forgot.

A line commits with its transaction, and is then written at its own offset before the caller goes
on. Writing it twice does no harm, so the next writer makes up for one that died in between.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, select

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.store import schema

_SIGNATURE = 64


@dataclass
class Changes:
    sequence: int = 0
    spent: dict[str, tuple[float, float]] = field(default_factory=dict)  # Totals, not increments.
    erased: list[int] = field(default_factory=list)
    revoked: list[str] = field(default_factory=list)
    time: float = 0.0


@dataclass(frozen=True)
class Line:
    end: int
    text: bytes


def changes(db: Connection) -> Changes:
    """Where a write transaction notes what its line must say."""
    return db.info["changes"]


class Journal:
    def __init__(self, path: Path, sign: Callable[..., str]) -> None:
        self.path, self._sign = path, sign

    def size(self) -> int:
        try:
            with self.path.open("rb") as stream:  # Opening refreshes a network file system's cache.
                return stream.seek(0, os.SEEK_END)
        except FileNotFoundError:
            return 0

    def stage(self, db: Connection, start: int) -> Line | None:
        if (noted := changes(db)) == Changes():
            return None
        body = json.dumps(vars(noted) | {"time": time.time()}, separators=(",", ":"))
        text = f"{self._sign('journal', start, body)}{body}\n".encode()
        db.execute(schema.journal.update().values(length=start + len(text), last_line=text))
        return Line(start + len(text), text)

    def write(self, line: Line) -> None:
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:
            stream.seek(line.end - len(line.text))
            stream.write(line.text)
            stream.flush()
            os.fsync(stream.fileno())

    def read(self, start: int) -> Iterator[tuple[Changes, int]]:
        """Each line from `start` on, and its end. A torn last line was never acknowledged."""
        with self.path.open("rb") as stream:
            stream.seek(start)
            for text in stream:
                if not text.endswith(b"\n"):
                    return
                line = text[:-1].decode(errors="replace")
                if line[:_SIGNATURE] != self._sign("journal", start, line[_SIGNATURE:]):
                    raise InputError(
                        f"{self.path} is damaged at byte {start}, or is another gallery's. Put "
                        "back a whole copy, or use `gallery restore --without-journal`."
                    )
                start += len(text)
                yield Changes(**json.loads(line[_SIGNATURE:])), start


def expected_length(db: Connection) -> int:
    return db.execute(select(schema.journal.c.length)).scalar_one()


def last_line(db: Connection) -> Line:
    return Line(*db.execute(select(schema.journal.c.length, schema.journal.c.last_line)).one())
