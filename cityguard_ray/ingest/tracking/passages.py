"""One reading of a recording, from its frames to its passages."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from cityguard_ray.data.images import ImageError
from cityguard_ray.data.manifest import Record
from cityguard_ray.data.readers.boxes import NO_TRACK
from cityguard_ray.data.video.frames import Frame
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.links import recorded_track
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.detection.detector import load_detector
from cityguard_ray.ingest.detection.scanner import Scanner
from cityguard_ray.ingest.recordings import Recording
from cityguard_ray.ingest.tracking.config import MAX_INTERVAL
from cityguard_ray.ingest.tracking.masks import unmasked
from cityguard_ray.ingest.tracking.motion import MotionTracker
from cityguard_ray.ingest.tracking.sampling import Sampler
from cityguard_ray.ingest.tracking.tracker import Tracker
from cityguard_ray.ingest.tracking.tracklets import BOX, Tracklet, filled, visible_shares
from cityguard_ray.progress import OnProgress, Progress, silent

_SETTLE_SECONDS = 20
_SLIVER = 0.15  # Width over height. People are at least twice as wide.


@dataclass(frozen=True)
class Passage:
    """One person's way through the view. `boxes` are all of it, and `best` its best frames."""

    start: int  # Its first frame.
    confirmed: int  # The frame by which it was long enough to be a track.
    boxes: np.ndarray
    best: Tracklet


def manifest_rows(recording: Recording, number: int, boxes: np.ndarray) -> list[Record]:
    """Of the recording's `number`th track. They lack only the `path`."""
    name = recorded_track(recording.camera, recording.start, recording.name, number)
    return [
        {
            "frame": str(box["frame"]),
            **dict(zip("xywh", box["xywh"].round(2).tolist(), strict=True)),
            "track": name,
            "camera": recording.camera,
            "time": round(recording.start + float(box["seconds"]), 3),
            "visible": f"{box['visible']:.2f}",
        }
        for box in boxes
    ]


class Passages:
    """Iterating reads the recording once, and gives its passages in the order in which they start.

    Without an `encoder`, tracks are neither split nor joined.
    """

    def __init__(
        self,
        recording: Recording,
        encoder: Encoder | None = None,
        on_progress: OnProgress = silent,
    ) -> None:
        self.recording, self.on_progress = recording, on_progress
        self.frames, self.seconds = 0, -inf  # So far.
        self.video, self.mask = recording.open()
        self.given = given = recording.read_boxes(self.video)
        self.config = config = recording.options.tracking
        self._rate = self.video.rate or 1
        self._stride = stride = config.stride(self._rate, detecting=given is None)
        last_frames = {}
        if given is None:
            detector = load_detector(config.detector)
            self._scanner = Scanner(detector, self.mask, config.confidence / 2, self.video.aspect)
        else:
            last_frames = dict(zip(given.track.tolist(), given.frame.tolist(), strict=True))
            last_frames.pop(NO_TRACK, None)
            strides = np.diff(np.unique(given.frame))  # Its detector may have skipped frames.
            stride = max(stride, int(np.median(strides)) if len(strides) else 1)
        self._step = step = stride / self._rate
        # Without appearance to join them by, tracklets had better wait for their people.
        lost = max(config.lost_seconds * (1 if encoder else 3), 2.5 * step)
        self._motion = None if last_frames else MotionTracker(config, step, lost)
        how = (recording.camera, config.sample_seconds, step, given is None)
        sampler = Sampler(encoder, *how) if encoder else None
        self._tracker = Tracker(config, self.video.size, lost, sampler, last_frames)
        self._clock: list[tuple[int, float]] = []
        self._counts: Counter[str] = Counter()  # Of what got past each stage.

    def __iter__(self) -> Iterator[Passage]:
        try:
            yield from self._read()
        except ImageError as error:
            where = f"{self.recording.path} at frame {self.frames}"
            raise InputError(f"Cannot read {where}: {error}.") from None

    @property
    def warnings(self) -> list[str]:
        """What the user should know, once the recording has been read."""
        video, given, found = self.video, self.given, list(self.video.repairs)
        if not self._counts["tracks"]:
            found.append(f"Nobody was tracked in it: {self._why_nobody()}.")
        if self._motion and self._step > MAX_INTERVAL + 0.01:
            found.append(
                f"Its {'frames' if given is None else 'boxes'} are {self._step:.1f} s apart, so "
                "most people who walk are missed. Tracking needs one a second or more."
            )
        if video.cut_off:
            found.append(f"It is cut off, or still being written, after frame {self.frames}.")
        if video.damaged:
            found.append(f"{video.damaged} of its frames could not be decoded.")
        if not self._motion and (short := self._tracker.too_short):
            least = self.config.min_seconds
            found.append(f"Left out {short} track(s) shorter than min_seconds={least:g}.")
        if given is not None:
            found += given.notes
            if not video.cut_off and given.frame[-1] > self.frames:
                found.append(
                    f"It has {self.frames} frames, and its boxes go on to frame {given.frame[-1]}. "
                    "Check that they belong to it."
                )
        return [f"{self.recording.name}: {sentence}" for sentence in found]

    def _why_nobody(self) -> str:
        config, counts = self.config, self._counts
        if not counts["found"]:
            return "the detector found no person" if self.given is None else "no frame has a box"
        if not counts["large"]:
            return f"every box was a sliver, or lower than min_height={config.min_height:g} pixels"
        if not counts["unmasked"]:
            return "every box lay in a mask"
        if not counts["confident"]:
            return f"no box reached confidence={config.confidence:g}"
        return (
            f"nobody was followed for min_seconds={config.min_seconds:g}, with one look in "
            f"{self._step:.2g} s at its {self.seconds:.1f} s"
        )

    def _read(self) -> Iterator[Passage]:
        settled = 0.0
        for frame, *boxes in self._boxes(self._due_frames()):
            self._tracker.end_tracklets(frame.number, frame.seconds)
            self._follow(frame, *boxes)
            if frame.seconds - settled >= _SETTLE_SECONDS:
                yield from self._settle(settled := frame.seconds)
            total = max(self.video.length, frame.number + 1)
            self.on_progress(Progress(f"Tracking {self.recording.name}", frame.number, total))
        self._tracker.end_tracklets(inf, inf)
        yield from self._settle(inf)
        self.on_progress(Progress(f"Tracking {self.recording.name}", self.frames, self.frames))

    def _due_frames(self) -> Iterator[Frame]:
        """Choose frames by their time, since a recorder's rate varies."""
        due, wait = -inf, (self._stride - 0.5) / self._rate if self._stride > 1 else 0
        for frame in self.video.frames():
            now = max(frame.seconds, self.seconds + 1e-3)  # A recorder's clock can stall.
            self.frames, self.seconds = frame.number, now
            self._clock.append((frame.number, now))
            if now >= due:
                if self.given is None or len(self.given.frame[self._rows(frame)]):
                    due = now + wait
                yield replace(frame, seconds=now)

    def _rows(self, frame: Frame) -> slice:
        assert self.given is not None
        return slice(*np.searchsorted(self.given.frame, [frame.number, frame.number + 1]))

    def _boxes(
        self, frames: Iterator[Frame]
    ) -> Iterator[tuple[Frame, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each frame with its boxes, their confidences and their given tracks."""
        if (given := self.given) is None:
            for frame, (corners, scores) in self._scanner.scan(frames):
                xywh = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
                yield frame, xywh, scores, np.full(len(xywh), NO_TRACK)
        else:
            for frame in frames:
                rows = self._rows(frame)
                yield frame, given.xywh[rows], given.confidence[rows], given.track[rows]

    def _follow(
        self, frame: Frame, xywh: np.ndarray, confidence: np.ndarray, numbers: np.ndarray
    ) -> None:
        if not len(xywh):
            return
        boxes, config = np.empty(len(xywh), BOX), self.config
        boxes["frame"], boxes["seconds"] = frame.number, frame.seconds
        boxes["xywh"] = xywh = self._clipped(xywh)
        boxes["visible"] = visible_shares(xywh)
        large = (xywh[:, 3] >= config.min_height) & (
            xywh[:, 2] >= (_SLIVER / self.video.aspect * xywh[:, 3]).clip(2)
        )
        kept = large & unmasked(xywh, self.mask)
        self._counts.update(found=len(xywh), large=large.sum(), unmasked=kept.sum())
        self._counts["confident"] += (
            confidence[kept] >= config.confidence
        ).sum() or not self._motion
        boxes, numbers = boxes[kept], numbers[kept]
        if self._motion:
            numbers = self._motion(xywh[kept], confidence[kept], frame.seconds)
        self._tracker.see(boxes[numbers != NO_TRACK], numbers[numbers != NO_TRACK], frame.image)

    def _settle(self, now: float) -> Iterator[Passage]:
        clock = np.array(self._clock)
        for track in self._tracker.settle(now):
            boxes = track.boxes
            if self._motion or self._tracker.mends:
                boxes = filled(boxes, clock)
                boxes["xywh"] = self._clipped(boxes["xywh"])
                boxes = boxes[unmasked(boxes["xywh"], self.mask)]
            if len(boxes) and (confirmed := track.frame_after(self.config.min_seconds)):
                self._counts["tracks"] += 1
                yield Passage(int(track.boxes["frame"][0]), confirmed, boxes, track.best())
        self._clock = [tick for tick in self._clock if tick[1] >= self._tracker.settled]

    def _clipped(self, xywh: np.ndarray) -> np.ndarray:
        corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).clip(0, self.video.size * 2)
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
