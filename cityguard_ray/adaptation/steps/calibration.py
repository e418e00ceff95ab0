"""Fit projection heads and score histograms without labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cityguard_ray.adaptation.pairs.matching import Matching
from cityguard_ray.adaptation.pairs.pairing import Pairs
from cityguard_ray.adaptation.steps.checks import Candidate, Fold
from cityguard_ray.adaptation.steps.linear import MAX_FITTED_PAIRS, Transform
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.data.embeddings import unit
from cityguard_ray.model.card import ScoreHistogram
from cityguard_ray.training.calibration.heads import trained_heads
from cityguard_ray.training.calibration.linear import principal_heads
from cityguard_ray.training.calibration.result import SCORE_BINS, histogram_of

MIN_IMPOSTORS = 100  # Pairs of tracks.
_MIN_SAME = 5


def fit_heads(
    tracks: Tracks, transform: Transform, pairs: Pairs, used: np.ndarray, dims: Sequence[int]
) -> dict[int, np.ndarray]:
    """Return the directions in which frames vary most and paired tracks agree most."""
    chosen = used[tracks.frame_tracks]
    frames = transform(tracks.frames[chosen], tracks.cameras[tracks.frame_tracks[chosen]])
    pairs = pairs.among(used).take(slice(MAX_FITTED_PAIRS))
    first, second = (
        transform(tracks.means[ends], tracks.cameras[ends]) for ends in (pairs.first, pairs.second)
    )
    agreement = first.T @ second / max(1, len(pairs))
    scatter = frames.T @ frames / max(1, len(frames)) + (agreement + agreement.T) / 2
    return principal_heads(scatter, dims)


def final_heads(
    tracks: Tracks, transform: Transform, matching: Matching, dims: Sequence[int], steps: int
) -> dict[int, np.ndarray]:
    """Fit the heads to every track, and train them under noise on the paired people's frames."""
    heads = fit_heads(tracks, transform, matching.pairs, np.ones(len(tracks), bool), dims)
    paired = np.isin(tracks.frame_tracks, np.r_[matching.pairs.first, matching.pairs.second])
    cameras, people = (of[tracks.frame_tracks[paired]] for of in (tracks.cameras, matching.people))
    return trained_heads(heads, transform(tracks.frames[paired], cameras), people, cameras, steps)


def score_histograms(
    candidate: Candidate, matching: Matching, dims: Sequence[int]
) -> dict[int, ScoreHistogram]:
    """Count the cosines of held-out queries against the tracks, unless there are too few."""
    tracks = candidate.tracks
    counts: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((2, 2, SCORE_BINS), int))
    impostors = matches = 0
    for fold in candidate.folds:
        heads = fit_heads(tracks, fold.transform, matching.pairs, ~fold.held, dims)
        for pooled, (queries, owners) in enumerate(_queries(fold)):
            kinds = _same_and_different(tracks, matching.people, owners)
            for dim, head in (heads | {queries.shape[1]: None}).items():
                asked, stored = (
                    v if head is None else unit(v @ head) for v in (queries, fold.tracks)
                )
                cosines = (asked @ stored.T).clip(-1, 1)
                found = [np.histogram(cosines[kind], SCORE_BINS, (-1, 1))[0] for kind in kinds]
                counts[dim][pooled] += found
        same, different = _same_and_different(tracks, matching.people, np.flatnonzero(fold.held))
        matches, impostors = matches + same.sum(), impostors + different.sum()
    if matches < _MIN_SAME or impostors < MIN_IMPOSTORS:
        return {}
    # In one camera, a track's only true match is itself, which says nothing of a crossing.
    crossed = len(np.unique(tracks.cameras)) > 1
    return {
        dim: histogram_of(frames + whole, histogram_of(whole) if crossed else None)
        for dim, (frames, whole) in counts.items()
    }


def camera_bias(candidate: Candidate, people: np.ndarray) -> list[float | None]:
    """Return how much higher an impostor scores within each camera than across cameras."""
    cameras = candidate.tracks.cameras
    sums, counts = np.zeros((2, 2, len(candidate.tracks.camera_names)))
    for fold in candidate.folds:
        owners, cosines = fold.query_tracks, fold.queries @ fold.tracks.T
        # Held-out queries are compared with tracks that the fit has not seen either.
        impostors = (people[owners, None] != people) & fold.held
        within = cameras[owners, None] == cameras
        for side, chosen in enumerate((impostors & within, impostors & ~within)):
            np.add.at(sums[side], cameras[owners], (cosines * chosen).sum(axis=1))
            np.add.at(counts[side], cameras[owners], chosen.sum(axis=1))
    within_means, other_means = sums / counts.clip(min=1)
    biases = (within_means - other_means).tolist()
    return [bias if counts[:, camera].all() else None for camera, bias in enumerate(biases)]


def _queries(fold: Fold) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A search brings one picture or several, so single frames and whole tracks count equally."""
    yield fold.queries, fold.query_tracks
    yield fold.tracks[fold.query_tracks], fold.query_tracks


def _same_and_different(
    tracks: Tracks, people: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (queries, tracks) masks. Paired tracks are left out of the impostors."""
    everyone = np.arange(len(tracks))
    if len(np.unique(tracks.cameras)) > 1:
        same = people[owners, None] == people
        return same & (owners[:, None] != everyone), ~same
    # In one camera nothing is paired, and only tracks that overlap are known to be impostors.
    itself = owners[:, None] == everyone
    return itself & (tracks.sizes > 1), tracks.overlap(owners[:, None], everyone) & ~itself
