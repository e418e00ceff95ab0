"""Carry another tool's tracks across the cuts between a camera's files."""

from dataclasses import replace
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from cityguard_ray.data.readers.boxes import NO_TRACK, Boxes
from cityguard_ray.ingest.tracking.segments import Segment
from cityguard_ray.ingest.tracking.tracklets import WALKING_SPEED

_SLACK = 0.25  # Body heights.
_SAME_NUMBER = 0.5  # Body heights in favour of a track that has kept its number.
_FIRST_NUMBERS = 3  # A tool that starts again may have dropped its first few tracks.


class GivenTracks:
    """This numbers tracks anew for the whole footage, since tools start again in each file.

    A track at the start of a file goes on from the nearest at the end of the last, if a walker
    could have got there. Where the tool's numbers run on, they must agree too.
    `last_frames` says after which frame each track is over.
    """

    def __init__(self, lost_seconds: float) -> None:
        self.last_frames: dict[int, int] = {}
        self._lost, self._numbers = lost_seconds, count()
        self._waiting = np.empty((0, 7))  # Rows of `_ends`, with their numbers in the footage.
        self._given = np.empty(0)  # The tool's numbers in the last file that had any, ascending.

    def renumbered(self, boxes: Boxes, segment: Segment) -> Boxes:
        video, tracked = segment.recording.video, np.flatnonzero(boxes.track != NO_TRACK)
        names, first, codes = np.unique(boxes.track[tracked], True, True)
        last = len(tracked) - 1 - np.unique(boxes.track[tracked][::-1], True)[1]
        numbers = np.array([next(self._numbers) for _ in names])
        for new, old in self._pairs(_ends(boxes, tracked[first], segment), self._run_on(names)):
            numbers[new] = old
        self._given = names if len(names) else self._given
        ends = np.column_stack([_ends(boxes, tracked[last], segment), numbers])
        waits = ends[:, 0] > segment.offset + video.seconds - self._lost
        beyond = video.length + round(self._lost * (video.rate or 1))
        frames = segment.first + np.where(waits, beyond, boxes.frame[tracked[last]])
        self.last_frames.clear()
        self.last_frames.update(zip(numbers.tolist(), frames.tolist(), strict=True))
        self._waiting, track = ends[waits], boxes.track.copy()
        track[tracked] = numbers[codes]
        return replace(boxes, track=track)

    def _run_on(self, names: np.ndarray) -> bool:
        """Tell whether the tool has gone on counting from the last file."""
        if not (len(names) and len(self._given)):
            return False
        known = np.isin(names, self._waiting[:, 5]) | (names > self._given[-1])
        return bool(names[0] > max(self._given[0], _FIRST_NUMBERS) and known.all())

    def _pairs(self, starts: np.ndarray, run_on: bool) -> list[tuple[int, int]]:
        """Return the places of the tracks that go on, each with the number that it had."""
        new, old = starts[:, None], self._waiting[None]
        gaps = np.abs(new[..., 0] - old[..., 0])
        steps = np.linalg.norm(new[..., 1:3] - old[..., 1:3], axis=2) / old[..., 4].clip(1)
        possible = (gaps <= 2 * self._lost) & (steps <= _SLACK + WALKING_SPEED * gaps)
        same = new[..., 5] == old[..., 5]
        possible &= same | (not run_on)
        costs = np.where(possible, steps - _SAME_NUMBER * same, 1e6)
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        return [(n, int(self._waiting[o, 6])) for n, o in pairs if possible[n, o]]


def _ends(boxes: Boxes, rows: np.ndarray, segment: Segment) -> np.ndarray:
    """Return the footage's second, the centre, the size and the tool's number of these boxes."""
    video, xywh = segment.recording.video, boxes.xywh[rows]
    seconds = segment.offset + (boxes.frame[rows] - 1) * video.seconds / video.length
    return np.column_stack([seconds, xywh[:, :2] + xywh[:, 2:] / 2, xywh[:, 2:], boxes.track[rows]])
