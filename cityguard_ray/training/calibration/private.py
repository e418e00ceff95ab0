"""Fit a public model privately, from noised sums to which each identity adds one term.

The network stays as it is. The sums give its centre, the directions in which one person's images
differ, its projection heads and its score distributions. Each sum is one Gaussian release, so they
compose exactly, also where one is computed from an earlier one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.model.card import ScoreHistogram, TrainingPrivacy
from cityguard_ray.model.folder import Model
from cityguard_ray.privacy.accounting import calibrate_sigma
from cityguard_ray.privacy.randomness import SYSTEM
from cityguard_ray.training.calibration.linear import decomposed, principal_heads
from cityguard_ray.training.calibration.result import SCORE_BINS, Calibration

# Of the whole budget, as μ².
SHARES = {"centre": 0.1, "within": 0.45, "between": 0.3, "impostors": 0.12, "matches": 0.03}
_RELEASE_DIMS = (32, 64, 128)
_HALVED_VARIANCE = 0.003  # The variance is halved in a direction with this share of all variation.
_COUNT_WEIGHT = 0.5
_GROUP = 4  # The mean number of identities that are compared with each other.
_MAX_SPREAD = 0.4  # Of the impostors' scores in one group.
_FRAMES = 8  # Of one identity, for the scores.

Person = tuple[np.ndarray, np.ndarray]  # The earlier and the later half of its cameras' images.


@dataclass(frozen=True)
class NoisedSums:
    multiplier: float  # Of one release that would take the whole budget.

    def deviation(self, name: str) -> float:
        return self.multiplier / SHARES[name] ** 0.5

    def release(self, name: str, total: np.ndarray, sensitivity: float = 1) -> np.ndarray:
        return total + sensitivity * self.deviation(name) * SYSTEM.standard_normal(total.shape)

    def scatter(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Release the rows' scatter matrix. A unit row adds norm 1 to it."""
        scatter = self.release(name, unit(rows).T @ unit(rows))
        return (scatter + scatter.T) / 2


def whiten_privately(
    model: Model, manifest: Manifest, features: np.ndarray, epsilon: float, delta: float
) -> Model:
    """`features` are the raw features of the manifest's rows."""
    sums = NoisedSums(calibrate_sigma(epsilon, delta, sensitivity=1))
    people = _people(manifest, unit(np.nan_to_num(features, posinf=0, neginf=0)).astype(float))
    halves = np.array([[half.mean(axis=0) for half in person] for person in people])
    centre, count = _centre(sums, halves.mean(axis=1))
    whitening = _whitening(sums, halves[:, 0] - halves[:, 1], count)
    between = sums.scatter("between", (halves.mean(axis=1) - centre) @ whitening)
    calibration = Calibration(centre, whitening, principal_heads(between, _RELEASE_DIMS))
    model = calibration.apply(model)

    def embedded(half: np.ndarray, dim: int) -> np.ndarray:
        frames = half[:: -(-len(half) // _FRAMES)]
        return model.project(unit((frames - centre) @ whitening), dim)

    by_dim = [[(embedded(a, d), embedded(b, d)) for a, b in people] for d in model.dims]
    scores = dict(zip(model.dims, _histograms(sums, by_dim, count), strict=True))
    privacy = TrainingPrivacy(
        epsilon=epsilon, delta=delta, noise_multiplier=sums.multiplier, sample_rate=1, steps=1
    )
    return replace(calibration, scores=scores).apply(model, privacy=privacy)


def _people(manifest: Manifest, directions: np.ndarray) -> list[Person]:
    """By the cameras' names, so that no identity's halves depend on who else is in the data."""
    order, labels = np.argsort(manifest.text("camera"), kind="stable"), manifest.codes("identity")
    own = (directions[order[labels[order] == label]] for label in np.unique(labels))
    return [(rows[: -(-len(rows) // 2)], rows[len(rows) // 2 :]) for rows in own]


def _centre(sums: NoisedSums, means: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the centre, and the noised number of identities that is used from here on."""
    totals = np.append(means.sum(axis=0), _COUNT_WEIGHT * len(means))
    totals = sums.release("centre", totals, np.hypot(1, _COUNT_WEIGHT))
    count = max(1.0, totals[-1] / _COUNT_WEIGHT)
    return totals[:-1] / count, count


def _whitening(sums: NoisedSums, differences: np.ndarray, count: float) -> np.ndarray:
    """Shrink the directions that stand out of the noise, whose eigenvalues end at `edge`."""
    seen, directions = decomposed(sums.scatter("within", differences))
    edge = sums.deviation("within") * (2 * len(seen)) ** 0.5
    clear = seen > 1.02 * edge
    true = (seen[clear] + (seen[clear] ** 2 - edge**2) ** 0.5) / 2  # Noise inflates them.
    kept = (1 + true / (_HALVED_VARIANCE * count)) ** -0.5
    return np.eye(len(seen)) - directions[:, clear] * (1 - kept) @ directions[:, clear].T


def _histograms(
    sums: NoisedSums, by_dim: Sequence[Sequence[Person]], count: float
) -> list[ScoreHistogram]:
    """Fit normals after Fisher's transform: impostors about 0, and matches about their mean.

    Each identity draws its group alone, so adding one changes the term of one group.
    """
    groups = int(np.ceil(count / _GROUP))
    drawn = (SYSTEM.random((len(by_dim[0]),)) * groups).astype(int)
    members = [rows for group in range(groups) if len(rows := np.flatnonzero(drawn == group)) > 1]
    spreads = [
        sum(_spread([people[n] for n in rows.tolist()]) for rows in members) for people in by_dim
    ]
    totals = np.array([*spreads, _MAX_SPREAD * len(members)])
    totals = sums.release("impostors", totals, _MAX_SPREAD * len(totals) ** 0.5)
    spreads = (_MAX_SPREAD * totals[:-1] / max(totals[-1], _MAX_SPREAD)).clip(0.02, _MAX_SPREAD)
    matches = np.array([sum((a @ b.T).mean() for a, b in people) for people in by_dim])
    matches = sums.release("matches", matches, len(matches) ** 0.5) / count
    return [
        ScoreHistogram(same=_counts(np.arctanh(match), spread), different=_counts(0, spread))
        for match, spread in zip(matches.clip(0.02, 0.95), spreads, strict=True)
    ]


def _spread(people: Sequence[Person]) -> float:
    """The root mean square of the transformed scores between impostors."""
    scores = [(a @ b.T).ravel() for a, own in people for _, b in people if b is not own]
    transformed = np.arctanh(np.concatenate(scores).clip(-0.99, 0.99))
    return min(float(np.sqrt(np.mean(transformed**2))), _MAX_SPREAD)


def _counts(mean: float, deviation: float) -> list[int]:
    edges = np.arctanh(np.linspace(-1, 1, SCORE_BINS + 1)[1:-1])
    shares = np.diff(np.r_[0, ndtr((edges - mean) / deviation), 1])
    return (1e6 * shares).round().astype(int).tolist()
