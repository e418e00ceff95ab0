"""Go from the boxes of each frame to finished tracks, holding only what may still change."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from PIL import Image

from cityguard_ray.ingest.tracking import appearance
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.sampling import ActiveTracklet, Sampler
from cityguard_ray.ingest.tracking.tracklets import Tracklet

MAX_TRACK_SECONDS = 1800  # Then a new track starts, so that a statue cannot hold up the rest.
_SHORTEST_PIECE = 0.2  # Seconds. A shorter one says too little about its person to be joined.


class Tracker:
    """`last_frames` says where each track of another tool ends. Others end once they are lost."""

    def __init__(
        self,
        config: TrackingConfig,
        frame_size: tuple[int, int],
        lost_seconds: float,
        sampler: Sampler | None,
        last_frames: Mapping[int, int] | None,
    ) -> None:
        self.config, self.lost_seconds = config, lost_seconds
        self.scene = appearance.Scene(frame_size)
        self.sampler, self.last_frames = sampler, last_frames
        self.mends = sampler is not None and (config.mend_given or last_frames is None)
        self._open: dict[int, ActiveTracklet] = {}
        self._ended: list[ActiveTracklet] = []
        self._joinable: list[Tracklet] = []
        self._finished: list[Tracklet] = []
        self._groups: list[list[Tracklet]] = []  # As the last join saw those that may change.
        self.too_short = 0
        self.settled = 0.0  # Every track that starts before this second has been given out.

    def see(self, boxes: np.ndarray, numbers: np.ndarray, image: Callable[[], Image.Image]) -> None:
        """Take the boxes of one frame, with the number of each one's tracklet."""
        self.scene.observe(boxes["xywh"])
        present = [self._open.setdefault(number, ActiveTracklet()) for number in numbers.tolist()]
        for growing, box in zip(present, boxes, strict=True):
            growing.boxes.append(box)
        if self.sampler:
            self.sampler.see(present, image)

    def end_tracklets(self, frame: float, now: float) -> None:
        for number, growing in list(self._open.items()):
            lost = now - growing.boxes[-1]["seconds"] > self.lost_seconds + 0.05
            over = lost if self.last_frames is None else frame > self.last_frames.get(number, 0)
            if over or now - growing.boxes[0]["seconds"] > MAX_TRACK_SECONDS:
                self._ended.append(self._open.pop(number))
                if self.sampler:
                    self.sampler.see_end(growing)

    def settle(self, now: float) -> Iterator[Tracklet]:
        """Return the tracks that nothing later can change, in the order in which they start."""
        if self.sampler:
            self.sampler.flush()
        ended, self._ended = self._pieces(self._ended), []
        if self.mends:
            self._join(ended, now)
        else:
            self._finished += ended
        waiting = [piece.start for piece in self._joinable]
        self.settled = min([now, *waiting, *(g.boxes[0]["seconds"] for g in self._open.values())])
        ready = [track for track in self._finished if track.start < self.settled]
        self._finished = [track for track in self._finished if track.start >= self.settled]
        for track in sorted(ready, key=lambda track: (track.start, *track.boxes["xywh"][0])):
            if track.box_after(self.config.min_seconds) is not None:
                yield track
            else:
                self.too_short += 1

    def unsettled(self) -> list[Tracklet]:
        """Return the tracks that `settle` has just held back, as they would be if all ended now."""
        if self.mends:
            return [*self._finished, *map(Tracklet.joined, self._groups)]
        return [*self._finished, *self._pieces(list(self._open.values()))]

    def _pieces(self, growing: list[ActiveTracklet]) -> list[Tracklet]:
        tracklets = [each.tracklet() for each in growing]
        if not (self.sampler and self.mends):
            return tracklets
        how = self.sampler.likeness, self.config.split, self.scene
        pieces = (piece for each in tracklets for piece in appearance.split(each, *how))
        return [piece for piece in pieces if piece.box_after(_SHORTEST_PIECE) is not None]

    def _join(self, ended: list[Tracklet], now: float) -> None:
        """Open tracklets take part, to show which groups are still growing."""
        assert self.sampler is not None
        growing = self._pieces(list(self._open.values()))
        pieces, self._joinable, self._groups = [*self._joinable, *ended, *growing], [], []
        if not pieces:
            return
        horizon = now - self.config.gap_seconds - 2 * self.lost_seconds
        for group in appearance.join(pieces, self.sampler.likeness, self.config, self.scene):
            closed = [piece for piece in group if piece not in growing]
            over = closed == group and max(piece.end for piece in group) < horizon
            if over or any(now - piece.start > MAX_TRACK_SECONDS for piece in closed):
                self._finished.append(Tracklet.joined(closed))
            else:
                self._joinable += closed
                self._groups.append(group)
