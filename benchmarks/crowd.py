"""Synthetic vectors of a crowd, as many as a benchmark needs."""

import numpy as np

from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery

CAMERAS = 100
_STYLES, _TRACKS_PER_PERSON, _VARIATION, _COMMIT = 1000, 8, 0.6, 5000


class Crowd:
    """People cluster around styles of dress, and each sighting varies about its person."""

    def __init__(self, tracks: int, dim: int) -> None:
        self.tracks, self._dim, self._rng = tracks, dim, np.random.default_rng(0)
        count = tracks // _TRACKS_PER_PERSON
        styles = self._directions(_STYLES)[self._rng.integers(_STYLES, size=count)]
        self._people = unit(styles + self._directions(count))

    def sightings(self, count: int) -> np.ndarray:
        who = self._rng.integers(len(self._people), size=count)
        return unit(self._people[who] + _VARIATION * self._directions(count))

    def fill(self, gallery: Gallery) -> None:
        """Through the product's own noise and ledger. It goes on where an earlier call stopped."""
        for start in range(records.count(gallery), self.tracks, _COMMIT):
            numbers = range(start, min(start + _COMMIT, self.tracks))
            tracks = [records.Track(f"track-{n}", f"cam{n % CAMERAS}", n, "") for n in numbers]
            records.add(gallery, tracks, self.sightings(len(tracks)))

    def _directions(self, count: int) -> np.ndarray:
        return unit(self._rng.standard_normal((count, self._dim), np.float32))
