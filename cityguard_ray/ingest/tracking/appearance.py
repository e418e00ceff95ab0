"""Split swapped tracklets and join broken ones, by how the people look and could move."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.tracklets import WALKING_SPEED, Tracklet

_SAMPLES_A_SIDE = 2
# Until people have had company, impostors are this much further apart than one person's samples,
# or this far at least. The guess counts as a few pairs.
_PRIOR_RATIO, _PRIOR_DISTANCE, _PRIOR_PAIRS = 3.0, 0.3, 3
_SLACK = 0.5  # Body heights, for boxes that jump.
_SHARED_SECONDS = 1.5  # For so long a detector may give one person two boxes.
_MOTION = 0.1  # The weight of distance against likeness.
_LEAST_SCENE = 5.0  # Body heights. Until people have spread so far, the frame is the scene.
_EDGE = 0.25  # Body heights from the scene's edge, within which people come and go.
_OUTSIDE_SECONDS = 1.0  # After that, somebody at the edge may well be the next person.
_TOUCHING, _WELL_INSIDE = 0.05, 0.5  # Body heights from the frame's left or right side.


@dataclass
class Likeness:
    """Likeness is a cosine on a scale for any camera: 1 for one person, 0 for impostors.

    The recording gives both ends. Successive samples of a tracklet mostly show one person, and
    tracklets that are seen at once show two.
    """

    same: float = 0.0
    same_pairs: int = 0
    impostors: float = 0.0
    impostor_pairs: int = 0

    def observe(self, feature: np.ndarray, own: list[np.ndarray], others: list[np.ndarray]) -> None:
        self.same += sum(1 - float(feature @ earlier) for earlier in own)
        self.same_pairs += len(own)
        self.impostors += sum(1 - float(feature @ other) for other in others)
        self.impostor_pairs += len(others)

    def __call__(self, cosine: np.ndarray) -> np.ndarray:
        same = self.same / max(self.same_pairs, 1)
        prior = _PRIOR_PAIRS * max(_PRIOR_RATIO * same, _PRIOR_DISTANCE)
        impostors = (self.impostors + prior) / (self.impostor_pairs + _PRIOR_PAIRS)
        return 1 - (1 - cosine - same) / max(impostors - same, same / 2)


class Scene:
    """The scene is the part of the frame in which people are seen. They come and go at its edge."""

    def __init__(self, frame_size: tuple[int, int]) -> None:
        self._size = np.array(frame_size, float)
        self._low, self._high = self._size, np.zeros(2)

    def observe(self, xywh: np.ndarray) -> None:
        if len(xywh):
            self._low = np.minimum(self._low, xywh[:, :2].min(axis=0))
            self._high = np.maximum(self._high, (xywh[:, :2] + xywh[:, 2:]).max(axis=0))

    def at_edge(self, boxes: np.ndarray) -> np.ndarray:
        corner, size = boxes["xywh"][:, :2], boxes["xywh"][:, 2:]
        known = self._high - self._low > _LEAST_SCENE * size[:, 1:]
        low, high = np.where(known, self._low, 0), np.where(known, self._high, self._size)
        return np.minimum(corner - low, high - corner - size).min(axis=1) < _EDGE * size[:, 1]

    def inside(self, boxes: np.ndarray) -> np.ndarray:
        """Return each box's distance from the frame's nearer side, in body heights."""
        left, _, width, height = boxes["xywh"].T
        return np.minimum(left, self._size[0] - left - width) / height

    def turns(self, boxes: np.ndarray) -> list[int]:
        """Return the frames in which a box that has walked out of a side comes straight back."""
        inside = self.inside(boxes)
        away, frames = np.flatnonzero(inside > _WELL_INSIDE), []
        for before, after in pairwise(away) if inside.min() < _TOUCHING else ():
            side = boxes[before:after][inside[before:after] < _TOUCHING]
            if len(side) and np.ptp(side["seconds"]) <= _OUTSIDE_SECONDS:
                frames.append(int(side["frame"][len(side) // 2]))
        return frames


def split(tracklet: Tracklet, likeness: Likeness, threshold: float, scene: Scene) -> list[Tracklet]:
    """Cut at each turn, since one who leaves and one who enters can share a box, and by looks."""
    bounds = pairwise([0, *scene.turns(tracklet.boxes), np.inf])
    ways = [tracklet.part(first, stop) for first, stop in bounds]
    ways = ways if all(len(way.sampled) for way in ways) else [tracklet]
    return [piece for way in ways for piece in _split_by_looks(way, likeness, threshold)]


def _split_by_looks(tracklet: Tracklet, likeness: Likeness, threshold: float) -> list[Tracklet]:
    """Cut wherever the samples before are least like those after, and less than `threshold`."""
    features, side = tracklet.features, _SAMPLES_A_SIDE
    cosines = [
        features[max(0, n - side) : n].mean(axis=0) @ features[n : n + side].mean(axis=0)
        for n in range(1, len(features))
    ]
    scores = np.pad(likeness(np.array(cosines)), 1, constant_values=np.inf)
    lowest = (scores[1:-1] < scores[:-2]) & (scores[1:-1] <= scores[2:])
    places = np.flatnonzero(lowest & (scores[1:-1] < threshold))
    cuts = [_sharpest_jump(tracklet.boxes, *tracklet.sampled[n : n + 2]) for n in places]
    return [tracklet.part(first, stop) for first, stop in pairwise([0, *cuts, np.inf])]


def _sharpest_jump(boxes: np.ndarray, after: int, until: int) -> int:
    """Return the frame in which the box most likely passed from one person to another."""
    between = boxes[(after <= boxes["frame"]) & (boxes["frame"] <= until)]
    return int(between["frame"][1 + np.abs(np.diff(between["xywh"], axis=0)).sum(axis=1).argmax()])


def join(
    tracklets: Sequence[Tracklet],
    likeness: Likeness,
    config: TrackingConfig,
    scene: Scene,
) -> list[list[Tracklet]]:
    """Return groups that each show one person.

    The most alike join first, by their samples' mean.
    """
    closeness = _closeness(tracklets, config.gap_seconds, scene)
    bridged = np.isfinite(closeness)
    counts = np.array([len(tracklet.features) for tracklet in tracklets], float)
    means = np.stack([tracklet.features.mean(axis=0) for tracklet in tracklets])
    scores = np.fmax(likeness(means @ means.T) + closeness, -np.inf)
    groups = {number: [number] for number in range(len(tracklets))}
    while scores.max() > config.join:
        one, other = sorted(divmod(int(scores.argmax()), len(scores)))
        if not _unbroken(tracklets, groups[one] + groups[other], bridged):
            scores[one, other] = scores[other, one] = -np.inf
            continue
        groups[one] += groups.pop(other)
        means[one] = np.average(means[[one, other]], axis=0, weights=counts[[one, other]])
        counts[one] += counts[other]
        closeness[one] = closeness[:, one] = np.maximum(closeness[one], closeness[other])
        closeness[other] = closeness[:, other] = np.nan
        scores[one] = scores[:, one] = np.fmax(
            likeness(means @ means[one]) + closeness[one], -np.inf
        )
        scores[other] = scores[:, other] = -np.inf
    return [[tracklets[number] for number in group] for group in groups.values()]


def _unbroken(tracklets: Sequence[Tracklet], group: list[int], bridged: np.ndarray) -> bool:
    """Tell whether every gap in the group can be bridged."""
    latest, *rest = sorted(group, key=lambda number: tracklets[number].start)
    for number in rest:
        if not bridged[latest, number]:
            return False
        latest = max(latest, number, key=lambda number: tracklets[number].end)
    return True


def _closeness(tracklets: Sequence[Tracklet], gap_seconds: float, scene: Scene) -> np.ndarray:
    """Return what motion adds to each pair's likeness.

    It is -inf for those too far apart in time to tell, and NaN for those who cannot be one person.
    So the maximum over two groups' pairs is their best, unless any pair forbids the join.
    """
    first, last = (np.array([tracklet.boxes[n] for tracklet in tracklets]) for n in (0, -1))
    gaps = first["seconds"] - last["seconds"][:, None]  # From the row's end to the column's start.
    heights = np.maximum(first["xywh"][:, 3], last["xywh"][:, 3, None])
    steps = np.linalg.norm(_centres(first) - _centres(last)[:, None], axis=2) / heights
    outside = scene.at_edge(first) | scene.at_edge(last)[:, None]
    crossed = np.array([scene.inside(each.boxes).max() > _WELL_INSIDE for each in tracklets])
    left, entered = (crossed & (scene.inside(ends) < _TOUCHING) for ends in (last, first))
    in_order = (gaps > gaps.T) | ((gaps == gaps.T) & np.tri(len(gaps), dtype=bool))
    gaps, steps, outside, turned = (
        np.where(in_order, each, each.T) for each in (gaps, steps, outside, left[:, None] & entered)
    )
    reach = _SLACK + WALKING_SPEED * np.abs(gaps)
    closeness = -_MOTION * steps / np.sqrt(reach)
    closeness[(gaps > gap_seconds) | turned | (outside & (gaps > _OUTSIDE_SECONDS))] = -np.inf
    closeness[(gaps < -_SHARED_SECONDS) | (steps > reach)] = np.nan
    np.fill_diagonal(closeness, np.nan)
    return closeness


def _centres(boxes: np.ndarray) -> np.ndarray:
    return boxes["xywh"][:, :2] + boxes["xywh"][:, 2:] / 2
