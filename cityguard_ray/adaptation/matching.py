"""Pairing a whole site: each round's pairs improve the vectors and the prior of the next."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cityguard_ray.adaptation.linear import Transform, fit_centres
from cityguard_ray.adaptation.pairing import Pairs, duplicates, pair_tracks
from cityguard_ray.adaptation.people import number_people
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.model.transit import TransitPrior

_ROUNDS = 2  # A third only confirms the second's wrong pairs.


@dataclass(frozen=True)
class Matching:
    pairs: Pairs
    people: np.ndarray  # A number for each track.
    prior: TransitPrior | None = None

    def take(self, chosen: np.ndarray) -> Self:
        """For `Tracks.take` with the same mask."""
        pairs, position = self.pairs.among(chosen), chosen.cumsum() - 1
        moved = Pairs(position[pairs.first], position[pairs.second], pairs.weight)
        return type(self)(moved, self.people[chosen], self.prior)


def match_site(tracks: Tracks, whitening: float) -> Matching:
    everything = np.ones(len(tracks), bool)
    centred = Transform(fit_centres(tracks, everything))
    matching = Matching(Pairs.of(), np.arange(len(tracks)))
    for _ in range(_ROUNDS):
        vectors = centred.whitened(tracks, matching.pairs, everything, whitening).of_tracks(tracks)
        matching = match_vectors(tracks, vectors, matching.prior)
    return matching


def match_vectors(tracks: Tracks, vectors: np.ndarray, prior: TransitPrior | None) -> Matching:
    """The result's prior is fitted to its own people, and to the camera map."""
    pairs = pair_tracks(tracks, vectors, prior)
    people = number_people(tracks, vectors, pairs, duplicates(tracks, vectors))
    if not (np.isfinite(tracks.spans).any() or tracks.manifest.camera_map):
        return Matching(pairs, people)
    labelled = tracks.manifest.with_text("identity", people[tracks.row_tracks].astype(str).tolist())
    return Matching(pairs, people, TransitPrior.fit(labelled))


def group_crops(crops: Tracks, vectors: np.ndarray) -> np.ndarray:
    """Without a tracker, the near copies in one camera stand in for a track."""
    return number_people(crops, vectors, duplicates(crops, vectors), lone_crops=True)
