"""Run a detector only where a recording has changed since it last looked there."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image
from scipy import ndimage

from cityguard_ray.data.readers.boxes import MAX_PER_FRAME
from cityguard_ray.data.video.frames import Frame
from cityguard_ray.ingest.detection.detector import NOBODY, Detections, Detector
from cityguard_ray.ingest.detection.windows import cover, inside
from cityguard_ray.ingest.detection.yolo import without_duplicates

_CELLS_ACROSS, _SMALLEST_CELL = 240, 4  # Of the small grey frames that are compared.
_CHANGE = 8  # Grey levels, in a cell's mean. Sensor noise averages out far below it.
_MARGIN = 32  # Pixels around what moved, which may be only a part of its person.


@dataclass(frozen=True)
class _Look:
    frame: Frame
    windows: list[np.ndarray]
    whole: bool


class Scanner:
    """This finds the people in successive frames of one camera.

    Where nothing has changed, the last boxes still hold. So a still scene costs no detection,
    and somebody who stands still keeps their box.

    Args:
        detector: What finds people in a window.
        masked: Boolean (height, width). Motion there is ignored.
        threshold: The least score of a box.
        aspect: A pixel's width over its height. The detector is shown square pixels.
    """

    def __init__(
        self, detector: Detector, masked: np.ndarray, threshold: float, aspect: float = 1.0
    ) -> None:
        self.detector, self.threshold = detector, threshold
        self.size = width, height = round(masked.shape[1] * aspect), masked.shape[0]
        self._to_frame = np.tile([masked.shape[1] / width, 1], 2)
        cell = max(_SMALLEST_CELL, max(self.size) / _CELLS_ACROSS)
        self._grid = max(1, round(width / cell)), max(1, round(height / cell))
        self._cell = np.tile(np.divide(self.size, self._grid), 2)
        self._watched = np.asarray(Image.fromarray(~masked).resize(self._grid))
        # Each cell as the detector last saw it. At first every cell differs from this.
        self._seen = np.full(self._grid[::-1], -256, np.int16)
        self._people = NOBODY

    def scan(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Detections]]:
        """Yield each frame with its people. It reads ahead by the detector's batch."""
        looks = map(self._plan, frames)
        while batch := list(islice(looks, self.detector.batch)):
            views = [view for look in batch for view in self._views(look)]
            found = iter(self.detector(views, self.threshold))
            for look in batch:
                if look.windows:
                    self._people = self._merged(look, found)
                yield (
                    look.frame,
                    self._people._replace(corners=self._people.corners * self._to_frame),
                )

    def _plan(self, frame: Frame) -> _Look:
        grey = frame.thumbnail(self._grid).astype(np.int16)
        changed = (np.abs(grey - self._seen) > _CHANGE) & self._watched
        if not changed.any():
            return _Look(frame, [], False)
        patches = ndimage.find_objects(ndimage.label(ndimage.maximum_filter(changed, 5))[0])
        moved = np.array([(x.start, y.start, x.stop, y.stop) for y, x in patches]) * self._cell
        known = self._people.corners
        touched = (known[:, None, :2] < moved[:, 2:]) & (moved[:, :2] < known[:, None, 2:])
        areas = np.vstack([moved, known[touched.all(axis=2).any(axis=1)]]).round()
        areas += _MARGIN * np.array([-1, -1, 1, 1])
        windows, whole = cover(areas, self.size, self.detector.side)
        for window in windows:
            left, top, right, bottom = (window / self._cell).round().astype(int)
            self._seen[top:bottom, left:right] = grey[top:bottom, left:right]
        return _Look(frame, windows, whole)

    def _views(self, look: _Look) -> list[Image.Image]:
        if not look.windows:
            return []
        if (image := look.frame.image()).size != self.size:
            image = image.resize(self.size, Image.Resampling.BILINEAR)
        views = [image.crop(tuple(window)) for window in look.windows]
        return [*views, image] if look.whole else views

    def _merged(self, look: _Look, found: Iterator[Detections]) -> Detections:
        """Each window speaks for the people whom it shows whole, and the rest stay as they were."""

        def outside(people: Detections) -> Detections:
            shown = [inside(people.corners, window, self.size) for window in look.windows]
            return people.take(~np.any(shown, axis=0))

        parts, kept = [], outside(self._people)
        for window in look.windows:
            corners, scores = next(found)
            people = Detections(corners + np.tile(window[:2], 2), scores)
            parts.append(people.take(inside(people.corners, window, self.size)))
        if look.whole:
            parts.append(outside(next(found)))
            kept = kept.take(kept.corners[:, 3] - kept.corners[:, 1] < self.detector.side / 2)
        return without_duplicates(Detections.joined([*parts, kept])).take(np.s_[:MAX_PER_FRAME])
