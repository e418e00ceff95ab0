"""What a score means once noise is in it.

Everything here is simulated from the model's held-out score histograms and from the mechanism,
so no threshold depends on what a gallery holds.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.privacy.strangers import StrangerScores, noise_cosines, sideways_shape
from cityguard_ray.settings import Settings

_RATES = np.geomspace(1e-5, 0.5, 48)
_PAIRS = 400_000


class ScoreCalibration(Settings):
    slope: float
    intercept: float
    thresholds: list[float]  # At false-match rates from 1e-5 to 0.5, evenly spaced in logarithm.
    recall: float  # The share of true pairs that pass at a false-match rate of 1%.

    @classmethod
    def simulate(
        cls, same: Sequence[int], different: Sequence[int], noises: Sequence[Mechanism] = ()
    ) -> Self:
        """`noises` holds one mechanism for each side of the comparison that is noised."""
        rng = np.random.default_rng(0)
        true, false = _draw(same, _PAIRS // 20, rng), _draw(different, _PAIRS, rng)
        for mechanism in noises:
            true, false = _disturb(true, mechanism, rng), _disturb(false, mechanism, rng)

        def loss(line: np.ndarray) -> float:
            slope, intercept = line
            missed = log_expit(slope * true + intercept).mean()
            mistaken = log_expit(-slope * false[: len(true)] - intercept).mean()
            return -missed - mistaken + 1e-6 * slope**2

        slope, intercept = minimize(loss, [5.0, 0.0], bounds=[(1e-3, None), (None, None)]).x
        strangers = StrangerScores.fit(different, noises)
        return cls(
            slope=slope,
            intercept=intercept,
            thresholds=[strangers.threshold(rate) for rate in _RATES],
            recall=float((true > np.quantile(false, 0.99)).mean()),
        )

    def probability(self, scores: np.ndarray) -> np.ndarray:
        """That a pair is one person, if that was as likely as not before the score was seen."""
        return expit(self.slope * scores + self.intercept)

    def threshold(self, false_match_rate: float) -> float:
        """The score that this share of comparisons with strangers exceeds."""
        if not _RATES[0] <= false_match_rate <= _RATES[-1]:
            raise InputError(f"false_match_rate is {false_match_rate}. Keep it from 1e-5 to 0.5.")
        return float(np.interp(np.log(false_match_rate), np.log(_RATES), self.thresholds))

    def strangers(self) -> StrangerScores:
        """As far as the thresholds tell. The lower half is taken to mirror the upper."""
        upper, rarities = np.array(self.thresholds[::-1]), -logit(_RATES[::-1])
        return StrangerScores(
            np.r_[2 * upper[0] - upper[:0:-1], upper], np.r_[-rarities[:0:-1], rarities]
        )


def _draw(counts: Sequence[int], size: int, rng: np.random.Generator) -> np.ndarray:
    bins = rng.choice(len(counts), size, p=np.divide(counts, sum(counts)))
    return 2 * (bins + rng.random(size)) / len(counts) - 1


def _disturb(scores: np.ndarray, mechanism: Mechanism, rng: np.random.Generator) -> np.ndarray:
    """Noise has no preferred direction, so its effect on a cosine depends on that cosine alone."""
    along = rng.choice(noise_cosines(mechanism, rng), len(scores))
    shape = sideways_shape(mechanism.dim)
    across = 2 * rng.beta(shape, shape, len(scores)) - 1
    return scores * along + np.sqrt(((1 - scores**2) * (1 - along**2)).clip(0)) * across
