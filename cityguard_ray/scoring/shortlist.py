"""Decide how many of a search's first records are worth checking.

In normal deviates z, impostors score about 0 and the person about d, so a record's likelihood
ratio is exp(d·z - d²/2). If the person is present, that says how likely each record is theirs.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri

COVERAGE = 0.9
USEFUL_LENGTH = 100  # Beyond the matches.
_LEAST_SEPARATION = 0.1
_FURTHER_TRACK = 0.25  # The odds at which a record is listed even below one that stands out.


def needed_length(
    deviates: np.ndarray, separation: float, searched: int, matches: int
) -> int | None:
    """Return how many records it takes to hold a present person, or None if that is too many.

    Args:
        deviates: Of the best records, descending.
        separation: The d of the model, under the gallery's noise.
        searched: How many records these are the best of.
        matches: How many of them match. They are always listed.
    """
    if not len(deviates):
        return 0
    slope = max(separation, _LEAST_SEPARATION)
    log_ratios = slope * deviates - slope**2 / 2
    # The records further down count together, as so many impostors would.
    rest = np.log(searched) + log_ndtr(-ndtri(min(len(deviates) / searched, 1)) - slope)
    chances = np.exp(log_ratios - np.logaddexp.reduce(log_ratios, initial=rest))
    covering = 1 + int(np.searchsorted(chances.cumsum(), COVERAGE))
    if covering > min(len(deviates), matches + USEFUL_LENGTH):
        return None
    further = int((log_ratios > np.log(_FURTHER_TRACK * searched)).sum())
    return max(covering, matches, min(further, matches + USEFUL_LENGTH))
