"""Release heads and score histograms without labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from cityguard_ray.adaptation.checks import Candidate, Fold
from cityguard_ray.adaptation.linear import MAX_FITTED_PAIRS, Transform
from cityguard_ray.adaptation.matching import Matching
from cityguard_ray.adaptation.pairing import Pairs
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.data.embeddings import unit
from cityguard_ray.model.card import ScoreHistogram
from cityguard_ray.training.calibration import SCORE_BINS

MIN_STRANGERS = 100  # Pairs of tracks.
_MIN_SAME = 5


def fit_heads(
    tracks: Tracks, transform: Transform, pairs: Pairs, used: np.ndarray, dims: Sequence[int]
) -> dict[int, np.ndarray]:
    """The directions in which frames vary most and paired tracks agree most.

    On real crops this is as good under noise as a head that is trained with the noise.
    """
    chosen = used[tracks.frame_tracks]
    frames = transform(tracks.frames[chosen], tracks.cameras[tracks.frame_tracks[chosen]])
    pairs = pairs.among(used).take(slice(MAX_FITTED_PAIRS))
    first, second = (
        transform(tracks.means[ends], tracks.cameras[ends]) for ends in (pairs.first, pairs.second)
    )
    agreement = first.T @ second / max(1, len(pairs))
    scatter = frames.T @ frames / max(1, len(frames)) + (agreement + agreement.T) / 2
    directions = np.linalg.eigh(scatter.astype(float))[1][:, ::-1].astype(np.float32)
    return {dim: directions[:, :dim].copy() for dim in dims if 2 <= dim < len(directions)}


def score_histograms(
    candidate: Candidate, matching: Matching, dims: Sequence[int]
) -> dict[int, ScoreHistogram]:
    """Cosines of held-out queries against the tracks. Empty if there are too few to go by."""
    tracks = candidate.tracks
    counts: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((2, 2, SCORE_BINS), int))
    strangers = matches = 0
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
        matches, strangers = matches + same.sum(), strangers + different.sum()
    if matches < _MIN_SAME or strangers < MIN_STRANGERS:
        return {}
    # In one camera, a track's only true match is itself, which says nothing of a crossing.
    crossed = len(np.unique(tracks.cameras)) > 1
    return {
        dim: _histogram(frames + whole, _histogram(whole) if crossed else None)
        for dim, (frames, whole) in counts.items()
    }


def camera_bias(candidate: Candidate, people: np.ndarray) -> list[float | None]:
    """For each camera, how much higher a stranger scores in it than in the other cameras."""
    cameras = candidate.tracks.cameras
    sums, counts = np.zeros((2, 2, len(candidate.tracks.camera_names)))
    for fold in candidate.folds:
        owners, cosines = fold.query_tracks, fold.queries @ fold.tracks.T
        # Held-out queries are compared with tracks that the fit has not seen either.
        strangers = (people[owners, None] != people) & fold.held
        within = cameras[owners, None] == cameras
        for side, chosen in enumerate((strangers & within, strangers & ~within)):
            np.add.at(sums[side], cameras[owners], (cosines * chosen).sum(axis=1))
            np.add.at(counts[side], cameras[owners], chosen.sum(axis=1))
    within_means, other_means = sums / counts.clip(min=1)
    biases = (within_means - other_means).tolist()
    return [bias if counts[:, camera].all() else None for camera, bias in enumerate(biases)]


def _histogram(counts: np.ndarray, tracks: ScoreHistogram | None = None) -> ScoreHistogram:
    same, different = counts.tolist()
    return ScoreHistogram(same=same, different=different, tracks=tracks)


def _queries(fold: Fold) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A search brings one picture or several, so single frames and whole tracks count equally."""
    yield fold.queries, fold.query_tracks
    yield fold.tracks[fold.query_tracks], fold.query_tracks


def _same_and_different(
    tracks: Tracks, people: np.ndarray, owners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two (queries, tracks) masks. Paired tracks are left out of the strangers."""
    everyone = np.arange(len(tracks))
    if len(np.unique(tracks.cameras)) > 1:
        same = people[owners, None] == people
        return same & (owners[:, None] != everyone), ~same
    # In one camera nothing is paired, and only tracks that overlap are known to be strangers.
    itself = owners[:, None] == everyone
    return itself & (tracks.sizes > 1), tracks.overlap(owners[:, None], everyone) & ~itself
