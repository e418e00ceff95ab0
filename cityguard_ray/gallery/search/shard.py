"""A shard: a cache that follows the store, and may be thrown away at any time."""

import threading
from dataclasses import dataclass

import numpy as np

from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.search import index, snapshots
from cityguard_ray.gallery.search.memory import Filter, Hits
from cityguard_ray.gallery.search.partition import Partition
from cityguard_ray.scoring.weights import Tally, TransitWeights


@dataclass(frozen=True)
class Query:
    vector: np.ndarray
    k: int
    where: Filter
    weights: TransitWeights | None = None
    model: int | None = None  # The number of the model that made the vector; None is the current.
    cohort: bool = False  # Whether to add a sample of the query's scores.


@dataclass(frozen=True)
class Status:
    records: int
    index: index.Kind
    from_snapshot: bool


@dataclass(frozen=True)
class Answer:
    hits: list[Hits]
    status: Status


class Shard:
    """Holds the records whose sequence number is `number` modulo `count`, apart for each model."""

    def __init__(self, gallery: Gallery, number: int, count: int, gpu: bool = False) -> None:
        self.gallery, self.number, self.count, self.gpu = gallery, number, count, gpu
        self._partitions: dict[int, Partition] = {}
        self._lock = threading.Lock()
        self._follow_models()

    def __len__(self) -> int:
        return sum(map(len, self._partitions.values()))

    @property
    def snapshot(self) -> snapshots.Snapshot:
        """Of the current model's records."""
        return self._current().snapshot

    def status(self) -> Status:
        largest = max(self._partitions.values(), key=len)
        return Status(len(self), largest.kind, largest.from_snapshot)

    def follow(self) -> None:
        """Apply all that the store has committed since the last call."""
        self._follow_models()
        for partition in self._partitions.values():
            partition.follow()

    def search(
        self,
        query: np.ndarray,
        k: int,
        where: Filter,
        at_least: int = 0,
        weights: TransitWeights | None = None,
    ) -> Hits:
        """The current model's best k that pass the filter, as of sequence `at_least` or later."""
        return self._current().search(query, k, where, at_least, weights)

    def answer(self, queries: list[Query], at_least: int) -> Answer:
        return Answer([self._hits(query, at_least) for query in queries], self.status())

    def maintain(self) -> None:
        """Call now and then, from one thread."""
        for partition in self._partitions.values():
            partition.maintain()

    def renew(self) -> None:
        """Rebuild the indexes without what was erased, and save them. Searches go on meanwhile."""
        for partition in self._partitions.values():
            partition.renew()

    def _hits(self, query: Query, at_least: int) -> Hits:
        if query.model is not None and query.model not in self._partitions:
            self._follow_models()
        partition = self._current() if query.model is None else self._partitions.get(query.model)
        if partition is None:  # The model was dropped, so it has no records.
            return Hits(np.empty(0, np.int64), np.empty(0, np.float32))
        asked = query.vector, query.k, query.where, at_least, query.weights, query.cohort
        return partition.search(*asked)

    def _current(self) -> Partition:
        return next(iter(self._partitions.values()))

    def _follow_models(self) -> None:
        with self._lock:
            self.gallery.store.refresh()
            held, place = self._partitions, (self.number, self.count, self.gpu)
            self._partitions = {
                model.number: held[model.number]
                if model.number in held
                else Partition(self.gallery, model, *place)
                for model in self.gallery.config.models
            }


def merge(hits: list[Hits], k: int) -> Hits:
    numbers = np.concatenate([part.records for part in hits])
    scores = np.concatenate([part.scores for part in hits])
    cohort = np.concatenate([part.cohort for part in hits])
    return Hits(numbers, scores, sum((part.searched for part in hits), Tally()), cohort).best(k)
