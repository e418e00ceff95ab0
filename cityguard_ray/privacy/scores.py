"""A gallery keeps thresholds between two records, since flows count without its model."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import model_validator
from scipy.special import logit

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.impostors import ImpostorScores, noised_histogram
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.settings import Settings

_RATES = np.geomspace(1e-5, 0.5, 48)
_ONLY_BEFORE_FORMAT_4 = ("slope", "intercept", "recall")


class ScoreCalibration(Settings):
    thresholds: list[float]  # At false-match rates from 1e-5 to 0.5, evenly spaced in logarithm.
    recalls: list[float] | None = None  # The share of one person's pairs of tracks that pass each.

    @classmethod
    def fit(
        cls, different: Sequence[int], noises: Sequence[Mechanism] = (), same: Sequence[int] = ()
    ) -> Self:
        """`noises` holds one mechanism for each side of the comparison that is noised."""
        impostors = ImpostorScores.fit(different, noises)
        thresholds = [impostors.threshold(rate) for rate in _RATES]
        if not any(same):
            return cls(thresholds=thresholds)
        scores, shares = noised_histogram(same, noises)
        recalls = np.interp(thresholds, scores, 1 - shares.cumsum() + shares / 2)
        return cls(thresholds=thresholds, recalls=recalls.clip(0, 1).tolist())

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return without(given, *_ONLY_BEFORE_FORMAT_4)

    def threshold(self, false_match_rate: float) -> float:
        """Return the score that this share of comparisons with impostors exceeds."""
        if not _RATES[0] <= false_match_rate <= _RATES[-1]:
            raise InputError(f"false_match_rate is {false_match_rate}. Keep it from 1e-5 to 0.5.")
        return float(np.interp(np.log(false_match_rate), np.log(_RATES), self.thresholds))

    def recall(self, threshold: float) -> float:
        """Return the share of one person's pairs that pass a threshold, or 1 if it is unknown."""
        if self.recalls is None:
            return 1.0
        return float(np.interp(threshold, self.thresholds[::-1], self.recalls[::-1]))

    def impostors(self) -> ImpostorScores:
        """Infer the impostor scores from the thresholds.

        The lower half is taken to mirror the upper.
        """
        upper, log_odds = np.array(self.thresholds[::-1]), -logit(_RATES[::-1])
        return ImpostorScores(
            np.r_[2 * upper[0] - upper[:0:-1], upper], np.r_[-log_odds[:0:-1], log_odds]
        )


def without(document: Any, *names: str) -> Any:
    """Drop the fields of an older format from a stored document."""
    if not isinstance(document, dict):
        return document
    return {name: value for name, value in document.items() if name not in names}
