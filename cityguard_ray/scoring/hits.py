"""Hits are the records nearest to a query, as a shard or a simulation finds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cityguard_ray.scoring.weights import Tally

_COLUMNS = ("records", "scores", "vectors", "cameras", "times")


@dataclass(frozen=True)
class Hits:
    """Each array has a row for each record, and `scores` are plain cosines."""

    records: np.ndarray
    scores: np.ndarray
    vectors: np.ndarray
    cameras: np.ndarray
    times: np.ndarray
    searched: Tally

    def take(self, rows: np.ndarray) -> Self:
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        return type(self)(**columns, searched=self.searched)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _COLUMNS}
        return cls(**columns, searched=sum((part.searched for part in parts), Tally()))
