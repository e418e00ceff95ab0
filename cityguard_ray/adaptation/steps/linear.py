"""The linear fit centres each camera, and whitens what varies within a person."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cityguard_ray.adaptation.pairs.pairing import Pairs
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.data.embeddings import unit
from cityguard_ray.training.calibration.linear import whitening_of

MAX_FITTED_PAIRS = 20_000  # The surest. More would only cost memory.
_CHUNK = 8192


@dataclass(frozen=True)
class Transform:
    """A transform does to a raw feature what `ReidNetwork.finish` does."""

    centres: np.ndarray  # One for each camera, and a last one for any other camera.
    whitening: np.ndarray | None = None

    def __call__(self, features: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        vectors = np.empty_like(features)
        for start in range(0, len(features), _CHUNK):
            rows = slice(start, start + _CHUNK)
            centred = unit(features[rows]) - self.centres[cameras[rows]]
            vectors[rows] = unit(centred if self.whitening is None else centred @ self.whitening)
        return vectors

    def of_tracks(self, tracks: Tracks) -> np.ndarray:
        return self(tracks.means, tracks.cameras)

    def whitened(self, tracks: Tracks, pairs: Pairs, used: np.ndarray, strength: float) -> Self:
        """Shrink the directions in which the `used` tracks' frames and partners differ."""
        pairs = pairs.among(used).take(slice(MAX_FITTED_PAIRS))
        first, second = (
            tracks.means[ends] - self.centres[tracks.cameras[ends]]
            for ends in (pairs.first, pairs.second)
        )
        frames = used[tracks.frame_tracks]
        within = tracks.frames[frames] - tracks.means[tracks.frame_tracks[frames]]
        scatter = _scatter(first - second) / 2 + _scatter(within[within.any(axis=1)])
        whitening = whitening_of(scatter, strength)
        return self if whitening is None else replace(self, whitening=whitening)


def fit_centres(tracks: Tracks, used: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Each camera's mean, and then the overall one.

    The mean of a few tracks is mostly those people's looks. So each is drawn to the overall mean,
    and then to the `known` centres, as far as chance could explain the gap (James and Stein).
    """
    counts = np.bincount(tracks.cameras[used], minlength=len(tracks.camera_names))
    sums = np.zeros((len(counts), tracks.means.shape[1]))
    for camera in np.flatnonzero(counts):
        sums[camera] = tracks.means[used & (tracks.cameras == camera)].sum(axis=0, dtype=float)
    total = max(1, counts.sum())
    overall, means = sums.sum(axis=0) / total, sums / counts.clip(min=1)[:, None]
    squares = np.einsum("td,td->t", tracks.means, tracks.means)[used].sum(dtype=float)
    freedom = total - np.count_nonzero(counts)
    spread = (squares - (sums * means).sum()) / freedom if freedom else np.inf
    variances = spread / np.append(counts, total).clip(min=1e-9)
    centres = _drawn(np.vstack([means, overall]), overall, variances)
    if known is not None:
        centres = _drawn(
            centres, known, np.minimum(variances, _gaps(centres, overall) + variances[-1])
        )
    return centres.astype(np.float32)


def _drawn(estimates: np.ndarray, target: np.ndarray, variances: np.ndarray) -> np.ndarray:
    trust = (1 - variances / _gaps(estimates, target).clip(min=1e-12)).clip(min=0)
    return target + trust[:, None] * (estimates - target)


def _gaps(estimates: np.ndarray, target: np.ndarray) -> np.ndarray:
    return ((estimates - target) ** 2).sum(axis=1)


def _scatter(differences: np.ndarray) -> np.ndarray:
    return differences.T @ differences / max(1, len(differences))
