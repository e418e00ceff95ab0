"""Normalise scores by a cohort, as in speaker verification (Auckenthaler et al., 2000).

Somebody in common clothes, or in a grey picture, resembles everybody. So a cosine is lowered by
how much more than usual its query and its record resemble their nearest impostors. The impostors
are a sample of the gallery's own noised records, so this costs no ε.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from cityguard_ray.privacy.impostors import ImpostorScores
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.tables import ScoreTables

SIZE = 512
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NEAREST = slice(2, 12)  # The first two are often the same person.
_QUERY_WEIGHT, _RECORD_WEIGHT = 0.5, 1.0
_PRIOR_RECORDS = 10  # A cohort of this size is trusted by half.
_OWN_SHARE = 0.4  # The most of a cohort that can be one person's.
_IMPOSTORS_SHARE, _MOST_IMPOSTORS = 0.1, 2.5  # Of those that are taken for the person's own.
_ALMOST_ONE = 1 - 1e-7


@dataclass(frozen=True)
class Cohort:
    """A cohort samples one model's records, by their numbers. It ignores a search's filters."""

    records: np.ndarray
    vectors: np.ndarray

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """Join the shards' parts into the sample that a single shard would have drawn."""
        records = np.concatenate([part.records for part in parts])
        vectors = np.concatenate([part.vectors for part in parts])
        chosen = sample(records, SIZE)
        return cls(records[chosen], vectors[chosen].astype(np.float32))

    def without(self, records: np.ndarray) -> Self:
        kept = ~np.isin(self.records, records)
        return self if kept.all() else type(self)(self.records[kept], self.vectors[kept])


def sample(records: np.ndarray, size: int) -> np.ndarray:
    """Return the positions of an even sample that depends on the records' numbers alone."""
    keys = records.astype(np.uint64) * _GOLDEN
    chosen = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
    return chosen[np.argsort(keys[chosen])]


def part_size(shards: int) -> int:
    """Return how many records each shard must offer, with room for an uneven spread."""
    return min(SIZE, math.ceil(SIZE / shards + 4 * math.sqrt(SIZE / shards)))


def normalised(hits: Hits, query: np.ndarray, cohort: Cohort, tables: ScoreTables) -> np.ndarray:
    """Return the scores of a query's hits.

    The shift is in Fisher's z, so a score stays a cosine and an exact copy stays at 1.
    """
    of_query = _fisher(cohort.vectors @ query)
    order = np.argsort(-of_query, kind="stable")
    impostors = order[_own_tracks(of_query[order], tables.impostors) :]
    shift = _QUERY_WEIGHT * _excess(of_query[impostors], tables.impostors)
    if (others := len(impostors) - 1) > 0:
        of_records = hits.vectors.astype(np.float32) @ cohort.vectors[impostors].T
        of_records[hits.records[:, None] == cohort.records[impostors]] = -1
        nearest = _fisher(np.sort(of_records, axis=1)[:, ::-1][:, : min(others, _NEAREST.stop)])
        shift = shift + _RECORD_WEIGHT * _excess(nearest, tables.between_records, others)
    return np.tanh(_fisher(hits.scores) - shift)


def _own_tracks(descending: np.ndarray, impostors: ImpostorScores) -> int:
    """Count the cohort's first records that are the person's own, so that they hide no other.

    They are the most that stand out (Benjamini and Hochberg) above the level of the rest. A crowd
    of grey pictures has no such step in it.
    """
    size = len(descending)
    count, shift = int(_OWN_SHARE * size), 0.0
    by_chance = np.minimum(_IMPOSTORS_SHARE * np.arange(1, count + 1), _MOST_IMPOSTORS)
    bars = _fisher(impostors.score(-logit(by_chance / size)))
    while count:
        passing = np.flatnonzero(descending[:count] - shift >= bars[:count])
        fewer = int(passing[-1]) + 1 if len(passing) else 0
        level = float(_excess(descending[fewer:], impostors))
        if fewer == count and level <= shift:
            break
        count, shift = fewer, level
    return count


def _excess(
    descending: np.ndarray, impostors: ImpostorScores, size: int | None = None
) -> np.ndarray | float:
    """Return how far the nearest of `size` scores lie above those of so many usual impostors."""
    size = size or len(descending)
    ranks = np.arange(min(size, _NEAREST.stop))[_NEAREST]
    if not len(ranks):
        return 0.0
    usual = _fisher(impostors.score(-logit((ranks + 0.625) / (size + 0.25))))  # Blom's positions.
    return (descending[..., _NEAREST].mean(axis=-1) - usual.mean()) * size / (size + _PRIOR_RECORDS)


def _fisher(cosines: np.ndarray) -> np.ndarray:
    return np.arctanh(cosines.astype(float).clip(-_ALMOST_ONE, _ALMOST_ONE))
