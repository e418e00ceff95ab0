"""Compute Rank-k, AP and INP for each query, from similarities that arrive in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cityguard_ray.data.manifest import JUNK, Manifest
from cityguard_ray.data.protocol import Protocol

RANKS = (1, 5, 10)
_CHUNK_VALUES = 1 << 24


@dataclass(frozen=True)
class QueryScores:
    """The scores have one entry for each query that has a true match."""

    identity: np.ndarray
    first_hit: np.ndarray  # Its rank, from 1.
    ap: np.ndarray
    inp: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def columns(self) -> dict[str, np.ndarray]:
        ranks = {f"rank{k}": (self.first_hit <= k).astype(float) for k in RANKS}
        return ranks | {"mAP": self.ap, "mINP": self.inp}

    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.columns().items()}

    def cmc(self, ranks: int = 50) -> list[float]:
        return [float((self.first_hit <= k).mean()) for k in range(1, ranks + 1)]


class Judge:
    """This says which gallery items are a query's true matches, and which are impostors."""

    def __init__(self, query: Manifest, gallery: Manifest) -> None:
        def shared_codes(column: str) -> list[np.ndarray]:
            names = np.concatenate([query.text(column), gallery.text(column)]).astype(str)
            codes = np.where(names == "", -1, np.unique(names, return_inverse=True)[1])
            return np.split(codes, [len(query)])

        self.protocol: Protocol = query.protocol
        self.query_names = query.text("identity")
        self._identities, self.gallery_identities = shared_codes("identity")
        self._cameras, self._gallery_cameras = shared_codes("camera")
        self._paths, self._gallery_paths = shared_codes("path")
        self.camera_filter = len({*query.distinct("camera"), *gallery.distinct("camera")}) > 1
        self._usable = gallery.text("identity") != JUNK
        self._query_cameras = query.text("camera")
        self._usable_by_camera: dict[str, np.ndarray] = {}
        for own, other in self.protocol.ignored_cameras:
            usable = self._usable_by_camera.get(own, self._usable)
            self._usable_by_camera[own] = usable & (gallery.text("camera") != other)

    def __call__(self, query: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the true matches as positions, and the impostors as a mask."""
        usable = self._usable_by_camera.get(self._query_cameras[query], self._usable)
        same = (self.gallery_identities == self._identities[query]) & (self._identities[query] >= 0)
        matches = np.flatnonzero(same & usable)
        if self.camera_filter and self._cameras[query] >= 0:
            matches = matches[self._gallery_cameras[matches] != self._cameras[query]]
        elif self._paths[query] >= 0:
            matches = matches[self._gallery_paths[matches] != self._paths[query]]
        return matches, usable & ~same


def cosine_rows(queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
    """Each query's similarities in turn. No more than 64 MB of them exist at once."""
    step = max(1, _CHUNK_VALUES // max(1, len(gallery)))
    for start in range(0, len(queries), step):
        yield from queries[start : start + step] @ gallery.T


def score_queries(similarities: Iterable[np.ndarray], judge: Judge) -> QueryScores:
    """A tie goes to the impostor, so a model that maps everyone to one point scores nothing."""
    names, results = [], []
    for query, row in enumerate(similarities):
        matches, impostors = judge(query)
        if not len(matches):
            continue
        hits = np.sort(row[matches])[::-1]
        # Only impostors above the worst hit affect a rank, and there are usually few.
        rivals = np.sort(row[impostors & (row >= hits[-1])])
        found = np.arange(1, len(hits) + 1)
        ranks = found + len(rivals) - np.searchsorted(rivals, hits)
        first = ranks[0]
        if judge.protocol.distinct_ranks:
            first = 1 + len(np.unique(judge.gallery_identities[impostors & (row >= hits[0])]))
        names.append(judge.query_names[query])
        results.append((first, (found / ranks).mean(), len(hits) / ranks[-1]))
    return QueryScores(np.array(names, object), *np.array(results).reshape(-1, 3).T)


def pair_histograms(
    similarities: Iterable[np.ndarray], judge: Judge, groups: np.ndarray, bins: int
) -> np.ndarray:
    """Return counts of cosines, as (query group, same or different person, bin over [-1, 1])."""
    counts = np.zeros((groups.max(initial=0) + 1, 2, bins), np.int64)
    for query, row in enumerate(similarities):
        binned = ((row + 1) * (bins / 2)).astype(int).clip(0, bins - 1)
        for kind, chosen in enumerate(judge(query)):
            counts[groups[query], kind] += np.bincount(binned[chosen], minlength=bins)
    return counts
