"""Keep the journal in an object store, whose objects cannot be appended to.

Each line is an object, named by its offset. Now and then the whole journal is stored as one
`start`, and a while later what that covers is deleted. A process that must read the journal keeps
a copy of it as an ordinary file. The others only ask whether one line exists.
"""

import math
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cityguard_ray.gallery.store.journals.journal import Extent, Journal, Line
from cityguard_ray.runtime import leftovers
from cityguard_ray.runtime.objects import Listed, Objects, in_parallel

_MOST_LINES = 1000  # Behind the newest start.
# A line that was written after a listing cannot be deleted before that listing is out of date.
_LISTING_SECONDS, _DELETE_AFTER_NS = 60.0, 600 * 10**9


def line_name(offset: int) -> str:
    return f"line-{offset:020d}"


def start_name(end: int) -> str:
    """Name a start. It sorts after the lines, so no listing misses both a line and its start."""
    return f"start-{end:020d}-{time.time_ns():020d}"


def _end_of(start: str) -> int:
    return int(start.split("-")[1])


class ObjectJournal(Journal):
    """It has the file's lines and offsets, so either can be restored as the other."""

    def __init__(self, objects: Objects, sign: Callable[..., str]) -> None:
        claim = leftovers.claim_temporary()
        weakref.finalize(self, claim.remove)
        super().__init__(claim.folder / "journal", sign)
        self.name, self._objects, self._copying = str(objects), objects, threading.Lock()
        self._copied = "", 0  # The start and the end of the local copy.
        self._known = 0, -math.inf  # An offset that was the journal's end, and when.

    @property
    def read_only(self) -> bool:
        return False

    @property
    def replaceable(self) -> bool:
        return True

    def size(self, expected: Extent | None = None) -> int:
        (end, when), now = self._known, time.monotonic()
        if expected and end <= expected.end and now - when < _LISTING_SECONDS:
            if further := self._objects.size(line_name(expected.end)):
                return expected.end + further
            if end == expected.end or self._objects.size(line_name(expected.last_start)):
                self._known = expected.end, now
                return expected.end
        return self._current(self._objects.listed(), now)[2]

    def write(self, line: Line) -> None:
        if line.text:
            self._objects.write(line_name(line.end - len(line.text)), line.text)

    def truncate(self, end: int) -> None:
        """Do nothing, since an object is never torn."""

    def check(self) -> None:
        self._objects.write("check", b"")

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        with leftovers.temporary_folder() as folder:
            yield (file := folder / "journal")
            self._objects.upload(start_name(Journal(file, self._sign).size()), file)

    def set_aside(self) -> None:
        kept, names = (
            self._objects.parent / f"journal.damaged-{time.time():.0f}",
            self._objects.listed(),
        )
        in_parallel(lambda name: kept.write(name, self._objects.read(name)), names)
        self._objects.delete(*names)

    def fold(self) -> None:
        listed = self._objects.listed()
        if len(self._current(listed, time.monotonic())[1]) > _MOST_LINES:
            with self.replacing() as file, self._open() as source, file.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        settled = max(each.written_ns for each in listed.values()) - _DELETE_AFTER_NS
        starts = sorted(name for name in listed if name.startswith("start-"))
        if old := [name for name in starts if listed[name].written_ns < settled]:
            lines = (name for name in listed if "line-" < name < line_name(_end_of(old[-1])))
            self._objects.delete(*lines, *starts[: starts.index(old[-1])])

    def _open(self, mode: str = "rb") -> BinaryIO:
        with self._copying:
            start, lines, end = self._current(self._objects.listed(), time.monotonic())
            (had, copied), self._copied = self._copied, ("", 0)
            if had != start or copied > end:
                self.path.unlink(missing_ok=True)  # A reader keeps the file that it has open.
                self._objects.download(start, self.path)
                copied = _end_of(start)
            new = in_parallel(self._objects.read, (n for n in lines if n >= line_name(copied)))
            with self.path.open("ab") as stream:
                stream.writelines(new)
            self._copied = start, end
            return self.path.open("rb")

    def _current(self, listed: dict[str, Listed], asked: float) -> tuple[str, list[str], int]:
        """Return the newest start, the lines that follow it without a gap, and their end."""
        if not (start := max((name for name in listed if name.startswith("start-")), default="")):
            raise self._missing()
        lines, end = [], _end_of(start)
        while (name := line_name(end)) in listed and listed[name].size:
            lines.append(name)
            end += listed[name].size
        self._known = end, asked
        return start, lines, end
