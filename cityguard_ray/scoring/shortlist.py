"""How many of a search's first records are worth checking."""

import numpy as np

COVERAGE = 0.9
USEFUL_LENGTH = 100  # Beyond the matches.


def needed_length(rarities: np.ndarray, matches: int) -> int | None:
    """Return how many of these descending records it takes, or None if that is too many."""
    if not len(rarities):
        return 0
    odds = np.exp(rarities - rarities[0])
    needed = max(matches, 1 + int(np.searchsorted(odds.cumsum(), COVERAGE * odds.sum())))
    return needed if needed <= matches + USEFUL_LENGTH else None
