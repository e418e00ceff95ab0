"""Read one camera's consecutive recordings as one, from frames to passages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

import numpy as np

from cityguard_ray.data.imaging.images import ImageError
from cityguard_ray.data.readers.boxes import NO_TRACK, Boxes
from cityguard_ray.data.video.frames import Frame
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.detection.detector import load_detector
from cityguard_ray.ingest.detection.scanner import Scanner
from cityguard_ray.ingest.recordings.recording import OpenRecording, Recording
from cityguard_ray.ingest.tracking.config import MAX_INTERVAL
from cityguard_ray.ingest.tracking.given import GivenTracks
from cityguard_ray.ingest.tracking.masks import unmasked
from cityguard_ray.ingest.tracking.motion import MotionTracker
from cityguard_ray.ingest.tracking.passages import Passage
from cityguard_ray.ingest.tracking.sampling import Sampler
from cityguard_ray.ingest.tracking.segments import Segment
from cityguard_ray.ingest.tracking.tracker import Tracker
from cityguard_ray.ingest.tracking.tracklets import BOX, Tracklet, filled, visible_shares
from cityguard_ray.progress import OnProgress, Progress, silent

SETTLE_SECONDS = 20
_SLIVER = 0.15  # Width over height. People are at least twice as wide.


class Footage:
    """This follows people through recordings, each of which must continue the one before.

    Args:
        first: The first recording, which also decides how all are tracked.
        encoder: Without one, tracks are neither split nor joined.
        since: The second of the first recording from which to read.
    """

    def __init__(self, first: OpenRecording, encoder: Encoder | None, since: float = 0) -> None:
        self.segments = [Segment(first, since=since)]  # Those that a passage may yet touch.
        self.now = 0.0  # The second of the last look.
        self.hurried = False  # Whether to look half as often.
        self.config = config = first.options.tracking
        video, given, self._first = first.video, first.boxes, first.name
        self._mask, self._size, self._aspect = first.mask, video.size, video.aspect
        self._rate = video.rate or 1
        self._stride = stride = config.stride(self._rate, detecting=given is None)
        self._detecting = given is None
        if given is None:
            detector = load_detector(config.detector)
            self._scanner = Scanner(detector, self._mask, config.confidence / 2, video.aspect)
        else:
            strides = np.diff(np.unique(given.frame))  # Its detector may have skipped frames.
            stride = max(stride, int(np.median(strides)) if len(strides) else 1)
        self._step = step = stride / self._rate
        # Without appearance to join them by, tracklets had better wait for their people.
        lost = max(config.lost_seconds * (1 if encoder else 3), 2.5 * step)
        tracked = given is not None and (given.track != NO_TRACK).any()
        self._given = GivenTracks(lost) if tracked else None
        self._motion = None if tracked else MotionTracker(config, step, lost)
        how = (first.camera, config.sample_seconds, step, given is None)
        last_frames = self._given.last_frames if self._given else None
        sampler = Sampler(encoder, *how) if encoder else None
        self.tracker = Tracker(config, video.size, lost, sampler, last_frames)
        self._clock: list[tuple[int, float]] = []
        self._latest, self._due, self._ticked = -inf, -inf, since
        self._counts: Counter[str] = Counter()  # Of what got past each stage.

    @property
    def first_frame(self) -> float:
        """Return the first frame that a passage which has not settled may have."""
        return self._clock[0][0] if self._clock else inf

    def append(self, recording: OpenRecording) -> bool:
        """Make a recording the next to be read, if it continues the last."""
        if continues := self.segments[-1].is_continued_by(recording):
            self.segments.append(self.segments[-1].followed_by(recording))
        return continues

    def read(
        self, every: float = SETTLE_SECONDS, on_progress: OnProgress = silent
    ) -> Iterator[None]:
        """Read the last recording, and pause each time that so many seconds of it have passed."""
        segment = self.segments[-1]
        video, stage = segment.recording.video, f"Tracking {segment.recording.camera}"
        try:
            for frame, *boxes in self._boxes(segment):
                self.now = frame.seconds
                self.tracker.end_tracklets(frame.number, frame.seconds)
                self._follow(frame, *boxes)
                if frame.seconds - self._ticked >= every:
                    self._ticked = frame.seconds
                    yield
                on_progress(Progress(stage, segment.frames, max(video.length, segment.frames + 1)))
        except ImageError as error:
            where = f"{segment.recording.path} at frame {segment.frames}"
            raise InputError(f"Cannot read {where}: {error}.") from None
        segment.done = True
        on_progress(Progress(stage, segment.frames, segment.frames))

    def settle(self, end: bool = False) -> list[Passage]:
        """Return the passages that nothing later can change, by their starts. At the `end`, all."""
        if end:
            self.tracker.end_tracklets(inf, inf)
        passages = self.described(list(self.tracker.settle(inf if end else self.now)))
        self._counts["tracks"] += len(passages)
        settled = self.tracker.settled
        self._clock = [tick for tick in self._clock if tick[1] >= settled]
        while len(self.segments) > 1 and self.segments[1].offset + self.segments[1].since < settled:
            del self.segments[0]
        return passages

    def described(self, tracks: list[Tracklet]) -> list[Passage]:
        """Fill in the boxes of tracks that have not settled before now."""
        clock, passages = np.array(self._clock if tracks else []), []
        for track in tracks:
            boxes = track.boxes
            if self._motion or self.tracker.mends:
                boxes = filled(boxes, clock)
                boxes["xywh"] = self._clipped(boxes["xywh"])
                boxes = boxes[unmasked(boxes["xywh"], self._mask)]
            if len(boxes) and (confirmed := track.box_after(self.config.min_seconds)) is not None:
                passages.append(Passage(track, confirmed, boxes, tuple(self.segments)))
        return passages

    def file_warnings(self) -> list[str]:
        """Return what the user should know of the recording that was just read."""
        recording, frames = self.segments[-1].recording, self.segments[-1].frames
        video, given, found = recording.video, recording.boxes, list(recording.video.repairs)
        if video.cut_off:
            found.append(f"It is cut off, or still being written, after frame {frames}.")
        if video.damaged:
            found.append(f"{video.damaged} of its frames could not be decoded.")
        if given is not None:
            found += given.notes
            if not video.cut_off and given.frame[-1] > frames:
                found.append(
                    f"It has {frames} frames, and its boxes go on to frame {given.frame[-1]}. "
                    "Check that they belong to it."
                )
        return [f"{recording.name}: {sentence}" for sentence in found]

    def final_warnings(self) -> list[str]:
        """Return what the user should know of all the footage, once it has ended."""
        found, last = [], self.segments[-1].recording.name
        if not self._counts["tracks"]:
            found.append(f"Nobody was tracked in it: {self._why_nobody()}.")
        if self._motion and self._step > MAX_INTERVAL + 0.01:
            found.append(
                f"Its {'frames' if self._detecting else 'boxes'} are {self._step:.1f} s apart, so "
                "most people who walk are missed. Tracking needs one a second or more."
            )
        if not self._motion and (short := self.tracker.too_short):
            least = self.config.min_seconds
            found.append(f"Left out {short} track(s) shorter than min_seconds={least:g}.")
        name = last if last == self._first else f"{self._first} to {last}"
        return [f"{name}: {sentence}" for sentence in found]

    def _why_nobody(self) -> str:
        config, counts = self.config, self._counts
        if not counts["found"]:
            return "the detector found no person" if self._detecting else "no frame has a box"
        if not counts["large"]:
            return f"every box was a sliver, or lower than min_height={config.min_height:g} pixels"
        if not counts["unmasked"]:
            return "every box lay in a mask"
        if not counts["confident"]:
            return f"no box reached confidence={config.confidence:g}"
        return (
            f"nobody was followed for min_seconds={config.min_seconds:g}, with one look in "
            f"{self._step:.2g} s at its {self._latest:.1f} s"
        )

    def _frames(self, segment: Segment) -> Iterator[Frame]:
        for frame in segment.read():
            self._latest = max(frame.seconds, self._latest + 1e-3)  # A recorder's clock can stall.
            self._clock.append((frame.number, self._latest))
            yield replace(frame, seconds=self._latest)

    def _looks(self, segment: Segment) -> Iterator[Frame]:
        """Choose frames by the time of day, so that no cut or restart changes the choice."""
        for frame in self._frames(segment):
            step = round(self._step, 2) * (1 + self.hurried)
            slot = (segment.time_of(frame.seconds) + 0.5 / self._rate) // (step or 1)
            if slot != self._due or (self._stride == 1 and not self.hurried):
                self._due = slot
                yield frame

    def _boxes(
        self, segment: Segment
    ) -> Iterator[tuple[Frame, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each frame to look at with its boxes, their confidences and their given tracks."""
        if (given := segment.recording.boxes) is None:
            for frame, (corners, scores) in self._scanner.scan(self._looks(segment)):
                xywh = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
                yield frame, xywh, scores, np.full(len(xywh), NO_TRACK)
            return
        given = self._given.renumbered(given, segment) if self._given else given
        for frame in self._frames(segment):
            if len(given.frame[rows := _rows(given, frame.number - segment.first)]):
                segment.boxed = frame.seconds - segment.offset
            if frame.seconds >= self._due:
                if rows.stop > rows.start and self._stride > 1:
                    self._due = frame.seconds + (self._stride - 0.5) / self._rate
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
        wide = xywh[:, 2] >= (_SLIVER / self._aspect * xywh[:, 3]).clip(2)
        large = wide & (xywh[:, 3] >= config.min_height)
        kept = large & unmasked(xywh, self._mask)
        confident = (confidence[kept] >= config.confidence).sum() or not self._motion
        self._counts.update(
            found=len(xywh), large=large.sum(), unmasked=kept.sum(), confident=confident
        )
        boxes, numbers = boxes[kept], numbers[kept]
        if self._motion:
            numbers = self._motion(xywh[kept], confidence[kept], frame.seconds)
        self.tracker.see(boxes[numbers != NO_TRACK], numbers[numbers != NO_TRACK], frame.image)

    def _clipped(self, xywh: np.ndarray) -> np.ndarray:
        corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).clip(0, self._size * 2)
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def passages_in(
    recordings: Iterable[Recording],
    encoder: Encoder | None,
    warnings: list[str],
    on_progress: OnProgress = silent,
) -> Iterator[Passage]:
    """Yield the passages of recordings in order, and add to `warnings` on the way."""
    footage = None
    for recording in (each.opened() for each in recordings):
        if not (footage and footage.append(recording)):
            yield from _rest(footage, warnings)
            footage = Footage(recording, encoder)
        for _ in footage.read(on_progress=on_progress):
            yield from footage.settle()
        warnings += footage.file_warnings()
    yield from _rest(footage, warnings)


def _rest(footage: Footage | None, warnings: list[str]) -> Iterator[Passage]:
    if footage:
        yield from footage.settle(end=True)
        warnings += footage.final_warnings()


def _rows(boxes: Boxes, frame: int) -> slice:
    return slice(*np.searchsorted(boxes.frame, [frame, frame + 1]))
