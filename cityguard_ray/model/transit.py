"""The transit-time prior: how plausible is it to be seen at these two places and times?"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, islice
from typing import Self

import numpy as np

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.settings import Settings

HORIZON = 3600.0  # Strangers' gaps are taken to be spread evenly over this many seconds.
_WALKING_SPEED = 1.0  # Metres per second as the crow flies, which allows for corners and stops.
_MAP_SPREAD = 0.7
_MAP_WEIGHT = 3  # The map counts as this many observed crossings.
_MAP_REACH = 1500.0
_STRAY = 0.02  # The share of true matches whose gap follows no pattern.
_MAX_PAIRS_PER_PERSON = 200


class TransitPrior(Settings):
    """For each camera pair, the mean and spread of the logarithm of the gap in seconds."""

    pairs: dict[str, dict[str, tuple[float, float]]]

    @classmethod
    def fit(cls, manifest: Manifest) -> Self | None:
        """Start from the map and move towards labelled tracks. None if there is neither."""
        estimates: dict[tuple[str, str], tuple[float, float, int]] = {}
        if manifest.camera_map:
            names = sorted(manifest.camera_map.cameras)
            distances = manifest.camera_map.distances(names, names)
            for a, b in np.argwhere(np.triu(distances < _MAP_REACH, k=1)):
                mean = math.log(1 + distances[a, b] / _WALKING_SPEED)
                estimates[names[a], names[b]] = (mean, _MAP_SPREAD, _MAP_WEIGHT)
        for pair, gaps in _observed_gaps(manifest).items():
            logs = np.log1p(gaps)
            mean, spread, weight = estimates.get(pair, (logs.mean(), 1.0, _MAP_WEIGHT))
            total = len(logs) + weight
            mean = (logs.sum() + weight * mean) / total
            spread = math.sqrt((((logs - mean) ** 2).sum() + weight * spread**2) / total)
            estimates[pair] = (mean, spread, total)
        pairs: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
        for (one, other), (mean, spread, _) in estimates.items():
            pairs[one][other] = pairs[other][one] = (float(mean), max(spread, 0.2))
        return cls(pairs=pairs) if pairs else None

    def log_odds(
        self, camera: str, time: float, cameras: Sequence[str] | np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Log likelihood ratio of one person against strangers; 0 where nothing is known."""
        known = self.pairs.get(camera, {})
        shapes = [known.get(other, (np.nan, np.nan)) for other in cameras]
        mean, spread = np.array(shapes).reshape(-1, 2).T
        log_gap = np.log1p(np.abs(times - time))
        density = np.exp(-(((log_gap - mean) / spread) ** 2) / 2 - log_gap)
        density /= spread * math.sqrt(2 * math.pi)
        return np.nan_to_num(np.log((1 - _STRAY) * density * HORIZON + _STRAY))


def _observed_gaps(manifest: Manifest) -> dict[tuple[str, str], list[float]]:
    identities, cameras, times = manifest.text("identity"), manifest.text("camera"), manifest.times
    sightings = defaultdict(list)
    for first, *_ in manifest.tracks():
        if identities[first] and cameras[first] and np.isfinite(times[first]):
            sightings[identities[first]].append((cameras[first], times[first]))
    gaps = defaultdict(list)
    for seen in sightings.values():
        for (one, start), (other, end) in islice(combinations(seen, 2), _MAX_PAIRS_PER_PERSON):
            if one != other and abs(end - start) < HORIZON:
                gaps[min(one, other), max(one, other)].append(abs(end - start))
    return gaps
