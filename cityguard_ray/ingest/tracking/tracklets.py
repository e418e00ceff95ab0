"""A tracklet holds boxes that follow one person, with the appearance of a few of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from cityguard_ray.data.manifest import Manifest

WALKING_SPEED = 1.5  # Body heights a second: a brisk walk, with room to spare.
BOX = np.dtype([("frame", "i8"), ("seconds", "f8"), ("xywh", "f8", 4), ("visible", "f8")])
_PLACE_SECONDS, _SIZE_SECONDS, _SMOOTHING_SECONDS = 1.5, 4.0, 0.4
_SHARE = re.compile(r"[01]([.,][0-9]+)?")
_JITTER = 0.01  # Seconds, in a frame's timestamp.
_BEST_FRAMES = 16
_GOOD_ENOUGH = 0.7  # Of the quality of a track's best frame.


@dataclass(frozen=True, eq=False)
class Tracklet:
    """`boxes` are in the order of their frames. Those in the frames `sampled` have `features`."""

    boxes: np.ndarray
    sampled: np.ndarray
    features: np.ndarray  # Unit vectors, (samples, dim).

    @property
    def start(self) -> float:
        return float(self.boxes["seconds"][0])

    @property
    def end(self) -> float:
        return float(self.boxes["seconds"][-1])

    def box_after(self, seconds: float) -> np.void | None:
        """Return the first box by which it has lasted this long, or None if it never does."""
        place = np.searchsorted(self.boxes["seconds"], self.start + seconds - _JITTER)
        return self.boxes[place] if place < len(self.boxes) else None

    def best(self) -> Self:
        """Keep only the best frames. With features, they are chosen among those that have one."""
        boxes, sampled = self.boxes, len(self.sampled) > 0
        boxes = boxes[np.isin(boxes["frame"], self.sampled)] if sampled else boxes
        boxes = boxes[best_frames(boxes["xywh"][:, 2:].prod(axis=1), boxes["visible"])]
        kept = np.isin(self.sampled, boxes["frame"])
        return type(self)(boxes, self.sampled[kept], self.features[kept])

    def part(self, first: float, stop: float) -> Self:
        """Cut out the part from frame `first` to the one before `stop`."""
        frames = self.boxes["frame"]
        kept = (first <= self.sampled) & (self.sampled < stop)
        boxes = self.boxes[(first <= frames) & (frames < stop)]
        return type(self)(boxes, self.sampled[kept], self.features[kept])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        boxes = np.concatenate([part.boxes for part in parts])
        sampled = np.concatenate([part.sampled for part in parts])
        features = np.concatenate([part.features for part in parts])
        once, order = (np.unique(n, return_index=True)[1] for n in (boxes["frame"], sampled))
        return cls(boxes[once], sampled[order], features[order])


def visible_shares(xywh: np.ndarray) -> np.ndarray:
    """Return the share of each box in a frame that its closest neighbour leaves free."""
    low, high = xywh[:, :2], xywh[:, :2] + xywh[:, 2:]
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    shared = sides.clip(0).prod(axis=2)
    np.fill_diagonal(shared, 0)
    return 1 - shared.max(axis=1, initial=0) / np.maximum(xywh[:, 2:].prod(axis=1), 1)


def filled(boxes: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Return a smoothed box in every frame of `clock` from the first box to the last.

    `clock` has a row of (frame, seconds) for each frame of the recording. A box that is
    filled in is not `visible`.
    """
    clock = clock[(boxes["frame"][0] <= clock[:, 0]) & (clock[:, 0] <= boxes["frame"][-1])]
    whole = np.empty(len(clock), BOX)
    whole["frame"], whole["seconds"], whole["visible"] = clock[:, 0], clock[:, 1], 0
    whole["visible"][np.searchsorted(whole["frame"], boxes["frame"])] = boxes["visible"]
    step = np.median(np.diff(clock[:, 1])) if len(clock) > 1 else 1.0
    look = np.median(np.diff(boxes["seconds"])) if len(boxes) > 1 else step
    size = boxes["xywh"][:, 2:]
    # Medians, because a box that takes in a neighbour or loses the legs is an outlier.
    centre = median_filter(
        boxes["xywh"][:, :2] + size / 2, _window(_PLACE_SECONDS / look), mode="nearest"
    )
    size = median_filter(size, _window(_SIZE_SECONDS / look))
    sides = np.hstack([centre - size / 2, size]).T
    xywh = np.stack([np.interp(clock[:, 0], boxes["frame"], side) for side in sides], axis=1)
    # Mirrored through the end points, so that a walker's first and last boxes stay in place.
    pad = min(len(xywh), round(4 * _SMOOTHING_SECONDS / step) + 1)
    padded = np.pad(xywh, ((pad, pad), (0, 0)), "reflect", reflect_type="odd")
    whole["xywh"] = gaussian_filter1d(padded, _SMOOTHING_SECONDS / step, axis=0)[pad:-pad]
    return whole


def _window(frames: float) -> tuple[int, int]:
    return min(round(frames), 300) | 1, 1


def best_frames(areas: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Return the positions of a track's whole, uncovered boxes, spread over its length."""
    quality = visible * np.minimum(1, areas / max(np.median(areas), 1))
    stretches = np.array_split(np.arange(len(quality)), min(len(quality), _BEST_FRAMES))
    best = np.array([stretch[quality[stretch].argmax()] for stretch in stretches])
    return best[quality[best] >= _GOOD_ENOUGH * quality.max()]


def best_rows(manifest: Manifest, rows: np.ndarray) -> np.ndarray:
    """Choose one track's best rows. Only a recording's are thinned, by `visible` if it has that."""
    if not manifest.frames[rows].all():
        return rows
    cells = manifest.table.take(rows)
    areas = np.nan_to_num(cells["w"].to_numpy() * cells["h"].to_numpy(), nan=1)
    texts = cells["visible"].to_pylist() if "visible" in cells.column_names else [None] * len(rows)
    visible = [float(t.replace(",", ".")) if t and _SHARE.fullmatch(t) else 1.0 for t in texts]
    return rows[best_frames(areas, np.array(visible))]
