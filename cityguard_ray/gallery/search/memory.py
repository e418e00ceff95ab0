"""What a shard keeps in memory: the stored vectors, their cameras and times, and an index."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import faiss
import numpy as np

from cityguard_ray.gallery.search.index import Index, Kind, selecting
from cityguard_ray.gallery.search.snapshots import Arrays, Facts
from cityguard_ray.gallery.store.vectors import VECTOR_TYPE
from cityguard_ray.scoring.weights import Tally, TransitWeights

_COLUMNS = {"record": np.int64, "camera": np.int32, "time": np.float64, "live": np.bool_}
_SCAN_UP_TO = 10_000  # So few rows are searched exactly faster than through a filtered index.
_NARROW = 0.05
_COHORT = 512


@dataclass(frozen=True)
class Filter:
    """`since` is included and `until` is not. A record without a time passes no time filter."""

    cameras: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None


@dataclass(frozen=True)
class Hits:
    records: np.ndarray
    scores: np.ndarray
    searched: Tally = field(default_factory=Tally)
    cohort: np.ndarray = field(default_factory=lambda: np.empty(0))  # See `ShardMemory.cohort`.

    def best(self, k: int) -> Self:
        order = np.lexsort((self.records, -self.scores))[:k]
        return replace(self, records=self.records[order], scores=self.scores[order])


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
    ) -> None:
        known = self._camera_codes
        codes = [known.setdefault(camera, len(known)) for camera in cameras]
        self._extend(vectors, record=numbers, camera=codes, time=np.array(times, float), live=True)

    def erase(self, numbers: Sequence[int]) -> None:
        if len(numbers) and len(self):
            held = self._column("record")
            rows = np.searchsorted(held, numbers).clip(max=len(held) - 1)
            rows = np.unique(rows[(held[rows] == numbers) & self._column("live")[rows]])
            self._vectors()[rows], self._column("live")[rows] = 0, False
            self.erased += len(rows)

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
        self, query: np.ndarray, k: int, where: Filter, weights: TransitWeights | None = None
    ) -> Hits:
        live = self._column("live")
        allowed = self._passing(where) if where != Filter() else live if self.erased else None
        passing = len(self) if allowed is None else int(np.count_nonzero(allowed))
        searched = self._tally(weights, allowed) if weights else Tally(passing)
        if (
            self.index
            and passing > _NARROW * len(live)
            and (where == Filter() or passing > _SCAN_UP_TO)
        ):
            # A few erased rows cost less to drop afterwards than to skip during the search.
            few = where == Filter() and self.erased <= _NARROW * len(live)
            rows = self.index.candidates(query, k, None if few else allowed)
            rows = rows if allowed is None else rows[allowed[rows]]
            if len(rows) >= min(k, passing):
                scores = self._vectors()[rows].astype(np.float32) @ query
                return Hits(self._column("record")[rows], scores, searched).best(k)
        only = None if allowed is None else faiss.SearchParameters(sel=selecting(allowed))  # type: ignore[call-arg]
        (scores,), (rows,) = self._exact.search(query[None], k, params=only)
        return Hits(self._column("record")[rows[rows >= 0]], scores[rows >= 0], searched)

    def cohort(self, query: np.ndarray) -> np.ndarray:
        """The query's scores against records from all over the shard, who are mostly strangers."""
        live = self._column("live")
        rows = np.arange(0, len(live), max(1, len(live) // _COHORT))
        return self._vectors()[rows[live[rows]]].astype(np.float32) @ query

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

    def _tally(self, weights: TransitWeights, allowed: np.ndarray | None) -> Tally:
        rows = slice(None) if allowed is None else allowed
        codes, times = self._column("camera")[rows], self._column("time")[rows]
        return weights.tally(list(self._camera_codes), codes, times)

    def _passing(self, where: Filter) -> np.ndarray:
        passing = self._column("live").copy()
        if where.cameras:
            wanted = set(where.cameras)
            by_code = np.array([camera in wanted for camera in self._camera_codes], bool)
            passing &= by_code.take(self._column("camera"))
        if where.since is not None:
            passing &= self._column("time") >= where.since
        if where.until is not None:
            passing &= self._column("time") < where.until
        return passing
