"""Estimate the chance that a pair is right, where many people pass one camera only.

Pairing weighs a pair against its rivals, and does not know how many tracks have no partner at
all. That number can be read off how many tracks were paired, and it shifts every pair's odds.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from cityguard_ray.adaptation.pairs.pairing import Pairs

# Both were fitted on the training people of CUHK03-NP, VIPeR and PKU-Reid.
_PAIRED_BY_MISTAKE = 0.32  # The share of the tracks without a partner that get one anyway.
_SLOPE = 0.5  # Of the true log-odds against those of the pairing.
_MAX_SHIFT = 2.5  # So that overwhelming evidence counts even where nearly nobody has a partner.


def first_evidence(pairs: Pairs, earlier: Pairs) -> Pairs:
    """Give each pair the weight that it had when it was first found.

    A model that was fitted to a pair is sure of it afterwards, whether it is right or wrong.
    """
    known = dict(zip(zip(earlier.first, earlier.second, strict=True), earlier.weight, strict=True))
    found = zip(pairs.first, pairs.second, pairs.weight, strict=True)
    weights = np.array([known.get((first, second), weight) for first, second, weight in found])
    return Pairs.of(Pairs(pairs.first, pairs.second, weights))


def with_chances(pairs: Pairs, tracks: int) -> Pairs:
    """Turn the weights of the pairs among so many `tracks` into chances of being right."""
    if not len(pairs):
        return pairs
    paired = len(np.union1d(pairs.first, pairs.second))
    rightly = (paired - _PAIRED_BY_MISTAKE * tracks) / (1 - _PAIRED_BY_MISTAKE)
    odds = _SLOPE * logit(pairs.weight.clip(max=1 - 1e-6))

    def excess(shift: float) -> float:
        return float(expit(odds + shift).mean() - rightly / paired)

    if excess(-_MAX_SHIFT) * excess(_MAX_SHIFT) < 0:
        shift = brentq(excess, -_MAX_SHIFT, _MAX_SHIFT)
    else:
        shift = -np.sign(excess(0)) * _MAX_SHIFT
    return Pairs(pairs.first, pairs.second, expit(odds + shift))
