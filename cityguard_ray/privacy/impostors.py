"""Estimate how often an impostor reaches a score, down to rates that no sample can show.

A search of a million records needs a rate near 1e-8 for each comparison. So the clean cosines get
a fitted tail, and the noise is applied to their distribution by integration, not by sampling.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import (
    betainc,
    betaincinv,
    expit,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    ndtri_exp,
)

from cityguard_ray.privacy.mechanisms import Mechanism

_EDGES = np.linspace(-1, 1, 401)
_TAIL_PAIRS = 30  # Where fewer pairs than this lie above a score, the fit takes over.
_PRIOR_PAIRS = 5
_RATES = (1e-30, 1 - 1e-9)
_FAR_SLOPE = 100.0  # Of the log-odds beyond those rates, where it only has to keep scores in order.


@dataclass(frozen=True)
class ImpostorScores:
    """This table gives each score's log-odds against an impostor's scoring higher."""

    scores: np.ndarray
    log_odds: np.ndarray  # Strictly ascending, like the scores.

    @classmethod
    def fit(cls, different: Sequence[int], noises: Sequence[Mechanism] = ()) -> Self:
        """From counts of clean cosines in equal bins, and a mechanism for each noised side."""
        above = _with_tail(np.asarray(different, float))
        for mechanism in noises:
            above = _with_noise(above, mechanism)
        rarest, commonest = _RATES
        first, last = np.flatnonzero(above >= commonest)[-1], np.argmax(above <= rarest)
        scores = _EDGES[first : last + 1]
        log_odds = -logit(above[first : last + 1].clip(*_RATES)) + 1e-6 * scores
        return cls(
            np.r_[scores[0] - 2, scores, scores[-1] + 2],
            np.r_[log_odds[0] - 2 * _FAR_SLOPE, log_odds, log_odds[-1] + 2 * _FAR_SLOPE],
        )

    @classmethod
    def normal(cls, sample: np.ndarray, dim: int) -> Self:
        """Fit a sample of mostly impostors' scores. A small one leans on random directions."""
        size, sample = len(sample), sample if len(sample) else np.zeros(1)
        middle = float(np.median(sample))
        spread = 1.4826 * np.median(np.abs(sample - middle))  # σ, whatever the few true matches.
        variance = (size * spread**2 + _PRIOR_PAIRS / dim) / (size + _PRIOR_PAIRS)
        deviations = np.linspace(-30, 30, 241)
        scores = middle * size / (size + 1) + np.sqrt(variance) * deviations
        return cls(scores, log_ndtr(deviations) - log_ndtr(-deviations))

    def thinned(self, share: float) -> Self:
        """Move this share of the way to random directions that have the same middle and width."""
        low, middle, high = np.arctanh(self.score(logit([0.1, 0.5, 0.9])).clip(-0.999, 0.999))
        shape = max((np.tanh((high - low) / 2) / ndtri(0.9)) ** -2 - 1, 1) / 2
        random = 1 - 2 * betaincinv(shape, shape, expit(-self.log_odds).clip(*_RATES))
        random = (random + np.tanh(middle)) / (1 + random * np.tanh(middle))
        return type(self)(self.scores + share * (random - self.scores), self.log_odds)

    def deviates(self, scores: ArrayLike) -> np.ndarray:
        """Return the values of a standard normal variable that are as rare as these scores."""
        log_odds = self.log_odds_of(scores)
        return -np.sign(log_odds) * ndtri_exp(log_expit(-np.abs(log_odds)))

    def log_odds_of(self, scores: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(scores), self.scores, self.log_odds)

    def score(self, log_odds: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(log_odds), self.log_odds, self.scores)

    def threshold(self, false_match_rate: float) -> float:
        """Return the score that this share of comparisons with impostors exceeds."""
        return float(self.score(-logit(false_match_rate)))


def noised_histogram(
    counts: Sequence[int], noises: Sequence[Mechanism]
) -> tuple[np.ndarray, np.ndarray]:
    """Return scores and the share of pairs at each, from counts of clean cosines in equal bins."""
    above = _counted_above(np.asarray(counts, float)) / sum(counts)
    for mechanism in noises:
        above = _with_noise(above, mechanism)
    return (_EDGES[1:] + _EDGES[:-1]) / 2, -np.diff(above)


@lru_cache(32)
def noise_cosines(mechanism: Mechanism) -> np.ndarray:
    """Return a sample of cosines between a vector and its release."""
    pole = np.zeros((2000, mechanism.dim))
    pole[:, 0] = 1
    return mechanism.release(pole, np.random.default_rng(0))[:, 0].astype(float)


def _sideways_shape(dim: int) -> float:
    """The cosine of two directions at right angles to a third is 2·Beta(shape, shape) - 1."""
    return max(dim - 2, 1e-3) / 2


def _counted_above(counts: np.ndarray) -> np.ndarray:
    own_edges = np.linspace(-1, 1, len(counts) + 1)
    return np.interp(_EDGES, own_edges, np.r_[counts[::-1].cumsum()[::-1], 0])


def _with_tail(counts: np.ndarray) -> np.ndarray:
    """Return the share of clean cosines above each edge.

    Between random directions of any dimension, √(-log(1 - cosine²)) has a nearly normal tail. The
    same holds here about the median, with the slope that the highest pairs show.
    """
    pairs, seen = counts.sum(), _counted_above(counts)
    end = min(_TAIL_PAIRS / pairs, 0.05)
    shares = np.array([0.5, min(100 * end, 0.3), end])
    median, low, high = np.interp(-shares * pairs, -seen, _EDGES)

    def distance(cosines: np.ndarray) -> np.ndarray:
        centred = (cosines - median) / (1 - cosines * median)
        return np.sqrt(-np.log(np.maximum(1 - centred**2, 1e-300)))

    (near, far), (z_near, z_far) = distance(np.array([low, high])), -ndtri(shares[1:])
    fitted = ndtr(-z_far - (distance(_EDGES) - far) * (z_far - z_near) / (far - near))
    # Look-alikes that are too many for chance count as they are, however thin the fitted tail.
    tail = np.maximum(fitted, (seen - 2 * np.sqrt(seen)) / pairs)
    return np.minimum.accumulate(np.r_[np.where(high > _EDGES, seen / pairs, tail)[:-1], 0])


def _with_noise(above: np.ndarray, mechanism: Mechanism) -> np.ndarray:
    """A cosine c becomes c·along + √((1 - c²)(1 - along²))·across, whatever the vectors."""
    mass, clean = -np.diff(above), (_EDGES[1:] + _EDGES[:-1])[:, None] / 2
    mass, clean = mass[mass > 0], clean[mass > 0]
    nodes = np.linspace(-3, 3, 25)
    weights = np.exp(-(nodes**2) / 2)
    alongs = np.quantile(noise_cosines(mechanism), ndtr(nodes))
    across, shape = np.linspace(-1, 1, 2001), _sideways_shape(mechanism.dim)
    log_above = np.log(np.maximum(betainc(shape, shape, (1 - across) / 2), 1e-100))
    noised = np.zeros_like(above)
    for along, weight in zip(alongs, weights / weights.sum(), strict=True):
        room = np.sqrt((1 - clean**2) * max(1 - along**2, 1e-12))
        needed = (_EDGES - clean * along) / room
        noised += weight * mass @ np.exp(np.interp(needed, across, log_above))
    return np.minimum.accumulate(np.r_[1, noised[1:-1], 0])
