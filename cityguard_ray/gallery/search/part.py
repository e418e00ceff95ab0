"""A part holds the records of one or a few days, with their index."""

from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

from cityguard_ray.gallery.periods import within
from cityguard_ray.gallery.search.index import Index, Kind, selecting
from cityguard_ray.gallery.search.snapshots import Arrays
from cityguard_ray.gallery.store.tables.vectors import VECTOR_TYPE
from cityguard_ray.scoring.cohort import sample

COLUMNS = {
    "record": np.int64,
    "camera": np.int32,
    "time": np.float64,
    "age": np.float64,
    "live": np.bool_,
}
_SCAN_UP_TO = 10_000  # So few rows are searched exactly faster than through a filtered index.
_NARROW = 0.05
_WIDE = 0.25  # If more pass a filter, it is cheaper to drop the others after the search.


class Part:
    """Rows are only appended, by their records' numbers. An erased one is zeroed and marked."""

    def __init__(self, dim: int, first_day: float = -np.inf) -> None:
        self.first_day, self.erased = first_day, 0
        self.index: Index | None = None
        self.ages = self.times = np.inf, -np.inf  # The least and the greatest.
        self._untimed = False
        self._exact: Any = faiss.IndexScalarQuantizer(
            dim, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        )
        self._room: Arrays = {name: np.empty(0, kind) for name, kind in COLUMNS.items()}
        self._sampled, self._sampled_to = np.empty(0, np.int64), 0
        self._timed: np.ndarray | None = None

    def __len__(self) -> int:
        return self._exact.ntotal - self.erased

    @property
    def kind(self) -> Kind:
        return self.index.kind if self.index else "exact"

    def column(self, name: str) -> np.ndarray:
        """Return a view, which holds only until the next change."""
        if name != "vectors":
            return self._room[name][: self._exact.ntotal]
        if not (codes := self._exact.codes).size():
            return np.empty((0, self._exact.d), VECTOR_TYPE)
        packed = faiss.rev_swig_ptr(codes.data(), codes.size())
        return packed.view(VECTOR_TYPE).reshape(-1, self._exact.d)

    def rows(self, chosen: np.ndarray) -> Arrays:
        """Return a copy of these rows, as `append` takes it."""
        return {name: self.column(name)[chosen] for name in (*COLUMNS, "vectors")}

    def append(self, rows: Arrays) -> None:
        if not len(vectors := rows["vectors"]):
            return
        start, stop = self._exact.ntotal, self._exact.ntotal + len(vectors)
        for name, room in self._room.items():
            if stop > len(room):
                self._room[name] = np.resize(room, stop + stop // 8)
            self._room[name][start:stop] = rows[name]
        self.erased += int((~rows["live"]).sum())
        self.ages = _widened(self.ages, rows["age"][rows["live"]])
        self.times = _widened(self.times, rows["time"])
        self._untimed |= bool(np.isnan(rows["time"]).any())
        self._timed = None
        self._exact.add_sa_codes(np.ascontiguousarray(vectors, VECTOR_TYPE).view(np.uint8))
        if self.index:
            self.index.add(vectors)

    def erase(self, numbers: np.ndarray, below: int = 0) -> None:
        """Erase these records, and every one whose number is `below` the given one."""
        held, live = self.column("record"), self.column("live")
        if not len(self):
            return
        rows = np.searchsorted(held, numbers).clip(max=len(held) - 1)
        early = np.flatnonzero(live[: np.searchsorted(held, below)])
        if len(rows := np.union1d(rows[(held[rows] == numbers) & live[rows]], early)):
            self.column("vectors")[rows], live[rows] = 0, False
            self.erased, self._timed = self.erased + len(rows), None
            self.ages = _widened((np.inf, -np.inf), self.column("age")[live])

    def build_index(self, kind: Kind) -> None:
        self.index = None if kind == "exact" else Index.build(kind, self.column("vectors"))

    def selection(
        self, since: float | None, until: float | None, cameras: np.ndarray | None, cutoff: float
    ) -> "Selection | None":
        """Return the rows that pass a filter, or None if none does. `cameras` is by their codes."""
        first, last = self.times
        if (since is not None and last < since) or (until is not None and first >= until):
            return None
        masks = [self.column("live")] if self.erased else []
        if self.ages[0] < cutoff:
            masks.append(self.column("age") >= cutoff)
        if not within([first, last, np.nan if self._untimed else last], since, until).all():
            masks.append(within(self.column("time"), since, until))
        if cameras is not None:
            masks.append(cameras.take(self.column("camera")))
        allowed = np.logical_and.reduce(masks) if masks else None
        count = len(self) if allowed is None else int(np.count_nonzero(allowed))
        return Selection(self, allowed, count) if count else None

    def nearest(
        self, queries: np.ndarray, k: int, allowed: np.ndarray | None, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and rows of each query's best k, of which there must be so many."""
        share = count / self._exact.ntotal
        if self.index and (share >= _WIDE or (share > _NARROW and count > _SCAN_UP_TO)):
            wanted, inside = 4 * k + 60, None if share >= _WIDE else allowed
            rows = self.index.candidates(queries, round(wanted / share), wanted, inside)
            scores = np.einsum("qkd,qd->qk", self._decoded(rows), queries)
            scores[(rows < 0) if allowed is None else (rows < 0) | ~allowed[rows]] = -np.inf
            best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
            scores, rows = (np.take_along_axis(each, best, axis=1) for each in (scores, rows))
            if scores.shape[1] == k and np.isfinite(scores[:, -1]).all():
                return scores, rows
        only = None if allowed is None else faiss.SearchParameters(sel=selecting(allowed))  # type: ignore[call-arg]
        return self._exact.search(queries, k, params=only)

    def timed(self, allowed: np.ndarray | None, cameras: int) -> np.ndarray:
        """Count each camera's rows that have a time."""
        if (counts := self._timed) is None or allowed is not None:
            rows = ~np.isnan(self.column("time")) & (True if allowed is None else allowed)
            counts = np.bincount(self.column("camera")[rows])
            self._timed = counts if allowed is None else self._timed
        return np.pad(counts, (0, cameras - len(counts)))

    def sample(self, size: int, cutoff: float) -> np.ndarray:
        """Return its rows for the cohort. While those stay, only new rows compete."""
        visible, rows = self.column("live"), self._sampled
        if hides := self.ages[0] < cutoff:
            visible = visible & (self.column("age") >= cutoff)
        start = self._sampled_to if len(rows) == size and visible[rows].all() else 0
        rows = np.r_[rows[rows < start], start + np.flatnonzero(visible[start:])]
        rows = rows[sample(self.column("record")[rows], size)]
        if not hides:  # Hidden rows come back if the clock is corrected.
            self._sampled, self._sampled_to = rows, len(visible)
        return rows

    def dump(self) -> Arrays:
        arrays = {name: self.column(name).copy() for name in (*COLUMNS, "vectors")}
        if self.index and self.kind != "gpu":
            arrays["index"] = faiss.serialize_index(self.index.inner)
        return arrays

    @classmethod
    def restored(cls, first_day: float, kind: Kind, arrays: Arrays) -> Self:
        part = cls(arrays["vectors"].shape[1], first_day)
        part.append(arrays)
        if "index" in arrays:
            part.index = Index(kind, faiss.deserialize_index(arrays["index"]))
        return part

    def _decoded(self, rows: np.ndarray) -> np.ndarray:
        """Return float32 vectors. FAISS converts them several times as fast as NumPy."""
        codes = self.column("vectors")[rows.ravel()].view(np.uint8)
        return self._exact.sa_decode(codes).reshape(*rows.shape, -1)


@dataclass(frozen=True)
class Selection:
    part: Part
    allowed: np.ndarray | None  # None for every row.
    count: int


def _widened(span: tuple[float, float], values: np.ndarray) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=span[0]), np.fmax.reduce(values, initial=span[1])
