"""Every layout is read into a manifest, which is one Arrow table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.imaging.images import SUFFIXES, Box
from cityguard_ray.data.parsing.tables import Row
from cityguard_ray.data.protocol import Protocol
from cityguard_ray.data.video.frames import MAX_FRAMES, is_video_file
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.runtime.storage import Location

JUNK = "-1"  # The identity of a crop that shows nobody.
PASSAGE_SECONDS = 3600
SPLITS = ("train", "query", "gallery")
TEXT_COLUMNS = ("path", "identity", "camera", "split", "track")
BOX_COLUMNS = ("x", "y", "w", "h")
NUMBER_COLUMNS = ("time", *BOX_COLUMNS)
_NO_BREAK_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{FIGURE SPACE}"

Record = dict[str, Any]


@dataclass(frozen=True)
class Skipped:
    """A file was left out for this reason."""

    path: str
    reason: str


@dataclass(frozen=True)
class Manifest:
    """A manifest has a row for each crop. `path` is relative to `root`, and the rest may be null.

    `frame` is a column of text like any other, since with images it may name a group. `frames`
    reads it for the rows of a recording.
    """

    table: pa.Table
    root: Path
    layout: str
    skipped: tuple[Skipped, ...] = ()
    camera_map: CameraMap | None = None
    protocol: Protocol = field(default_factory=Protocol)
    seeded_split: bool = False  # The data had no split of its own.
    location: Location | None = None  # What it was read from, for other nodes to fetch.

    @classmethod
    def from_records(
        cls, records: Sequence[Record], root: Path, layout: str, **details: Any
    ) -> Self:
        names = dict.fromkeys(
            [*TEXT_COLUMNS, *NUMBER_COLUMNS, *(name for record in records for name in record)]
        )
        columns = {
            name: pa.array(
                [record.get(name) for record in records],
                pa.float64() if name in NUMBER_COLUMNS else pa.string(),
            )
            for name in names
        }
        for name in ("identity", "camera"):  # A folder's name may have been pasted from a page.
            columns[name] = pc.utf8_trim(columns[name], _NO_BREAK_SPACES)
        return cls(pa.table(columns), root, layout, **details)

    def __len__(self) -> int:
        return self.table.num_rows

    def text(self, column: str) -> np.ndarray:
        """Return a column as an object array of strings, with "" for null."""
        if column not in self.table.column_names or column in NUMBER_COLUMNS:
            known = [name for name in self.table.column_names if name not in NUMBER_COLUMNS]
            raise InputError(f"The data has no column {column!r}. It has {some_of(known, 20)}.")
        return self.table[column].fill_null("").to_numpy()

    def distinct(self, column: str) -> list[str]:
        return sorted(set(self.text(column)) - {""})

    def codes(self, column: str) -> np.ndarray:
        """Return each row's position in `distinct(column)`, or -1 for null."""
        position = {name: code for code, name in enumerate(self.distinct(column))}
        return np.array([position.get(name, -1) for name in self.text(column)], np.int64)

    @cached_property
    def times(self) -> np.ndarray:
        """Return epoch seconds, with NaN for null."""
        return self.table["time"].to_numpy()

    @cached_property
    def frames(self) -> np.ndarray:
        """Return each row's frame in its recording, counted from 1, or 0 for an image."""
        if "frame" not in self.table.column_names:
            return np.zeros(len(self), np.int64)
        recordings = {name for name in self.distinct("path") if _is_recording(self.root / name)}
        cells = zip(self.text("path"), self.text("frame"), strict=True)
        return np.array([_frame_number(n) if p in recordings else 0 for p, n in cells], np.int64)

    def source(self, row: int) -> tuple[Path, Box | None]:
        """Return the file of a row, and the box within it."""
        x, y, w, h = (self.table[name][row].as_py() for name in BOX_COLUMNS)
        return self.root / self.table["path"][row].as_py(), None if x is None else (x, y, w, h)

    def take(self, rows: np.ndarray | Sequence[int]) -> Self:
        """Select rows by position or by a Boolean mask."""
        return replace(self, table=self.table.take(np.arange(len(self))[rows]))

    def split(self, *names: str) -> Self:
        return self.take(np.isin(self.text("split"), names))

    def with_text(self, column: str, values: Iterable[str | None]) -> Self:
        """Replace a column, or add it."""
        cells = pa.array([value or None for value in values], pa.string())
        if column not in self.table.column_names:
            return replace(self, table=self.table.append_column(column, cells))
        position = self.table.column_names.index(column)
        return replace(self, table=self.table.set_column(position, column, cells))

    def without(self, reasons: Mapping[int, str]) -> Self:
        """Drop rows, and record why."""
        paths = self.text("path")
        dropped = tuple(Skipped(paths[row], reason) for row, reason in reasons.items())
        kept = self.take(~np.isin(np.arange(len(self)), list(reasons)))
        return replace(kept, skipped=self.skipped + dropped)

    def tracks(self) -> list[np.ndarray]:
        """Return the rows of each track in time order. A row without a track stands alone.

        Trackers number their tracks per camera, and reuse the numbers. So a track is a name within
        one camera, until it has not been seen for `PASSAGE_SECONDS`.
        """
        groups: dict[object, list[int]] = {}
        cameras = self.text("camera")
        for row, name in enumerate(self.text("track")):
            groups.setdefault((cameras[row], name) if name else row, []).append(row)
        tracks = []
        for rows in groups.values():
            ordered = np.array(rows)[np.argsort(self.times[rows], kind="stable")]
            returns = np.flatnonzero(np.diff(self.times[ordered]) > PASSAGE_SECONDS) + 1
            tracks += np.split(ordered, returns) if len(returns) else [ordered]
        return tracks

    def track_codes(self) -> np.ndarray:
        codes = np.empty(len(self), np.int64)
        for code, rows in enumerate(self.tracks()):
            codes[rows] = code
        return codes


def _is_recording(path: Path) -> bool:
    return is_video_file(path) or (path.suffix.lower() not in SUFFIXES and path.is_dir())


def _frame_number(text: str) -> int:
    """Return 0 for what is no number. pandas writes whole numbers with gaps as 7.0."""
    found = re.fullmatch(r"0*([0-9]{1,9})([.,]0{1,2})?", text)
    return int(found[1]) if found and int(found[1]) <= MAX_FRAMES else 0


def parse_record(row: Row, *, pixels: bool = True) -> Record:
    """Check one row of a manifest, or of an embeddings file, whose `pixels` are never read."""
    record: Record = {**row.cells, "time": row.time("time")}
    record |= {name: row.real(name) for name in BOX_COLUMNS}
    if path := row.text("path"):
        record["path"] = path.replace("\\", "/")
        frame = row.text("frame")
        if pixels and frame and is_video_file(path) and not _frame_number(frame):
            row.fail("frame", f"{frame!r} is not a frame. Count from 1, up to {MAX_FRAMES:,}.")
    if split := row.text("split"):
        record["split"] = split.lower()
        if record["split"] not in SPLITS:
            row.fail("split", f"{split!r} is not a split. Use train, query or gallery.")
    missing = [name for name in BOX_COLUMNS if record[name] is None]
    if 0 < len(missing) < len(BOX_COLUMNS):
        row.fail(missing[0], "a box needs all of x, y, w and h. Fill it in, or clear the others.")
    return record
