"""Tabulate a model's genuine and impostor scores under a gallery's noise.

The tables come from the histograms on the model's card and from the mechanisms, so no threshold
depends on what a gallery holds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import ndtr

from cityguard_ray.privacy.impostors import ImpostorScores, noised_histogram
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.scoring.verdict import Rate

if TYPE_CHECKING:  # They import torch, which shards do without.
    from cityguard_ray.model.card import ModelCard, ScoreHistogram
    from cityguard_ray.model.folder import Model

# Normalising removes about this much of the impostors' tail beyond that of random directions.
_THINNING = 0.35
# Pairs that were found without labels are the easy ones. All pairs score about this share of them.
_UNLABELLED = 0.88
_USUAL_SEPARATION = 2.5
_HARD_PAIRS = 0.15  # The share of one person's scores by whose best a size is judged.


@dataclass(frozen=True)
class ScoreTables:
    """The tables hold impostors' normalised scores, and how far one person's lie above them."""

    impostors: ImpostorScores  # Of a query against a record.
    between_records: ImpostorScores
    separation: float  # In the impostors' normal deviates.
    calibrated: bool = True  # Whether they can carry a threshold.

    @classmethod
    def of(
        cls, card: "ModelCard", dim: int, noise: Mechanism, query_noise: Mechanism | None = None
    ) -> Self | None:
        """Return None if the card has no scores at this size."""
        if not (histogram := _histogram(card, dim)):
            return None
        impostors, deviates, shares = _against_impostors(histogram, noise, query_noise)
        between_records = ImpostorScores.fit(histogram.different, [noise, noise]).thinned(_THINNING)
        separation = float(shares @ deviates) * (_UNLABELLED if card.adaptations else 1)
        return cls(impostors, between_records, separation)

    @classmethod
    def estimated(cls, query: np.ndarray, cohort: np.ndarray) -> Self:
        """Stand in for a card's tables in one search, well enough to rank but not to judge."""
        some = cohort[:64]
        pairs = (some @ some.T)[np.triu_indices(len(some), 1)]
        tables = (ImpostorScores.normal(sample, len(query)) for sample in (cohort @ query, pairs))
        impostors, between_records = tables
        return cls(impostors, between_records, _USUAL_SEPARATION, calibrated=False)

    def misses(self, rate: Rate, records: int) -> float:
        """Estimate the share of a person's tracks that do not match in a search of this size."""
        threshold = self.impostors.threshold(rate.for_each(records))
        return float(ndtr(self.impostors.deviates(threshold) - self.separation))


def best_dim(
    model: "Model",
    epsilon: float | None,
    noise: Callable[[int], Mechanism],
    query_noise: Callable[[int], Mechanism | None] = lambda _: None,
) -> int:
    """Choose the size at which a person's weaker scores lie furthest above impostors', once noised.

    The mean score would favour large sizes, whose noise spreads the scores and so adds misses.
    """
    if epsilon is None:
        return model.network.dim

    def weak_score(dim: int) -> float:
        _, deviates, shares = _against_impostors(
            model.card.scores[dim], noise(dim), query_noise(dim)
        )
        return float(np.interp(_HARD_PAIRS, shares.cumsum(), deviates))

    if scored := [dim for dim in model.dims if _histogram(model.card, dim)]:
        return max(scored, key=weak_score)
    return min(model.dims, key=lambda dim: max(dim / epsilon, epsilon / dim))


def _histogram(card: "ModelCard", dim: int) -> "ScoreHistogram | None":
    found = card.scores.get(dim)
    return found if found and any(found.same) and any(found.different) else None


def _against_impostors(
    histogram: "ScoreHistogram", noise: Mechanism, query_noise: Mechanism | None
) -> tuple[ImpostorScores, np.ndarray, np.ndarray]:
    """Return the impostors' table, one person's scores as its deviates, and the share at each."""
    noises = [noise, query_noise] if query_noise else [noise]
    impostors = ImpostorScores.fit(histogram.different, noises).thinned(_THINNING)
    scores, shares = noised_histogram(histogram.same, noises)
    return impostors, impostors.deviates(scores), shares
