"""Measure caps of the unit sphere in logarithms, since at ε = 1,000 one covers e⁻¹⁰⁰⁰.

A cap's depth is x = (1 - cosine of its edge) / 2. For a uniform direction x is Beta(a, a) with
a = (dim - 1) / 2, so the cap's share of the sphere is the incomplete beta function I_x(a, a).
"""

import math

import numpy as np
from scipy.special import betaincinv, betaln

_SCIPY_LOG_LIMIT = -200.0


def log_depth(log_share: np.ndarray, dim: int) -> np.ndarray:
    """Return log x of the caps that cover the given shares."""
    a = (dim - 1) / 2
    result = np.log(betaincinv(a, a, np.exp(np.maximum(log_share, _SCIPY_LOG_LIMIT))))
    tiny = log_share < _SCIPY_LOG_LIMIT
    if tiny.any():
        result[tiny] = _newton(log_share[tiny], result[tiny], a)
    return result


def log_cap_moment(log_x: np.ndarray, dim: int) -> np.ndarray:
    """Return log of the cosine integrated over a cap: (x(1 - x))^a / (a B(a, a))."""
    a = (dim - 1) / 2
    return a * (log_x + np.log1p(-np.exp(log_x))) - math.log(a) - betaln(a, a)


def _newton(log_share: np.ndarray, log_x: np.ndarray, a: float) -> np.ndarray:
    """Solve I_x = moment(x) · ₂F₁(2a, 1; a + 1; x) for log x, in which it is nearly linear."""
    for _ in range(100):
        x = np.exp(log_x)
        series, term, n = np.ones_like(x), np.ones_like(x), 0
        while term.max() > 1e-17:
            term = term * x * (2 * a + n) / (a + 1 + n)
            series, n = series + term, n + 1
        excess = log_cap_moment(log_x, round(2 * a + 1)) + np.log(series) - log_share
        log_x = log_x - excess * (1 - x) * series / a
        if (np.abs(excess) < 1e-12 * np.abs(log_share)).all():
            return log_x
    raise ArithmeticError("The depth of a spherical cap did not converge.")
