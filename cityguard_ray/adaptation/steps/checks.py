"""Judge a step of the adaptation without labels, on tracks that the step was not fitted to.

A held-out frame searches the site's tracks. The better the model, the nearer to the top come
the tracks that were paired with the frame's own. Both rivals' pairs count, to favour neither.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cityguard_ray.adaptation.pairs.pairing import Pairs, pair_tracks
from cityguard_ray.adaptation.steps.linear import Transform
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.model.transit import TransitPrior

MIN_PAIRS = 6
_FOLDS = 4
_QUERIES_PER_FOLD = 1000


@dataclass(frozen=True)
class Fold:
    """A fold holds the vectors of a transform that was fitted without the `held` tracks."""

    held: np.ndarray
    transform: Transform
    tracks: np.ndarray
    queries: np.ndarray  # Frames of the held tracks.
    query_tracks: np.ndarray


@dataclass(frozen=True)
class Candidate:
    """A candidate is one way to embed the site.

    `fit` takes a mask of the tracks that it may learn from.
    """

    tracks: Tracks
    fit: Callable[[np.ndarray], Transform]
    held_out: Sequence[np.ndarray]
    prior: TransitPrior | None = None

    @cached_property
    def folds(self) -> list[Fold]:
        tracks, folds = self.tracks, []
        for held in self.held_out:
            transform = self.fit(~held)
            frames = np.flatnonzero(held[tracks.frame_tracks])
            frames = frames[:: len(frames) // _QUERIES_PER_FOLD + 1]
            owners = tracks.frame_tracks[frames]
            queries = transform(tracks.frames[frames], tracks.cameras[owners])
            folds.append(Fold(held, transform, transform.of_tracks(tracks), queries, owners))
        return folds

    @cached_property
    def pairs(self) -> Pairs:
        """Return those of each fold's held tracks, which its transform has not learned by heart."""
        found = (
            (fold.held, pair_tracks(self.tracks, fold.tracks, self.prior)) for fold in self.folds
        )
        return Pairs.of(
            *(pairs.take(held[pairs.first] | held[pairs.second]) for held, pairs in found)
        )


@dataclass(frozen=True)
class Check:
    """A check holds the paired tracks' mean reciprocal ranks, without and with a step."""

    pairs: int
    before: float
    after: float
    error: float = 0.0  # The standard error of their difference.

    @property
    def shows_harm(self) -> bool:
        """Tell whether the step lost more than chance explains."""
        return self.after < self.before - self.error


def folds_of(people: np.ndarray) -> list[np.ndarray]:
    """Make masks of tracks that keep each person together."""
    numbers = np.unique(people, return_inverse=True)[1]
    fold = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % _FOLDS
    return [held for number in range(_FOLDS) if 0 < (held := fold == number).sum() < len(people)]


def compare(before: Candidate, after: Candidate, people: np.ndarray) -> Check | None:
    """Both hold out the same tracks. None if these have too few pairs to tell."""
    pairs = Pairs.of(before.pairs, after.pairs)
    if len(pairs) < MIN_PAIRS:
        return None
    old, new = (1 / np.array(list(_ranks(each, pairs, people))) for each in (before, after))
    if not len(old):
        return None
    # The frames of a pair are alike, so it is the pairs that count as draws.
    error = np.std(new - old) / len(pairs) ** 0.5
    return Check(len(pairs), float(old.mean()), float(new.mean()), float(error))


def _ranks(candidate: Candidate, pairs: Pairs, people: np.ndarray) -> Iterator[int]:
    shape = (len(people),) * 2
    partners = sparse.csr_array((pairs.weight, (pairs.first, pairs.second)), shape)
    partners = (partners + partners.T).tolil().rows
    for fold in candidate.folds:
        for track, cosines in zip(fold.query_tracks, fold.queries @ fold.tracks.T, strict=True):
            impostors = people != people[track]
            impostors[partners[track]] = False
            for partner in partners[track]:
                yield 1 + int((cosines[impostors] >= cosines[partner]).sum())
