"""The transit prior says how plausible it is to be seen at two places and times."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, islice, pairwise
from typing import Self

import numpy as np
from pydantic import Field

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.settings import Settings

HORIZON = 3600.0  # Impostors' gaps are taken to be spread evenly over this many seconds.
STRAY = 0.02  # The share of true matches whose gap follows no pattern.
_WALKING_SPEED = 1.0  # Metres per second as the crow flies, which allows for corners and stops.
_MAP_SPREAD = 0.7
_MAP_WEIGHT = 3  # The map counts as this many observed crossings.
_MAP_REACH = 1500.0
_MAX_PAIRS_PER_PERSON = 200
_LEAST_SPREAD = 0.2
_FEWEST_CROSSINGS = 3
# By how much a pattern must explain gaps better than chance, in log likelihood: in all, and each.
_EVIDENCE, _EVIDENCE_EACH = 6.0, 0.1
_LEAST_SHARE = 0.1  # Of either camera's tracks. Fewer may have been missed by a camera in between.
_SHORTCUT = 0.8  # A direct walk takes less than this share of the time of any detour.
_DELAYS = 50
_MOST_LATE = 0.025  # Half of all wrong pairs fall in the horizon's second half, and few right ones.

Pair = tuple[str, str]
Walk = list[tuple[str, float]]  # One person's cameras and times.


class TransitPrior(Settings):
    """The prior knows where people walk between cameras, and how long they take.

    Attributes:
        pairs: For each camera pair, the mean and spread of the logarithm of the gap in seconds.
        onward: For each pair that people walk with no camera in between, the share of the first
            camera's tracks that go to the second, and of the second's that came from the first.
        delays: Evenly spaced quantiles of such a walk's log gap less its pair's mean. Unlike the
            spread, they hold the people who stop on the way.
    """

    pairs: dict[str, dict[str, tuple[float, float]]]
    onward: dict[str, dict[str, tuple[float, float]]] = Field(default_factory=dict)
    delays: tuple[float, ...] = ()

    @classmethod
    def fit(cls, manifest: Manifest) -> Self | None:
        """Start from the map and move towards labelled tracks. None if there is neither.

        Labels may be wrong. Two cameras whose gaps look like impostors' learn nothing from them.
        """
        estimates: dict[Pair, tuple[float, float]] = {}
        if manifest.camera_map:
            names = sorted(manifest.camera_map.cameras)
            distances = manifest.camera_map.distances(names, names)
            for a, b in np.argwhere(np.triu(distances < _MAP_REACH, k=1)):
                mean = math.log(1 + distances[a, b] / _WALKING_SPEED)
                estimates[names[a], names[b]] = (mean, _MAP_SPREAD)
        times = manifest.times[np.isfinite(manifest.times)]
        duration = float(np.ptp(times)) if len(times) else 0.0
        walks, means = _walks(manifest), {}
        for pair, gaps in _observed_gaps(walks).items():
            if learned := _pattern(np.array(gaps), duration, estimates.get(pair)):
                estimates[pair] = learned
                means[pair] = means[pair[::-1]] = learned[0]
        pairs: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
        for (one, other), shape in estimates.items():
            pairs[one][other] = pairs[other][one] = shape
        onward, delays = _legs(walks, means)
        return cls(pairs=pairs, onward=onward, delays=delays) if pairs else None

    def usual_gap(self, one: str, other: str) -> float | None:
        """Return the median seconds between two cameras, if it was learned and not only mapped."""
        mean, spread = self.pairs.get(one, {}).get(other, (0.0, _MAP_SPREAD))
        return None if spread == _MAP_SPREAD else math.expm1(mean)

    def routes(self) -> set[Pair]:
        """Return the directed pairs that people were seen to walk with no camera in between.

        A card of version 1 or 2 has no `onward`. There, these are the walks that beat any detour.
        """
        if self.onward:
            return {(start, end) for start, ends in self.onward.items() for end in ends}
        gaps = {
            start: {end: gap for end in ends if (gap := self.usual_gap(start, end)) is not None}
            for start, ends in self.pairs.items()
        }
        return {
            (start, end)
            for start, own in gaps.items()
            for end, gap in own.items()
            if all(gap < _SHORTCUT * (own[via] + gaps[via].get(end, math.inf)) for via in own)
        }

    def log_odds(
        self, camera: str, time: float, cameras: Sequence[str] | np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Log likelihood ratio of one person against impostors; 0 where nothing is known."""
        known = self.pairs.get(camera, {})
        shapes = [known.get(other, (np.nan, np.nan)) for other in cameras]
        mean, spread = np.array(shapes).reshape(-1, 2).T
        return np.nan_to_num(np.log((1 - STRAY) * gap_ratio(times - time, mean, spread) + STRAY))


def gap_ratio(gaps: np.ndarray, mean: np.ndarray | float, spread: np.ndarray | float) -> np.ndarray:
    """Return how many times as likely each gap is for one person as for impostors."""
    log_gap = np.log1p(np.abs(gaps))
    density = np.exp(-(((log_gap - mean) / spread) ** 2) / 2 - log_gap)
    return density * HORIZON / (spread * math.sqrt(2 * math.pi))


def _pattern(
    gaps: np.ndarray, duration: float, mapped: tuple[float, float] | None
) -> tuple[float, float] | None:
    """The mean and spread of the true crossings among gaps that also hold wrong pairs, by EM."""
    if len(gaps) < _FEWEST_CROSSINGS:
        return None
    # In a short recording even impostors are never far apart: their gaps thin out towards its end.
    duration += 1
    reach = min(duration, HORIZON)
    chance = HORIZON * (duration - gaps) / (reach * (duration - reach / 2))
    logs = np.log1p(gaps)

    def shape(true: np.ndarray, start: tuple[float, float] | None) -> tuple[float, float]:
        mean, spread = start or (true @ logs / true.sum(), 1.0)
        total = true.sum() + _MAP_WEIGHT
        mean = (true @ logs + _MAP_WEIGHT * mean) / total
        variance = (true @ (logs - mean) ** 2 + _MAP_WEIGHT * spread**2) / total
        return float(mean), max(math.sqrt(variance), _LEAST_SPREAD)

    starts = np.quantile(logs, np.linspace(0.05, 0.95, 10))[:, None]
    best = np.log1p(gap_ratio(gaps, starts, 0.5) / chance).sum(axis=1).argmax()
    share, found = 0.5, (float(starts[best, 0]), 0.5)
    for _ in range(20):
        walked = share * gap_ratio(gaps, *found) / chance
        true = walked / (walked + 1 - share)
        share, found = (true.sum() + 0.5) / (len(gaps) + 1), shape(true, None)
    evidence = np.log(share * gap_ratio(gaps, *found) / chance + 1 - share).sum()
    return shape(true, mapped) if evidence > _EVIDENCE + _EVIDENCE_EACH * len(gaps) else None


def _walks(manifest: Manifest) -> list[Walk]:
    identities, cameras, times = manifest.text("identity"), manifest.text("camera"), manifest.times
    sightings = defaultdict(list)
    for first, *_ in manifest.tracks():
        if identities[first] and cameras[first] and np.isfinite(times[first]):
            sightings[identities[first]].append((cameras[first], times[first]))
    return list(sightings.values())


def _observed_gaps(walks: Sequence[Walk]) -> dict[Pair, list[float]]:
    gaps = defaultdict(list)
    for seen in walks:
        for (one, start), (other, end) in islice(combinations(seen, 2), _MAX_PAIRS_PER_PERSON):
            if one != other and abs(end - start) < HORIZON:
                gaps[min(one, other), max(one, other)].append(abs(end - start))
    return gaps


def _legs(
    walks: Sequence[Walk], means: Mapping[Pair, float]
) -> tuple[dict[str, dict[str, tuple[float, float]]], tuple[float, ...]]:
    """Fit `onward` and `delays`. Both are rounded, so that they give back no count and no time."""
    tracks, legs = Counter(camera for seen in walks for camera, _ in seen), defaultdict(list)
    for seen in walks:
        for (one, start), (other, end) in pairwise(sorted(seen, key=lambda each: each[1])):
            if (one, other) in means and end - start < HORIZON:
                legs[one, other].append(end - start)
    onward: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    delays, late = [], 0
    for (one, other), gaps in legs.items():
        leaving, arriving = (round(20 * len(gaps) / tracks[end]) / 20 for end in (one, other))
        if len(gaps) >= _FEWEST_CROSSINGS and max(leaving, arriving) >= _LEAST_SHARE:
            onward[one][other] = leaving, arriving
            delays += [math.log1p(gap) - means[one, other] for gap in gaps]
            late += sum(gap > HORIZON / 2 for gap in gaps)
    if len(delays) < _DELAYS or late > _MOST_LATE * len(delays):
        return onward, ()
    return onward, tuple(np.quantile(delays, (np.arange(_DELAYS) + 0.5) / _DELAYS).round(2))
