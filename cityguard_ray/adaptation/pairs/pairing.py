"""Find the tracks that show one person, from their vectors, cameras and times alone.

A track has at most one partner in each other camera, and may well have none. What an impostor
can score is read off the runners-up: the second-best track of a camera is not the partner.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.model.transit import TransitPrior

BLOCK = 6000  # Tracks are compared within blocks of at most this many.
_SPILL = 0.55  # Each half of a divided block gets this share, so that the halves overlap.
_NEIGHBOURS = 32
_MAX_CAMERAS_PASSED = 8
_RUNNERS_UP = 5
_SHARPNESS = 1.6  # Partners become commoner as impostors become rarer, so the odds rise faster.
_NO_PARTNER = 0.6  # The quantile of the best runners-up at which a pair is as likely as not.
_DUPLICATE = 0.95  # The quantile of the best scores in other cameras that a duplicate exceeds.
_ITERATIONS = 10


@dataclass(frozen=True)
class Pairs:
    """Pairs hold the positions of paired tracks, with the surest pair first."""

    first: np.ndarray
    second: np.ndarray
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    @classmethod
    def of(cls, *parts: "Pairs") -> Self:
        """Keep each pair once, with its highest weight."""
        first, second, weight = (
            np.concatenate([np.zeros(0, kind), *(getattr(part, name) for part in parts)])
            for name, kind in (("first", int), ("second", int), ("weight", float))
        )
        order = np.argsort(-weight, kind="stable")
        ends = np.sort([first[order], second[order]], axis=0)
        kept = np.sort(np.unique(ends, axis=1, return_index=True)[1])
        return cls(ends[0, kept], ends[1, kept], weight[order][kept])

    def take(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.first[chosen], self.second[chosen], self.weight[chosen])

    def among(self, tracks: np.ndarray) -> Self:
        """Keep the pairs that have both ends in a mask of tracks."""
        return self.take(tracks[self.first] & tracks[self.second])


def pair_tracks(tracks: Tracks, vectors: np.ndarray, prior: TransitPrior | None = None) -> Pairs:
    """Return pairs across cameras that are more likely right than wrong.

    Weights are those chances.
    """
    blocks = _blocks(np.arange(len(tracks)), tracks, vectors)
    return Pairs.of(*(_pair_block(rows, tracks, vectors, prior) for rows in blocks))


def duplicates(tracks: Tracks, vectors: np.ndarray) -> Pairs:
    """Return pairs in one camera that are more alike than nearly any track is to one in another.

    They are crops of one passage, pieces of a broken track, or a return. Weights are cosines.
    """
    found = []
    for rows in _blocks(np.arange(len(tracks)), tracks, vectors):
        cameras = tracks.cameras[rows]
        elsewhere = _nearest(vectors[rows], cameras, 1, within=False)[1]
        nearest, cosines = _nearest(vectors[rows], cameras, _NEIGHBOURS, within=True)
        own, rank = np.nonzero(cosines > np.quantile(elsewhere, _DUPLICATE))
        found.append(Pairs(rows[own], rows[nearest[own, rank]], cosines[own, rank]))
    pairs = Pairs.of(*found)
    return pairs.take(~tracks.overlap(pairs.first, pairs.second))


def match_probabilities(rows: np.ndarray, columns: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return the chance of each edge in a matching that may leave any row or column out.

    `odds` weighs an edge against leaving both of its ends out. This is belief propagation
    (Williams and Lau, 2014), which is exact where the edges form no cycle.
    """
    from_columns = np.ones(len(odds))
    for _ in range(_ITERATIONS):
        claims = odds * from_columns
        from_rows = odds / (1 + (np.bincount(rows, claims)[rows] - claims))
        from_columns = 1 / (1 + (np.bincount(columns, from_rows)[columns] - from_rows))
    claims = odds * from_columns
    return claims / (1 + np.bincount(rows, claims)[rows])


def _blocks(rows: np.ndarray, tracks: Tracks, vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Group tracks of two or more cameras that are near in time, or else in appearance."""
    if len(rows) > BLOCK:
        if tracks.timed:
            places = tracks.spans[0, rows]
        else:
            sample = vectors[rows[:: len(rows) // 2000 + 1]]
            places = (vectors @ np.linalg.eigh(np.cov(sample.T))[1][:, -1].astype(np.float32))[rows]
        order, size = rows[np.argsort(places, kind="stable")], int(_SPILL * len(rows))
        yield from _blocks(order[:size], tracks, vectors)
        yield from _blocks(order[-size:], tracks, vectors)
    elif len(np.unique(tracks.cameras[rows])) > 1:
        yield rows


def _nearest(
    vectors: np.ndarray, cameras: np.ndarray, count: int, within: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return (tracks, count) positions and cosines, best first. Missing ones have cosine -inf."""
    features, codes = torch.from_numpy(vectors), torch.from_numpy(cameras)
    best = []
    for rows in torch.arange(len(features)).split(1024):
        cosines = (features[rows] @ features.T).masked_fill_(
            (codes[rows, None] == codes) != within, -torch.inf
        )
        cosines[torch.arange(len(rows)), rows] = -torch.inf
        best.append(cosines.topk(min(count, len(features))))
    return torch.cat([b.indices for b in best]).numpy(), torch.cat([b.values for b in best]).numpy()


def _pair_block(
    rows: np.ndarray, tracks: Tracks, vectors: np.ndarray, prior: TransitPrior | None
) -> Pairs:
    vectors, cameras = vectors[rows], tracks.cameras[rows]
    nearest, cosines = _nearest(vectors, cameras, _NEIGHBOURS, within=False)
    counted = _runners_up(cameras[nearest], cosines, _RUNNERS_UP)
    if not counted.any():
        return Pairs.of()
    scores = _SHARPNESS * cosines.astype(float) / _tail_scale(cosines, counted)
    if prior:
        scores += _transit_odds(prior, tracks, rows, rows[nearest])
        order = np.argsort(-scores, axis=1, kind="stable")
        nearest, scores = (np.take_along_axis(each, order, axis=1) for each in (nearest, scores))
        counted = _runners_up(cameras[nearest], scores, _RUNNERS_UP)

    # Some tracks look like everybody. Each score is taken relative to both tracks' runners-up.
    overall = scores[counted].mean()
    level = np.where(counted, scores - overall, 0).sum(axis=1) / counted.sum(axis=1).clip(min=1)
    scores -= (level[:, None] + level[nearest]) / 2
    best_impostors = np.where(counted, scores, -np.inf).max(axis=1)[counted.any(axis=1)]
    # Each further camera is another chance of a wrong partner, so the bar rises with their number.
    others = max(2, len(np.unique(cameras)) - 1)
    scores -= np.quantile(best_impostors, 1 - 2 * (1 - _NO_PARTNER) / others)

    own, rank = np.nonzero(np.isfinite(scores))
    edges = Pairs.of(Pairs(own, nearest[own, rank], scores[own, rank]))
    swap = cameras[edges.first] > cameras[edges.second]
    first, second = np.where(swap, [edges.second, edges.first], [edges.first, edges.second])
    slots = (
        np.unique(track * len(tracks.camera_names) + cameras[partner], return_inverse=True)[1]
        for track, partner in ((first, second), (second, first))
    )
    chances = match_probabilities(next(slots), next(slots), np.exp(edges.weight.clip(max=30)))
    return Pairs(rows[first], rows[second], chances).take(chances > 0.5)


def _runners_up(cameras: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return each track's best `count` neighbours that cannot be its partners."""
    repeated = np.zeros(cameras.shape, bool)
    for rank in range(1, cameras.shape[1]):
        repeated[:, rank] = (cameras[:, :rank] == cameras[:, rank, None]).any(axis=1)
    impostors = (repeated | ((~repeated).cumsum(axis=1) > _MAX_CAMERAS_PASSED)) & np.isfinite(
        scores
    )
    return impostors & (impostors.cumsum(axis=1) <= count)


def _tail_scale(cosines: np.ndarray, runners_up: np.ndarray) -> float:
    """Return the rise in cosine over which impostors become e times as rare, after Hill (1975)."""
    lowest = np.where(runners_up, cosines, 1).min(axis=1, keepdims=True)
    excesses = (cosines - lowest)[runners_up]
    return max(float(excesses.sum() / max(1, np.count_nonzero(excesses))), 1e-3)


def _transit_odds(
    prior: TransitPrior, tracks: Tracks, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    names, times, odds = np.array(tracks.camera_names), tracks.spans[0], np.zeros(others.shape)
    for camera in np.unique(tracks.cameras[rows]):
        here = tracks.cameras[rows] == camera
        gaps = times[others[here]] - times[rows[here], None]
        there = names[tracks.cameras[others[here]]]
        found = prior.log_odds(names[camera], 0.0, there.ravel(), gaps.ravel())
        odds[here] = found.reshape(gaps.shape)
    return odds
