"""What a shard keeps in memory: the stored vectors, their cameras and times, and an index."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

from cityguard_ray.gallery.periods import within
from cityguard_ray.gallery.search.index import Index, Kind, selecting
from cityguard_ray.gallery.search.snapshots import Arrays, Facts
from cityguard_ray.gallery.store.vectors import VECTOR_TYPE
from cityguard_ray.scoring.cohort import Cohort, sample
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.weights import Tally, TransitWeights

_COLUMNS = {
    "record": np.int64,
    "camera": np.int32,
    "time": np.float64,
    "age": np.float64,
    "live": np.bool_,
}
_SCAN_UP_TO = 10_000  # So few rows are searched exactly faster than through a filtered index.
_NARROW = 0.05


@dataclass(frozen=True)
class Filter:
    """`since` is included and `until` is not. A record without a time passes no time filter."""

    cameras: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None


class ShardMemory:
    """Rows are only appended. An erased one is zeroed and marked, until `compacted` drops it."""

    def __init__(self, dim: int, sequence: int = 0, cameras: Sequence[str | None] = ()) -> None:
        self.sequence, self.erased = sequence, 0
        self.index: Index | None = None
        self._exact: Any = faiss.IndexScalarQuantizer(
            dim, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        )
        self._camera_codes = {camera: code for code, camera in enumerate(cameras)}
        self._room: Arrays = {name: np.empty(0, kind) for name, kind in _COLUMNS.items()}
        self._oldest = np.inf  # Of the live rows' ages.
        self._sampled, self._sampled_to = np.empty(0, np.int64), 0

    def __len__(self) -> int:
        return self._exact.ntotal - self.erased

    @property
    def kind(self) -> Kind:
        return self.index.kind if self.index else "exact"

    @property
    def last_record(self) -> int:
        return int(self._column("record")[-1]) if self._exact.ntotal else 0

    def append(
        self,
        numbers: Sequence[int],
        cameras: Sequence[str | None],
        times: Sequence[float | None],
        vectors: np.ndarray,
        ages: Sequence[float] | float = np.inf,
    ) -> None:
        """Add rows. `ages` are the times that their retention runs from."""
        known = self._camera_codes
        codes = [known.setdefault(camera, len(known)) for camera in cameras]
        columns = {"record": numbers, "camera": codes, "time": np.array(times, float), "age": ages}
        self._extend(vectors, **columns, live=True)

    def erase(self, numbers: Sequence[int], below: int = 0) -> None:
        """Erase these records, and every one whose number is `below` the given one."""
        held, live = self._column("record"), self._column("live")
        if not len(self):
            return
        rows = np.searchsorted(held, numbers).clip(max=len(held) - 1)
        early = np.flatnonzero(live[: np.searchsorted(held, below)])
        if len(rows := np.union1d(rows[(held[rows] == numbers) & live[rows]], early)):
            self._vectors()[rows], live[rows] = 0, False
            self.erased += len(rows)
            self._oldest = self._column("age").min(where=live, initial=np.inf)

    def compacted(self) -> Self:
        """A copy without the erased rows, and without an index."""
        live = self._column("live")
        copy = type(self)(self._exact.d, self.sequence, list(self._camera_codes))
        rows = live if self.erased else slice(None)
        copy._extend(self._vectors()[rows], **{name: self._column(name)[rows] for name in _COLUMNS})
        return copy

    def build_index(self, kind: Kind) -> None:
        self.index = None if kind == "exact" else Index.build(kind, self._vectors())

    def search(
        self,
        query: np.ndarray,
        k: int,
        where: Filter,
        weights: TransitWeights | None = None,
        cutoff: float = -np.inf,
    ) -> Hits:
        """Find the best k that pass the filter, and whose age runs from `cutoff` or later."""
        live = self._visible(cutoff)
        allowed = self._passing(where, live) if where != Filter() else None if live.all() else live
        passing = len(live) if allowed is None else int(np.count_nonzero(allowed))
        searched = self._tally(weights, allowed) if weights else Tally(passing)
        if (
            self.index
            and passing > _NARROW * len(live)
            and (where == Filter() or passing > _SCAN_UP_TO)
        ):
            # A few erased rows cost less to drop afterwards than to skip during the search.
            few = where == Filter() and len(live) - passing <= _NARROW * len(live)
            rows = self.index.candidates(query, k, None if few else allowed)
            rows = rows if allowed is None else rows[allowed[rows]]
            if len(rows) >= min(k, passing):
                scores = self._vectors()[rows].astype(np.float32) @ query
                return self._hits(rows, scores, searched, k)
        only = None if allowed is None else faiss.SearchParameters(sel=selecting(allowed))  # type: ignore[call-arg]
        (scores,), (rows,) = self._exact.search(query[None], k, params=only)
        return self._hits(rows[rows >= 0], scores[rows >= 0], searched, k)

    def cohort(self, size: int, cutoff: float = -np.inf) -> Cohort:
        """Draw this shard's part of the cohort. While its members stay, only new rows compete."""
        visible, rows = self._visible(cutoff), self._sampled
        start = self._sampled_to if len(rows) == size and visible[rows].all() else 0
        rows = np.r_[rows[rows < start], start + np.flatnonzero(visible[start:])]
        rows = rows[sample(self._column("record")[rows], size)]
        if self._oldest >= cutoff:  # Hidden rows come back if the clock is corrected.
            self._sampled, self._sampled_to = rows, len(visible)
        return Cohort(self._column("record")[rows], self._vectors()[rows])

    def dump(self) -> tuple[Facts, Arrays]:
        """The arrays are views, and hold only until the next change."""
        arrays = {name: self._column(name) for name in _COLUMNS} | {"vectors": self._vectors()}
        if self.index and self.kind != "gpu":
            arrays["index"] = faiss.serialize_index(self.index.inner)
        cameras = list(self._camera_codes)
        return {"sequence": self.sequence, "cameras": cameras, "kind": self.kind}, arrays

    @classmethod
    def restored(cls, facts: Facts, arrays: Arrays) -> Self:
        holdings = cls(arrays["vectors"].shape[1], facts["sequence"], facts["cameras"])
        holdings._extend(arrays["vectors"], **{name: arrays[name] for name in _COLUMNS})
        if "index" in arrays:
            holdings.index = Index(facts["kind"], faiss.deserialize_index(arrays["index"]))
        return holdings

    def _extend(self, vectors: np.ndarray, **columns: Any) -> None:
        start, stop = self._exact.ntotal, self._exact.ntotal + len(vectors)
        for name, room in self._room.items():
            if stop > len(room):
                self._room[name] = np.resize(room, stop + stop // 8)
            self._room[name][start:stop] = columns[name]
        ages, live = (self._room[name][start:stop] for name in ("age", "live"))
        self._oldest = ages.min(where=live, initial=self._oldest)
        self._exact.add_sa_codes(np.ascontiguousarray(vectors, VECTOR_TYPE).view(np.uint8))
        if self.index:
            self.index.add(vectors)

    def _column(self, name: str) -> np.ndarray:
        return self._room[name][: self._exact.ntotal]

    def _vectors(self) -> np.ndarray:
        """A view of FAISS's own memory, which moves when rows are appended."""
        codes = self._exact.codes
        if not codes.size():
            return np.empty((0, self._exact.d), VECTOR_TYPE)
        packed = faiss.rev_swig_ptr(codes.data(), codes.size())
        return packed.view(VECTOR_TYPE).reshape(-1, self._exact.d)

    def _hits(self, rows: np.ndarray, scores: np.ndarray, searched: Tally, k: int) -> Hits:
        best = np.lexsort((rows, -scores))[:k]
        rows, names = rows[best], np.array(list(self._camera_codes), object)
        numbers, codes, times = (self._column(name)[rows] for name in ("record", "camera", "time"))
        return Hits(numbers, scores[best], self._vectors()[rows], names[codes], times, searched)

    def _visible(self, cutoff: float) -> np.ndarray:
        live = self._column("live")
        return live if self._oldest >= cutoff else live & (self._column("age") >= cutoff)

    def _tally(self, weights: TransitWeights, allowed: np.ndarray | None) -> Tally:
        rows = slice(None) if allowed is None else allowed
        codes, times = self._column("camera")[rows], self._column("time")[rows]
        return weights.tally(list(self._camera_codes), codes, times)

    def _passing(self, where: Filter, visible: np.ndarray) -> np.ndarray:
        passing = visible & within(self._column("time"), where.since, where.until)
        if where.cameras:
            wanted = set(where.cameras)
            by_code = np.array([camera in wanted for camera in self._camera_codes], bool)
            passing &= by_code.take(self._column("camera"))
        return passing
