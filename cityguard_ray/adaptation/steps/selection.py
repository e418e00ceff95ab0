"""Fit each linear step, and keep those that the check shows to help."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cityguard_ray.adaptation.pairs.matching import Matching
from cityguard_ray.adaptation.pairs.pairing import BLOCK
from cityguard_ray.adaptation.steps.checks import Candidate, Check, compare, folds_of
from cityguard_ray.adaptation.steps.linear import Transform, fit_centres
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.model.site import Step

MIN_TRACKS = 8
MIN_GAIN = 0.01  # In the check. A smaller one can be noise.
_TOLERATED_LOSS = 0.005
Fit = Callable[[Tracks, Matching, np.ndarray], Transform]


@dataclass(frozen=True)
class Decision:
    step: Step
    kept: bool
    check: Check | None  # None: too few pairs were held out to tell.


@dataclass(frozen=True)
class Site:
    """A site holds tracks under one network, and the people that the checks hold out in turn."""

    tracks: Tracks
    matching: Matching
    sample: np.ndarray  # The tracks that the checks look at: all of them, except at a large site.
    held_out: list[np.ndarray]  # Masks within the sample.

    @classmethod
    def of(cls, tracks: Tracks, matching: Matching, unseen: np.ndarray | None = None) -> Self:
        """`unseen` are the tracks that the network was not trained on, if it was trained here."""
        people = matching.people
        order = np.random.default_rng(0).permutation(people.max() + 1)[people]
        if unseen is not None:
            order[unseen] = -1
        sample = order <= np.sort(order)[:BLOCK][-1]
        return cls(
            tracks,
            matching,
            sample,
            folds_of(people[sample]) if unseen is None else [unseen[sample]],
        )

    @property
    def people(self) -> np.ndarray:
        """Return the person of each track in the sample."""
        return self.matching.people[self.sample]

    def seen_as(self, other: "Site") -> Self:
        """Return the same held-out people, under the network of `other`."""
        return replace(self, tracks=other.tracks, matching=other.matching)

    def candidate(self, fit: Fit) -> Candidate:
        tracks, matching = self.tracks.take(self.sample), self.matching.take(self.sample)
        return Candidate(
            tracks, lambda used: fit(tracks, matching, used), self.held_out, matching.prior
        )

    def compare(self, before: Candidate, after: Candidate) -> Check | None:
        return compare(before, after, self.people)


@dataclass(frozen=True)
class Selection:
    site: Site
    fit: Fit
    candidate: Candidate
    decisions: tuple[Decision, ...] = ()

    @classmethod
    def of(cls, site: Site, fit: Fit) -> Self:
        return cls(site, fit, site.candidate(fit))

    def transform(self) -> Transform:
        """Fit the transform to every track."""
        tracks = self.site.tracks
        return self.fit(tracks, self.site.matching, np.ones(len(tracks), bool))

    def trying(self, step: Step, fit: Fit, safe: bool) -> Self:
        """A `safe` step is kept unless the check shows harm. Any other must show a gain."""
        candidate = self.site.candidate(fit)
        check = self.site.compare(self.candidate, candidate)
        kept = (
            check.after - check.before > (-_TOLERATED_LOSS if safe else MIN_GAIN) if check else safe
        )
        decided = replace(self, decisions=(*self.decisions, Decision(step, kept, check)))
        return replace(decided, fit=fit, candidate=candidate) if kept else decided

    def trying_whitening(self, strength: float) -> Self:
        def whiten(tracks: Tracks, matching: Matching, used: np.ndarray) -> Transform:
            return self.fit(tracks, matching, used).whitened(tracks, matching.pairs, used, strength)

        return self.trying("whitening", whiten, safe=False) if strength else self


def select_after_training(site: Site, whitening: float) -> Selection:
    """A network that was trained here has no centres of its own, so centring needs no check."""
    centred = Selection.of(site, lambda tracks, _, used: Transform(fit_centres(tracks, used)))
    return replace(centred, decisions=(Decision("centring", True, None),)).trying_whitening(
        whitening
    )


def select_linear(start: Selection, whitening: float) -> Selection:
    first = start.transform()

    def centre(tracks: Tracks, _: Matching, used: np.ndarray) -> Transform:
        return replace(first, centres=fit_centres(tracks, used, first.centres))

    enough = len(start.site.tracks) >= MIN_TRACKS
    return start.trying("centring", centre, safe=enough).trying_whitening(whitening)
