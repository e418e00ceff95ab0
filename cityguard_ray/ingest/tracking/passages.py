"""A passage is one person's way through a camera's view, and gives rows of a manifest."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cityguard_ray.data.manifest import Record
from cityguard_ray.ingest.tracking.segments import Segment
from cityguard_ray.ingest.tracking.tracklets import Tracklet


@dataclass(frozen=True, eq=False)
class Passage:
    """`track` has the boxes that were seen, and `boxes` also those that were filled in."""

    track: Tracklet
    confirmed: np.void  # The box with which it was long enough to be a track.
    boxes: np.ndarray
    segments: Sequence[Segment]

    @cached_property
    def name(self) -> str:
        """Depend on where and when it began, so the same footage gives the same names."""
        began = f"{self.time:.2f} {self.track.boxes['xywh'][0].round().astype(int).tolist()}"
        digest = hashlib.sha256(began.encode()).hexdigest()[:12]
        return f"{self.segments[0].recording.camera}/{digest}"

    @property
    def time(self) -> float:
        return self.segment_of(self.boxes[0]).time_of(float(self.boxes["seconds"][0]))

    def segment_of(self, box: np.void) -> Segment:
        return self.segments[bisect_left(self.segments, box["frame"], key=lambda s: s.first) - 1]

    def rows(self, boxes: np.ndarray) -> list[Record]:
        """Return a row for each of these boxes, whose `path` is its recording's."""
        return [self._row(box, self.segment_of(box)) for box in boxes]

    def _row(self, box: np.void, segment: Segment) -> Record:
        return {
            "path": segment.recording.path,
            "frame": str(box["frame"] - segment.first),
            **dict(zip("xywh", box["xywh"].round(2).tolist(), strict=True)),
            "track": self.name,
            "camera": segment.recording.camera,
            "time": round(float(segment.time_of(box["seconds"])), 3),
            "visible": f"{box['visible']:.2f}",
            "recording": segment.recording.name,
            "offset": f"{max(0, box['seconds'] - segment.offset):.3f}",
        }
