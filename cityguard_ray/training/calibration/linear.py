"""Derive whitening and projection heads from scatter matrices."""

from collections.abc import Iterable

import numpy as np


def decomposed(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a scatter matrix's eigenvalues and eigenvectors, the largest last.

    It works in float64, since float32 can fail where there were fewer samples than dimensions.
    """
    return np.linalg.eigh(scatter.astype(float))


def principal_heads(scatter: np.ndarray, dims: Iterable[int]) -> dict[int, np.ndarray]:
    """Return the (D, dim) matrix of the principal directions for each `dim` below D."""
    directions = decomposed(scatter)[1][:, ::-1].astype(np.float32)
    return {dim: directions[:, :dim].copy() for dim in dims if 2 <= dim < len(directions)}


def whitening_of(scatter: np.ndarray, strength: float) -> np.ndarray | None:
    """Whiten a scatter that is first shrunk towards the identity. Give None if nothing varies."""
    variances, directions = decomposed(scatter)
    if variances.sum() < 1e-9:
        return None
    relative = strength * variances.clip(min=0) / variances.mean() + 1 - strength
    return (directions * relative**-0.5 @ directions.T).astype(np.float32)
