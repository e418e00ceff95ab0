"""A shard: a FAISS index that follows the store, and may be thrown away at any time."""

import threading
from dataclasses import dataclass

import faiss
import numpy as np
from sqlalchemy import Connection, select

from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.schema import erasures, records
from cityguard_ray.gallery.store import sequence
from cityguard_ray.gallery.vectors import unpack, with_vectors

_COLUMNS = np.dtype([("record", np.int64), ("camera", np.int32), ("time", np.float64)])
_FETCH = 20_000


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


class Shard:
    """Holds the records whose sequence number is `number` modulo `count`, and searches exactly."""

    def __init__(self, gallery: Gallery, number: int, count: int) -> None:
        self.gallery, self.number, self.count = gallery, number, count
        self.sequence = 0
        self._index = faiss.IndexFlatIP(gallery.config.dim)
        self._rows = np.empty(0, _COLUMNS)
        self._camera_codes: dict[str | None, int] = {}
        self._lock = threading.RLock()
        self.follow()

    def __len__(self) -> int:
        return self._index.ntotal

    def follow(self) -> None:
        """Apply all that the store has committed since the last call."""
        with self._lock, self.gallery.store.read() as db:
            latest = sequence(db)
            if latest > self.sequence:
                self._remove_erased(db)
                self._append_new(db)
                self.sequence = latest

    def search(self, query: np.ndarray, k: int, where: Filter, at_least: int = 0) -> Hits:
        """The best k that pass the filter, from a state no older than sequence `at_least`."""
        with self._lock:
            if at_least > self.sequence:
                self.follow()
            parameters = None
            if where != Filter():
                bitmap = np.packbits(self._passing(where), bitorder="little")
                selector = faiss.IDSelectorBitmap(bitmap)  # type: ignore[call-arg, arg-type]
                parameters = faiss.SearchParameters(sel=selector)  # type: ignore[call-arg]
            scores, positions = self._index.search(query[None], k, params=parameters)
            found = positions[0] >= 0
            return Hits(self._rows["record"][positions[0][found]], scores[0][found])

    def _passing(self, where: Filter) -> np.ndarray:
        passing = np.ones(len(self._rows), bool)
        if where.cameras:
            codes = [self._camera_codes.get(camera, -1) for camera in where.cameras]
            passing &= np.isin(self._rows["camera"], codes)
        if where.since is not None:
            passing &= self._rows["time"] >= where.since
        if where.until is not None:
            passing &= self._rows["time"] < where.until
        return passing

    def _remove_erased(self, db: Connection) -> None:
        if not len(self):
            return
        erased = db.scalars(select(erasures.c.record).where(erasures.c.sequence > self.sequence))
        gone = np.isin(self._rows["record"], erased.all())
        if gone.any():
            self._rows = self._rows[~gone]
            # Removal closes the gaps by copying, which would leave the last vectors behind.
            stored = faiss.rev_swig_ptr(self._index.get_xb(), len(gone) * self._index.d)
            stored = stored.reshape(len(gone), -1)
            stored[: len(self._rows)], stored[len(self._rows) :] = stored[~gone], 0
            self._index.remove_ids(faiss.IDSelectorRange(len(self._rows), len(gone)))

    def _append_new(self, db: Connection) -> None:
        # Going by the last row held makes a call that failed half-way safe to repeat.
        after = max(self.sequence, int(self._rows["record"][-1]) if len(self) else 0)
        query = (
            with_vectors(records.c.sequence, records.c.camera, records.c.time)
            .where(records.c.sequence > after, records.c.sequence % self.count == self.number)
            .order_by(records.c.sequence)
        )
        codes = self._camera_codes
        for rows in db.execute(query).partitions(_FETCH):
            columns = [(r.sequence, codes.setdefault(r.camera, len(codes)), r.time) for r in rows]
            self._index.add(unpack(rows, self._index.d))
            self._rows = np.concatenate([self._rows, np.array(columns, _COLUMNS)])


def merge(hits: list[Hits], k: int) -> Hits:
    numbers = np.concatenate([part.records for part in hits])
    scores = np.concatenate([part.scores for part in hits])
    best = np.lexsort((numbers, -scores))[:k]
    return Hits(numbers[best], scores[best])
