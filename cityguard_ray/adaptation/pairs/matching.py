"""Pair a whole site: each round's pairs improve the vectors and the prior of the next."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cityguard_ray.adaptation.pairs.chances import first_evidence, with_chances
from cityguard_ray.adaptation.pairs.pairing import Pairs, duplicates, pair_tracks
from cityguard_ray.adaptation.pairs.people import number_people
from cityguard_ray.adaptation.steps.linear import Transform, fit_centres
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.model.transit import TransitPrior

_ROUNDS = 2  # A third only confirms the second's wrong pairs.


@dataclass(frozen=True)
class Matching:
    """A matching holds a site's pairs, weighted by their chances, and the people that they make."""

    pairs: Pairs
    people: np.ndarray  # A number for each track.
    prior: TransitPrior | None = None
    evidence: Pairs = field(default_factory=Pairs.of)  # All candidates, as they were first found.

    def take(self, chosen: np.ndarray) -> Self:
        """Keep the tracks of a mask, as `Tracks.take` does."""
        position = chosen.cumsum() - 1
        pairs, evidence = (
            Pairs(position[kept.first], position[kept.second], kept.weight)
            for kept in (self.pairs.among(chosen), self.evidence.among(chosen))
        )
        return type(self)(pairs, self.people[chosen], self.prior, evidence)

    @property
    def chances(self) -> np.ndarray:
        """Return the chance of each track's surest pair, or 1 if it has none."""
        chances = np.ones(len(self.people))
        ends = np.stack([self.pairs.first, self.pairs.second], axis=1)[::-1].ravel()
        chances[ends] = self.pairs.weight[::-1].repeat(2)
        return chances


def match_site(
    tracks: Tracks, whitening: float, earlier: Pairs | None = None, least: float = 0.5
) -> Matching:
    """Pair a site's tracks, keeping the pairs whose chance is at least `least`.

    `earlier` is the evidence of a matching that the network has since been trained on.
    """
    everything = np.ones(len(tracks), bool)
    centred = Transform(fit_centres(tracks, everything))
    matching = Matching(Pairs.of(), np.arange(len(tracks)), evidence=earlier or Pairs.of())
    for _ in range(_ROUNDS):
        vectors = centred.whitened(tracks, matching.pairs, everything, whitening).of_tracks(tracks)
        matching = match_vectors(tracks, vectors, matching.prior, matching.evidence, least)
    return matching


def match_vectors(
    tracks: Tracks,
    vectors: np.ndarray,
    prior: TransitPrior | None,
    earlier: Pairs | None = None,
    least: float = 0.5,
) -> Matching:
    """Pair tracks by these vectors. The result's prior is fitted to its own people and the map."""
    evidence = first_evidence(pair_tracks(tracks, vectors, prior), earlier or Pairs.of())
    pairs = with_chances(evidence, len(tracks))
    pairs = pairs.take(pairs.weight >= least)
    people = number_people(tracks, vectors, pairs, duplicates(tracks, vectors))
    if not (np.isfinite(tracks.spans).any() or tracks.manifest.camera_map):
        return Matching(pairs, people, evidence=evidence)
    labelled = tracks.manifest.with_text("identity", people[tracks.row_tracks].astype(str).tolist())
    return Matching(pairs, people, TransitPrior.fit(labelled), evidence)


def group_crops(crops: Tracks, vectors: np.ndarray) -> np.ndarray:
    """Group the near copies in one camera, which stand in for a track without a tracker."""
    return number_people(crops, vectors, duplicates(crops, vectors), lone_crops=True)
