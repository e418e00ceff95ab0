"""Compute bootstrap intervals.

People are resampled, since one person's queries are not independent.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.metrics import QueryScores

_RESAMPLES = 2000


@dataclass(frozen=True)
class IdentityTotals:
    """The totals hold each person's number of queries, and the sum of each metric over them."""

    identities: list[str]
    queries: list[int]
    sums: dict[str, list[float]]

    @classmethod
    def of(cls, scores: QueryScores) -> "IdentityTotals":
        names, member = np.unique(scores.identity.astype(str), return_inverse=True)
        sums = {name: np.bincount(member, v).tolist() for name, v in scores.columns().items()}
        return cls(names.tolist(), np.bincount(member).tolist(), sums)

    def intervals(self) -> dict[str, list[float]]:
        return {name: _interval(sums, self.queries) for name, sums in self.sums.items()}


def compare(runs: Sequence[IdentityTotals], baselines: Sequence[IdentityTotals]) -> dict[str, Any]:
    """Return the paired difference between two settings, each scored once or once per seed.

    The interval covers the choice of test people. With two or more seeds on each side, `p_seeds`
    is a t-test over the seeds, paired in the order given when their numbers are equal.
    """
    first = runs[0]
    if any(
        (t.identities, t.queries) != (first.identities, first.queries) for t in (*runs, *baselines)
    ):
        raise InputError("The evaluations scored different queries. Evaluate all on the same data.")
    total = sum(first.queries)
    differences = {}
    for name in first.sums:
        ours, theirs = (np.array([t.sums[name] for t in side]) for side in (runs, baselines))
        gain = ours.mean(axis=0) - theirs.mean(axis=0)
        differences[name] = {
            "value": ours.mean(axis=0).sum() / total,
            "baseline": theirs.mean(axis=0).sum() / total,
            "difference": gain.sum() / total,
            "interval": _interval(gain, first.queries),
            "p_seeds": _seed_test(ours.sum(axis=1), theirs.sum(axis=1)),
        }
    return differences


def _seed_test(ours: np.ndarray, theirs: np.ndarray) -> float | None:
    if min(len(ours), len(theirs)) < 2:
        return None
    from scipy import stats  # It is slow to import, and every training worker loads this file.

    paired = len(ours) == len(theirs)
    test = (
        stats.ttest_rel(ours, theirs) if paired else stats.ttest_ind(ours, theirs, equal_var=False)
    )
    return float(test.pvalue) if np.isfinite(test.pvalue) else None


def _interval(sums: Iterable[float], counts: Sequence[int]) -> list[float]:
    rng = np.random.default_rng(0)
    totals = np.array([list(sums), counts])
    draws = (totals[:, rng.integers(len(counts), size=len(counts))] for _ in range(_RESAMPLES))
    return np.quantile([np.divide(*draw.sum(axis=1)) for draw in draws], [0.025, 0.975]).tolist()
