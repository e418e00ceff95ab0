"""Decide which records a period holds. Searches, flows and erasures all ask here."""

import math

import numpy as np
from numpy.typing import ArrayLike


def within(time: ArrayLike | None, since: float | None, until: float | None) -> np.ndarray:
    """Tell whether a time, or each of an array, lies from `since` up to but not at `until`.

    A record without a time, which is None or NaN, passes only if neither limit is given.
    """
    times = np.asarray(math.nan if time is None else time, float)
    inside = np.ones(times.shape, bool)
    if since is not None:
        inside &= times >= since
    if until is not None:
        inside &= times < until
    return inside
