"""Private counts, by the discrete Laplace mechanism.

The protected unit is whatever moves the counts by at most `sensitivity` in total. Sampling is in
exact integer arithmetic (Canonne, Kamath and Steinke, 2020), so no rounding error leaks.
"""

import math
import secrets
from collections.abc import Callable, Sequence
from fractions import Fraction

RandBelow = Callable[[int], int]


def noisy_counts(
    counts: Sequence[int], epsilon: float, sensitivity: int, below: RandBelow = secrets.randbelow
) -> list[int]:
    rate = Fraction(epsilon) / sensitivity
    return [count + _geometric(rate, below) - _geometric(rate, below) for count in counts]


def error_bar(epsilon: float, sensitivity: int, confidence: float = 0.95) -> int:
    """Return the least m for which the noise lies within ±m with this confidence."""
    rate = epsilon / sensitivity
    return max(0, math.ceil(-math.log((1 - confidence) * (1 + math.exp(-rate)) / 2) / rate) - 1)


def _geometric(rate: Fraction, below: RandBelow) -> int:
    """Draw k = 0, 1, ... with P(k) ∝ exp(-k · rate)."""
    remainder = below(rate.denominator)
    while not _coin(remainder, rate.denominator, below):
        remainder = below(rate.denominator)
    whole = 0
    while _coin(1, 1, below):
        whole += 1
    return (remainder + whole * rate.denominator) // rate.numerator


def _coin(numerator: int, denominator: int, below: RandBelow) -> bool:
    """Draw True with probability exp(-numerator / denominator), for a ratio up to 1."""
    k = 1
    while below(denominator * k) < numerator:
        k += 1
    return k % 2 == 1
