"""Simulate a gallery in memory, and score its searches exactly as the service does."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.scoring import cohort
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.ranking import Found, Ranking, candidates, rank
from cityguard_ray.scoring.tables import ScoreTables
from cityguard_ray.scoring.verdict import PER_SEARCH
from cityguard_ray.scoring.weights import Tally, TransitWeights

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class SimulatedGallery:
    """A record's number is its row. The vectors are as they would be stored, so already noised."""

    vectors: np.ndarray
    cameras: np.ndarray
    times: np.ndarray
    tables: ScoreTables | None
    transit: TransitPrior | None = None

    def search(
        self,
        query: np.ndarray,
        similarities: np.ndarray,
        camera: str = "",
        time: float = np.nan,
        absent: np.ndarray = _NONE,
    ) -> Ranking:
        """Score the query's `similarities` to every record, as if the `absent` ones were erased."""
        prior = TransitWeights.for_query(self.transit, camera, time) if self.tables else None
        stored = len(similarities) - len(absent)
        tally = Tally(stored)
        if prior:
            names, codes = self._camera_codes
            tally = prior.tally(names, np.delete(codes, absent), np.delete(self.times, absent))
        distances, count = -similarities, min(candidates(0, prior), stored)
        distances[absent] = np.inf
        rows = np.argpartition(distances, max(count - 1, 0))[:count]
        columns = similarities, self.vectors, self.cameras, self.times
        scores, vectors, cameras, times = (column[rows] for column in columns)
        hits = Hits(rows, scores, vectors, cameras, times, tally)
        members = self._sample[~np.isin(self._sample, absent)][: cohort.SIZE]
        found = Found(query, hits, cohort.Cohort(members, self.vectors[members]), self.tables)
        return rank([found], PER_SEARCH, prior)

    @cached_property
    def _sample(self) -> np.ndarray:
        """Draw a sample, with spares for those that are absent."""
        return cohort.sample(np.arange(len(self.vectors)) + 1, 2 * cohort.SIZE)

    @cached_property
    def _camera_codes(self) -> tuple[list[str], np.ndarray]:
        names, codes = np.unique(self.cameras.astype(str), return_inverse=True)
        return names.tolist(), codes
