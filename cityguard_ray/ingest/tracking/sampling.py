"""Embed only a few boxes of each active tracklet, since that is nearly all of the work."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.imaging.images import cut
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.tracking.appearance import Likeness
from cityguard_ray.ingest.tracking.tracklets import BOX, Tracklet

_BATCH = 8  # With larger ones, of sizes that vary, the heap grows as long as the recording.
_CROWDED = 0.75  # Less visible than this, a box may pass to a neighbour.
_SOONEST = 0.15  # Of the usual time between samples.


@dataclass(eq=False)
class ActiveTracklet:
    """An active tracklet may still go on. Its features arrive later than its samples."""

    boxes: list[np.void] = field(default_factory=list)
    samples: list[np.void] = field(default_factory=list)
    features: list[np.ndarray] = field(default_factory=list)
    image: Callable[[], Image.Image] | None = None  # The frame of its last box.
    crowded: bool = False  # At any time since the last sample.

    def tracklet(self) -> Tracklet:
        sampled = np.array(self.samples, BOX)["frame"]
        return Tracklet(np.array(self.boxes, BOX), sampled, np.array(self.features, np.float32))


class Sampler:
    """This samples every `interval` seconds, and sooner where a tracklet may be swapped.

    That is at both ends, among neighbours, and after it was lost. `step` is the time between
    frames. With `skip_still`, a box that has not moved at all is not embedded again.
    """

    def __init__(
        self, encoder: Encoder, camera: str, interval: float, step: float, skip_still: bool
    ) -> None:
        self.encoder, self.camera, self.interval, self.step = encoder, camera, interval, step
        self.likeness, self.skip_still = Likeness(), skip_still
        self._queue: list[tuple[ActiveTracklet, np.ndarray, list[ActiveTracklet]]] = []

    def see(self, present: list[ActiveTracklet], image: Callable[[], Image.Image]) -> None:
        """Each of these tracklets has just gained a box, in this frame."""
        for growing in present:
            box, growing.image = growing.boxes[-1], image
            growing.crowded |= box["visible"] < _CROWDED
            share = 0.5 if growing.crowded or len(growing.samples) < 2 else 1.0
            if growing.samples and box["seconds"] - growing.boxes[-2]["seconds"] > 2.5 * self.step:
                share = _SOONEST
            self._sample(growing, share, [other for other in present if other is not growing])

    def see_end(self, growing: ActiveTracklet) -> None:
        self._sample(growing, _SOONEST, [])
        growing.image = None

    def flush(self) -> None:
        if not self._queue:
            return
        pixels = np.stack([crop for _, crop, _ in self._queue])
        features = unit(self.encoder.features(pixels, [self.camera] * len(pixels)))
        for (growing, _, company), feature in zip(self._queue, features, strict=True):
            others = [other.features[-1] for other in company if other.features]
            self.likeness.observe(feature, growing.features[-1:], others)
            growing.features.append(feature)
        self._queue.clear()

    def _sample(self, growing: ActiveTracklet, share: float, company: list[ActiveTracklet]) -> None:
        box = growing.boxes[-1]
        if growing.samples:
            since = box["seconds"] - growing.samples[-1]["seconds"]
            if not since or since < share * self.interval - self.step / 2:
                return
            if self.skip_still and np.array_equal(box["xywh"], growing.samples[-1]["xywh"]):
                return
        assert growing.image is not None
        growing.samples.append(box)
        growing.crowded = False
        crop = cut(growing.image(), self.encoder.size, tuple(box["xywh"]))
        self._queue.append((growing, crop, company))
        if len(self._queue) >= _BATCH:
            self.flush()
