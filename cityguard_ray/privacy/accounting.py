"""Calibrate noise to a guarantee, and compose guarantees.

A Gaussian release with sensitivity S and noise σ is μ-GDP with μ = S/σ (Dong, Roth and Su, 2022).
Its exact (ε, δ) curve is that of Balle and Wang (2018), and releases compose exactly by adding μ².
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from scipy.special import log_ndtr

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.checks import require_delta, require_epsilon, require_positive

DEFAULT_DELTA = 1e-5
_ROUNDING = 1e-9  # Ten charges of 0.1 must fit a budget of 1.


@dataclass(frozen=True)
class Spend:
    """A spend sums the pure releases' ε, and the Gaussian releases' μ²."""

    pure: float = 0.0
    mu_squared: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.pure + other.pure, self.mu_squared + other.mu_squared)

    def epsilon(self, delta: float) -> float:
        return self.pure + gaussian_epsilon(math.sqrt(self.mu_squared), delta)

    def fits(self, budget: float, delta: float) -> bool:
        return self.epsilon(delta) <= budget * (1 + _ROUNDING)


def gaussian_delta(epsilon: float, mu: float) -> float:
    """Compute δ(ε) = Φ(μ/2 - ε/μ) - e^ε Φ(-μ/2 - ε/μ), in logarithms because e^ε overflows."""
    first = log_ndtr(mu / 2 - epsilon / mu)
    second = epsilon + log_ndtr(-mu / 2 - epsilon / mu)
    return math.exp(first) * -math.expm1(min(second - first, 0.0))


@lru_cache(maxsize=4096)
def gaussian_epsilon(mu: float, delta: float) -> float:
    require_delta(delta)
    if mu == 0 or gaussian_delta(0, mu) <= delta:
        return 0.0
    return _smallest(lambda epsilon: gaussian_delta(epsilon, mu) <= delta)


def calibrate_sigma(epsilon: float, delta: float, sensitivity: float, releases: int = 1) -> float:
    """Find the least Gaussian noise that makes some releases (ε, δ)-private together.

    Args:
        epsilon: The ε of all releases together.
        delta: Their δ.
        sensitivity: The L2 sensitivity of each. Unit vectors have 2.
        releases: How many share the budget.

    Returns:
        The standard deviation σ.

    Raises:
        InputError: A value is out of range.
    """
    require_epsilon(epsilon)
    require_delta(delta)
    require_positive(sensitivity, "sensitivity")
    if releases < 1:
        raise InputError(f"releases is {releases}. It must be at least 1.")
    multiplier = _smallest(lambda sigma: gaussian_delta(epsilon, 1 / sigma) <= delta)
    return multiplier * sensitivity * math.sqrt(releases)


def rank1_ceiling(epsilon: float, people: int, delta: float = 0.0) -> float:
    """No mechanism finds the right one of `people` equally likely people more often."""
    pure = 1 / (1 + (people - 1) * math.exp(-epsilon))
    return pure + delta * (1 - pure)


def _smallest(is_private: Callable[[float], bool]) -> float:
    """Bisect by hand: unlike a root finder's, this answer always lies on the private side."""
    low, high = 0.0, 1.0
    while not is_private(high):
        low, high = high, 2 * high
    while high - low > 1e-13 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if is_private(middle) else (middle, high)
    return high
