"""Attack released vectors, to bound a mechanism's true ε from below."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.privacy.randomness import SYSTEM, Randomness


@dataclass(frozen=True)
class LinkageAudit:
    lower_bound: float
    detectable: float  # The bound that a perfect attack would give with this many trials.
    confidence: float
    trials: int
    violated: bool


def audit_linkage(
    mechanism: Mechanism,
    pair: np.ndarray,
    epsilon: float,
    delta: float = 0.0,
    *,
    trials: int = 50_000,
    confidence: float = 0.99,
    rng: Randomness = SYSTEM,
) -> LinkageAudit:
    """Tell the releases of `pair[0]` from those of `pair[1]`, knowing both clean vectors.

    Any test obeys TPR ≤ e^ε FPR + δ. The threshold is chosen on one set of draws and the rates
    are bounded on another, so the bound holds with the stated confidence. An audit can expose a
    broken mechanism; it cannot prove a sound one.
    """
    risk = (1 - confidence) / 2

    def scores(vector: np.ndarray) -> np.ndarray:
        sizes = np.diff([*range(0, trials, 5000), trials])
        releases = (mechanism.release(np.tile(vector, (size, 1)), rng) for size in sizes)
        return np.sort(np.concatenate([released @ (pair[0] - pair[1]) for released in releases]))

    def bound(hits: np.ndarray, false_hits: np.ndarray) -> np.ndarray:
        """Bound ε from one-sided Clopper-Pearson intervals."""
        true_rate = np.nan_to_num(beta.ppf(risk, hits, trials - hits + 1))
        false_rate = np.nan_to_num(beta.ppf(1 - risk, false_hits + 1, trials - false_hits), nan=1)
        return np.log(np.maximum((true_rate - delta) / false_rate, 1))

    def above(sorted_scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return trials - np.searchsorted(sorted_scores, thresholds, side="right")

    first, second = scores(pair[0]), scores(pair[1])
    thresholds = np.append(second[-np.geomspace(1, trials, 200).astype(int)], first[trials // 50])
    best = thresholds[bound(above(first, thresholds), above(second, thresholds)).argmax()]
    found = float(bound(above(scores(pair[0]), best), above(scores(pair[1]), best)))
    detectable = float(bound(np.array(trials), np.array(0)))
    return LinkageAudit(found, detectable, confidence, trials, violated=found > epsilon)
