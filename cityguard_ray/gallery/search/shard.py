"""A shard is a cache that follows the store, and may be thrown away at any time."""

import threading
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.search import index, snapshots
from cityguard_ray.gallery.search.memory import Filter, ShardMemory
from cityguard_ray.gallery.search.partition import Partition
from cityguard_ray.scoring.cohort import Cohort, part_size
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.weights import TransitWeights


@dataclass(frozen=True)
class Query:
    vector: np.ndarray
    k: int
    where: Filter
    weights: TransitWeights | None = None
    model: int | None = None  # The number of the model that made the vector; None is the current.


@dataclass(frozen=True)
class Status:
    records: int
    index: index.Kind
    from_snapshot: bool


@dataclass(frozen=True)
class Answer:
    hits: list[Hits]
    status: Status
    cohorts: dict[int | None, Cohort]  # This shard's parts, by the queries' models.


class Shard:
    """A shard holds the records whose sequence is `number` modulo `count`, by model."""

    def __init__(self, gallery: StoredGallery, number: int, count: int, gpu: bool = False) -> None:
        self.gallery, self.number, self.count, self.gpu = gallery, number, count, gpu
        self._partitions: dict[int, Partition] = {}
        self._lock = threading.Lock()
        self._follow_models()

    def __len__(self) -> int:
        return sum(map(len, self._partitions.values()))

    @property
    def snapshot(self) -> snapshots.Snapshot:
        """Save the indexes of the current model's records."""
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
        """Find the current model's best k that pass the filter, as of sequence `at_least`."""
        return self._current().search(query[None], k, where, [weights], at_least)[0]

    def answer(self, queries: list[Query], at_least: int) -> Answer:
        """Search with all the queries that have the same model, k and filter at once."""
        alike, found = defaultdict(list), dict[int, Hits]()
        for place, query in enumerate(queries):
            alike[query.model, query.k, query.where].append(place)
        for places in alike.values():
            found.update(
                zip(places, self._hits([queries[n] for n in places], at_least), strict=True)
            )
        hits = [found[place] for place in range(len(queries))]
        one_each = {query.model: query for query in queries}
        return Answer(hits, self.status(), {n: self._cohort(q) for n, q in one_each.items()})

    def maintain(self) -> None:
        """Call now and then, from one thread."""
        for partition in self._partitions.values():
            partition.maintain()

    def renew(self) -> None:
        """Rebuild the indexes without what was erased, and save them. Searches go on meanwhile."""
        for partition in self._partitions.values():
            partition.renew()

    def _hits(self, alike: list[Query], at_least: int) -> list[Hits]:
        first, vectors = alike[0], np.stack([query.vector for query in alike], dtype=np.float32)
        asked = vectors, first.k, first.where, [query.weights for query in alike]
        if (partition := self._partition(first.model)) is None:
            return ShardMemory(vectors.shape[1]).search(*asked)
        return partition.search(*asked, at_least)

    def _cohort(self, query: Query) -> Cohort:
        partition = self._partition(query.model)
        held = ShardMemory(len(query.vector)) if partition is None else partition
        return held.cohort(part_size(self.count))

    def _partition(self, model: int | None) -> Partition | None:
        """Return None for a model that was dropped, and so has no records."""
        if model is not None and model not in self._partitions:
            self._follow_models()
        return self._current() if model is None else self._partitions.get(model)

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
    """Keep the best k of several shards' hits for one query."""
    if len(hits) == 1:
        return hits[0]
    joined = Hits.joined(hits)
    return joined.take(np.lexsort((joined.records, -joined.scores))[:k])
