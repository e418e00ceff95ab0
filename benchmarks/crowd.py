"""Synthetic vectors of a crowd, as many as a benchmark needs."""

import numpy as np

from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery import records
from cityguard_ray.gallery.store.sql import take_sequence
from cityguard_ray.gallery.store.tables import cameras, rows, vectors
from cityguard_ray.library.gallery import Gallery

CAMERAS = 100
_STYLES, _TRACKS_PER_PERSON, _VARIATION, _COMMIT, _POURED = 1000, 8, 0.6, 5000, 100_000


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

    def pour(self, gallery: Gallery, first: float = 0, step: float = 1) -> None:
        """Fill it without charging or logging, with a record every `step` seconds from `first`."""
        store, mechanism = gallery.store, gallery.mechanism
        for start in range(records.count(gallery), self.tracks, _POURED):
            clean = self.sightings(min(_POURED, self.tracks - start))
            noised = mechanism.release(clean, self._rng).astype(vectors.VECTOR_TYPE)
            with store.write() as db:
                new = [
                    rows.Record(
                        n, 0, n, f"track-{n}", f"cam{n % CAMERAS}", at, at, b"", v.tobytes()
                    )
                    for n, v in zip(take_sequence(db, len(clean)), noised, strict=True)
                    for at in [first + (n - 1) * step]
                ]
                vectors.put(db, [rows.sealed_vector(store.vault, record) for record in new])
                rows.insert(store, db, new)
                cameras.count(store, db, new, 1)

    def _directions(self, count: int) -> np.ndarray:
        return unit(self._rng.standard_normal((count, self._dim), np.float32))
