"""Refuse values for which no guarantee holds."""

import math

import numpy as np

from cityguard_ray.errors import InputError

EPSILON_RANGE = (1e-6, 1e6)


def require_positive(value: float, name: str) -> None:
    if not (math.isfinite(value) and value > 0):
        raise InputError(f"{name} is {value}. It must be a finite number above zero.")


def require_epsilon(value: float, name: str = "epsilon") -> None:
    require_positive(value, name)
    low, high = EPSILON_RANGE
    if not low <= value <= high:
        raise InputError(f"{name} is {value}. It must lie between {low:g} and {high:g}.")


def require_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"delta is {delta}. It must lie strictly between 0 and 1, such as 1e-5.")


def unit_rows(vectors: np.ndarray, dim: int) -> np.ndarray:
    """Normalise in float64. Unit length is what bounds the sensitivity."""
    rows = np.asarray(vectors, np.float64)
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise InputError(f"Expected vectors of {dim} values each, and got shape {rows.shape}.")
    largest = np.abs(rows).max(axis=1, keepdims=True)
    for problem, bad in (("not finite", ~np.isfinite(largest)), ("zero", largest == 0)):
        if bad.any():
            raise InputError(f"The vector in row {bad.argmax()} is {problem}. Leave it out.")
    rows = rows / largest
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
