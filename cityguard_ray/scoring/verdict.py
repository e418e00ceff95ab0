"""Go from similarities to a verdict: which records match, at a stated rate of false matches."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from cityguard_ray.privacy.impostors import ImpostorScores

_HAIR = 1e-6
FALSE_ALARM_RATE = 0.05  # Per search, unless the caller gives a rate.
NO_THRESHOLD = (
    "The model has no threshold, so a search ranks tracks but cannot say whether any is a match. "
    "Fit one with `cityguard adapt`, and move to it with `cityguard gallery upgrade`."
)


@dataclass(frozen=True)
class Rate:
    """A rate says how many false matches to accept: per impostor compared, or per search.

    Per search, it is the chance that somebody who is absent gets any match at all.
    """

    value: float
    per_search: bool

    def for_each(self, records: int) -> float:
        """Return the rate per comparison, in a search of so many records."""
        if not self.per_search:
            return self.value
        return -math.expm1(math.log1p(-self.value) / max(records, 1))

    def for_all(self, records: int) -> float:
        """Return the rate per search of so many records."""
        return self.value if self.per_search else -math.expm1(math.log1p(-self.value) * records)


PER_SEARCH = Rate(FALSE_ALARM_RATE, per_search=True)


@dataclass(frozen=True)
class Verdict:
    """A record matches when its score reaches the threshold, and so its confidence one half."""

    matches: np.ndarray
    confidences: np.ndarray


def with_prior(
    impostors: ImpostorScores,
    similarities: np.ndarray,
    weights: np.ndarray,
    returns: np.ndarray,
    records: int,
) -> np.ndarray:
    """Return the similarities that would be as convincing by appearance alone.

    `similarities` descend. `returns` marks those from the query's own camera, where any gap is
    possible: nothing is lifted over one that is closer than the nearest impostor usually gets.
    """
    log_odds = impostors.log_odds_of(similarities)
    scores = np.where(weights == 1, similarities, impostors.score(log_odds + np.log(weights)))
    standing_out = returns & (records * expit(-log_odds) < 1)
    ceilings = np.minimum.accumulate(np.where(standing_out, scores, np.inf))
    # Those that are held back keep their order among themselves.
    held_back = ceilings - _HAIR / (1 + (scores - ceilings).clip(min=0))
    return np.where(scores > ceilings, held_back, scores)


def decide(
    impostors: ImpostorScores, scores: np.ndarray, threshold: float, records: int
) -> Verdict:
    """Judge the best of so many searched `records`.

    The odds of a confidence are how many times less often than the threshold the impostors of such
    a search reach the score.
    """
    log_odds = impostors.log_odds_of(scores)
    matches = scores >= threshold
    # The chance that any impostor gets there cannot pass 1, so it tells poor scores apart no more.
    # Below the threshold, how many impostors get there does.
    needed = impostors.log_odds_of(threshold)
    above = np.log(any_of(records, needed) / any_of(records, log_odds))
    below = np.log(expit(-needed) / expit(-log_odds))
    confidences = np.where(matches, expit(above).clip(min=0.5), expit(below).clip(max=0.4999))
    return Verdict(matches, confidences)


def any_of(records: int, log_odds: np.ndarray) -> np.ndarray:
    """Return the chance that at least one of so many impostors reaches a score of this log-odds."""
    return -np.expm1(-max(records, 1) * np.logaddexp(0, -log_odds))
