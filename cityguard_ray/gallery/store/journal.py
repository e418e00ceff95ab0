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

from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.vault import DamageError

_SIGNATURE = 64
REMEDY = "Put back a whole copy, or start a new one with `cityguard gallery repair`."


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
            raise DamageError(f"The journal {self.path} is missing. {REMEDY}") from None

    def require(self, length: int) -> None:
        """Refuse a file that lacks more than the store can write again."""
        if self.size() < length:
            raise DamageError(f"The journal {self.path} was cut short. {REMEDY}")

    def signed(self, noted: Changes, start: int) -> bytes:
        body = json.dumps(vars(noted) | {"time": time.time()}, separators=(",", ":"))
        return f"{self._sign('journal', start, body)}{body}\n".encode()

    def stage(self, db: Connection, start: int) -> Line | None:
        if (noted := changes(db)) == Changes():
            return None
        text = self.signed(noted, start)
        db.execute(schema.journal.update().values(length=start + len(text), last_line=text))
        return Line(start + len(text), text)

    def write(self, line: Line) -> None:
        with self.path.open("r+b") as stream:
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
                    raise DamageError(
                        f"The journal {self.path} is damaged at byte {start}, or is another "
                        f"gallery's. {REMEDY}"
                    )
                start += len(text)
                yield Changes(**json.loads(line[_SIGNATURE:])), start

    def since(self, start: int) -> tuple[Changes, int]:
        """The lines from `start` on as one, and where they end."""
        total, end = Changes(), start
        for line, end in self.read(start):  # noqa: B007 (the last end is wanted)
            total.spent |= line.spent
            total.erased += line.erased
            total.revoked += line.revoked
            total.sequence, total.time = max(total.sequence, line.sequence), line.time
        return total, end


def expected_length(db: Connection) -> int:
    return db.execute(select(schema.journal.c.length)).scalar_one()


def last_line(db: Connection) -> Line:
    return Line(*db.execute(select(schema.journal.c.length, schema.journal.c.last_line)).one())
