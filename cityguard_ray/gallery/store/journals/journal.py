"""Keep a second record, outside the database, of what may never be undone.

Every transaction that charges, adds, erases, revokes or changes a setting gives one signed line,
which holds no vector and no track name. The store knows how long the journal should be, so a longer
one shows that the store was rolled back, and holds what it forgot.

A line commits with its transaction, and is then written at its own offset before the caller goes
on. Writing it twice does no harm, so the next writer makes up for one that died in between.

The file may begin with a summary, which stands for all lines up to some offset. Offsets go on as
if those lines were still there, so summarising changes nothing in the store or in any backup.
"""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sqlalchemy import Connection, select

from cityguard_ray.files import atomic
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.secrets.vault import DamageError, Header

_SIGNATURE = 64
_SUMMARY = b"summary "
_TITLE = len(_SUMMARY) + 2 * 21 + _SIGNATURE + 1
REMEDY = "Put back a whole copy, or start a new one with `cityguard gallery repair`."
SHARE_IT = (
    "All nodes must use one journal: mount one shared folder on each, or move the gallery to a URI "
    "with `gallery backup` and `gallery restore`."
)


@dataclass
class Changes:
    sequence: int = 0
    # An account's totals, not increments, and its hour if it has one.
    spent: dict[str, tuple] = field(default_factory=dict)
    erased: list[int] = field(default_factory=list)
    revoked: list[str] = field(default_factory=list)
    header: str = ""
    accounts_from: int = 0  # These two are as in the table `retention`.
    records_from: int = 0
    time: float = 0.0
    writer: str = ""  # The host and the folder, where a copy of the folder could use the store too.


class Extent(NamedTuple):
    """An extent says where the store expects the journal's last line to start and to end."""

    last_start: int
    end: int


@dataclass(frozen=True)
class Line:
    end: int
    text: bytes

    @property
    def extent(self) -> Extent:
        return Extent(self.end - len(self.text), self.end)


class CopiedFolderError(DamageError):
    """Another copy of the gallery's folder has lines that this one's journal lacks."""


class Layout(NamedTuple):
    covered: int  # The offset up to which the summary stands for the lines.
    summary: int  # Its bytes.
    lines: int  # The bytes that follow it.

    @property
    def end(self) -> int:
        return self.covered + self.lines

    def place(self, offset: int) -> int:
        """Return where in the file a line of this offset starts."""
        return offset - self.covered + self.summary


def changes(db: Connection) -> Changes:
    """Return where a write transaction notes what its line must say."""
    return db.info["changes"]


class Journal:
    def __init__(self, path: Path, sign: Callable[..., str]) -> None:
        self.path, self.name, self._sign = path, str(path), sign
        self.writer = ""  # As in `Changes`.

    @property
    def read_only(self) -> bool:
        return self.path.exists() and not os.access(self.path, os.W_OK)

    @property
    def replaceable(self) -> bool:
        return os.access(self.path.resolve().parent, os.W_OK)

    def layout(self) -> Layout:
        with self._open() as stream:  # Opening refreshes a network file system's cache.
            return self._layout(stream)

    def size(self, expected: Extent | None = None) -> int:
        """Return the journal's end. With `expected`, any offset past that may stand for it."""
        return self.layout().end

    def require(self, last: Line) -> None:
        """Refuse a journal that lacks more than the store's `last` line, which is written again."""
        if self.size(last.extent) >= last.extent.last_start:
            return
        writer = json.loads(last.text[_SIGNATURE:] or "{}").get("writer")
        if writer and self.writer and writer != self.writer:
            raise CopiedFolderError(
                f"{self.writer} lacks journal lines that {writer} wrote, so the folder was copied "
                f"and is not shared. {SHARE_IT} If no other copy is left, run `cityguard gallery "
                "repair --only-copy`."
            )
        raise DamageError(f"The journal {self.name} was cut short. {REMEDY}")

    def check(self) -> None:
        """Raise an `OSError` unless a line could be written now."""
        self.path.open("r+b").close()
        if not shutil.disk_usage(self.path).free:
            raise OSError("the journal's disk is full")

    def stage(self, db: Connection, start: int) -> Line | None:
        if (noted := changes(db)) == Changes():
            return None
        text = self._signed(replace(noted, writer=self.writer), "journal", start)
        known = {"revision": Header.parsed(noted.header).revision} if noted.header else {}
        db.execute(
            schema.journal.update().values(length=start + len(text), last_line=text, **known)
        )
        return Line(start + len(text), text)

    def write(self, line: Line) -> None:
        with self._open("r+b") as stream:
            if line.end > (layout := self._layout(stream)).covered:
                stream.seek(layout.place(line.end - len(line.text)))
                stream.write(line.text)
                _sync(stream)

    def continues(self, line: Line) -> bool:
        """Tell whether this line is in its place, or in the summary."""
        with self._open() as stream:
            if line.end <= (layout := self._layout(stream)).covered:
                return True
            stream.seek(max(0, layout.place(line.end - len(line.text))))
            return stream.read(len(line.text)) == line.text and layout.end >= line.end

    def truncate(self, end: int) -> None:
        with self._open("r+b") as stream:
            stream.truncate(self._layout(stream).place(end))

    def read(self, start: int) -> Iterator[tuple[Changes, int]]:
        """Yield each line from `start` on, and its end. A torn last line was never acknowledged."""
        with self._open() as stream:
            layout = self._layout(stream)
            if layout.summary and (not start or start < layout.covered):
                stream.seek(0)
                if stream.read(_TITLE) != self._title(layout.covered, layout.summary):
                    raise self._damaged(0)
                while (at := stream.tell()) < layout.summary:
                    signed_as = "summary", layout.covered, at
                    yield self._opened(stream.readline(), at, *signed_as), layout.covered
                start = layout.covered
            stream.seek(layout.place(start))
            for text in stream:
                if not text.endswith(b"\n"):
                    return
                yield self._opened(text, layout.place(start), "journal", start), start + len(text)
                start += len(text)

    def write_summary(self, file: Path, covered: int, known: Iterable[Changes]) -> None:
        """Begin a journal in `file`, in which `known` stands for the lines up to `covered`."""
        with file.open("wb") as stream:
            stream.seek(_TITLE)
            for noted in known:
                stream.write(self._signed(noted, "summary", covered, stream.tell()))
                _sync(stream)  # One long wait at the end would outlast an idle transaction's limit.
            title = self._title(covered, stream.tell())
            stream.seek(0)
            stream.write(title)

    def copy_lines(self, start: int, file: Path) -> None:
        """Append the lines from `start` on to `file`."""
        with self._open() as stream, file.open("ab") as target:
            stream.seek(self._layout(stream).place(start))
            shutil.copyfileobj(stream, target)

    def replacing(self) -> AbstractContextManager[Path]:
        """Return a context that gives a file, which replaces the journal on success."""
        file = self.path.resolve()
        return atomic(file, like=file if file.exists() else self.path.parent)

    def set_aside(self) -> None:
        """Keep a copy of a damaged journal beside it."""
        if (file := self.path.resolve()).exists():
            name = f"{file.name}.damaged-{time.time():.0f}"
            with atomic(file.with_name(name), like=file) as kept:
                shutil.copyfile(file, kept)

    def fold(self) -> None:
        """Join what is stored in many pieces. A file is one piece already."""

    def copy_to(self, file: Path) -> None:
        with self._open() as stream, file.open("wb") as target:
            shutil.copyfileobj(stream, target)

    def _missing(self) -> DamageError:
        return DamageError(f"The journal {self.name} is missing. {REMEDY}")

    def _open(self, mode: str = "rb") -> BinaryIO:
        try:
            return self.path.open(mode)  # type: ignore[return-value]
        except FileNotFoundError:
            raise self._missing() from None

    def _layout(self, stream: BinaryIO) -> Layout:
        title, size = stream.read(_TITLE), stream.seek(0, os.SEEK_END)
        try:
            covered, summary = (
                map(int, title.split()[1:3]) if title.startswith(_SUMMARY) else (0, 0)
            )
        except ValueError:
            raise self._damaged(0) from None
        if size < summary:
            raise DamageError(f"The journal {self.name} was cut short. {REMEDY}")
        return Layout(covered, summary, size - summary)

    def _title(self, covered: int, size: int) -> bytes:
        signature = self._sign("title", covered, size)
        return _SUMMARY + f"{covered:020d} {size:020d} {signature}\n".encode()

    def _signed(self, noted: Changes, *place: object) -> bytes:
        said = {name: value for name, value in vars(noted).items() if value}
        body = json.dumps(said | {"time": time.time()}, separators=(",", ":"))
        return f"{self._sign(*place, body)}{body}\n".encode()

    def _opened(self, text: bytes, at: int, *place: object) -> Changes:
        line = text[:-1].decode(errors="replace")
        if line[:_SIGNATURE] != self._sign(*place, line[_SIGNATURE:]):
            raise self._damaged(at)
        return Changes(**json.loads(line[_SIGNATURE:]))

    def _damaged(self, at: int) -> DamageError:
        return DamageError(
            f"The journal {self.name} is damaged at byte {at}, or is another gallery's. {REMEDY}"
        )


def merged(lines: Iterable[tuple[Changes, int]], size: int = 5000) -> Iterator[tuple[Changes, int]]:
    """Join lines until they name `size` accounts and records, and give where each batch ends.

    Single values carry on from batch to batch, so the last batch has the latest of each.
    """
    total, end = Changes(), None
    for line, line_end in lines:
        if end is not None and len(total.spent) + len(total.erased) >= size:
            yield total, end
            total = replace(total, spent={}, erased=[], revoked=[])
        total.spent |= line.spent
        total.erased += line.erased
        total.revoked += line.revoked
        total.header, total.time, end = line.header or total.header, line.time, line_end
        for name in ("sequence", "accounts_from", "records_from"):
            setattr(total, name, max(getattr(total, name), getattr(line, name)))
    if end is not None:
        yield total, end


def expected_length(db: Connection) -> int:
    return db.execute(select(schema.journal.c.length)).scalar_one()


def last_line(db: Connection) -> Line:
    return Line(*db.execute(select(schema.journal.c.length, schema.journal.c.last_line)).one())


def _sync(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())
