"""Lay consecutive files of a camera end to end, on one clock."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from cityguard_ray.data.readers.boxes import NO_TRACK
from cityguard_ray.data.video.frames import Frame
from cityguard_ray.ingest.recordings.recording import OpenRecording

MAX_GAP = 5.0  # Recorders cut at key frames, so neighbours lie a little apart, or overlap.
_ROUNDING = 1.5  # Names give whole seconds, so a smaller gap is none.


@dataclass(eq=False)
class Segment:
    """A segment is a recording whose frames and seconds count on from those before."""

    recording: OpenRecording
    first: int = 0  # The footage's frames before it.
    offset: float = 0.0  # The footage's second at which it starts.
    since: float = 0.0  # Its own seconds that are passed over.
    frames: int = 0  # Its own last frame that was read,
    seconds: float = 0.0  # and when that is.
    boxed: float = 0.0  # When the last of its given boxes so far is.
    done: bool = False

    def is_continued_by(self, other: OpenRecording) -> bool:
        own = self.recording
        near = other.start > own.start and abs(other.start - own.end) <= MAX_GAP
        return self.done and near and _kind(own) == _kind(other)

    def followed_by(self, other: OpenRecording) -> Self:
        gap = other.start - self.recording.end
        gap = gap if abs(gap) > _ROUNDING else 0
        offset = self.offset + self.recording.video.seconds + gap
        return type(self)(other, self.first + self.frames, offset, since=max(0, -gap))

    def read(self) -> Iterator[Frame]:
        """Yield its frames, with the footage's numbers and seconds."""
        # Given boxes go by the frames' numbers, which only decoding from the start can tell.
        skipped = self.since if self.recording.boxes is None else 0
        for frame in self.recording.video.frames(since=skipped):
            self.frames, self.seconds = frame.number, frame.seconds
            if frame.seconds >= self.since:
                number, seconds = self.first + frame.number, self.offset + frame.seconds
                yield replace(frame, number=number, seconds=seconds)

    def time_of(self, seconds: float) -> float:
        """Return the epoch seconds of one of the footage's."""
        return self.recording.start + (seconds - self.offset)


def _kind(recording: OpenRecording) -> tuple[object, ...]:
    """Return all that must be equal for one tracker to go on."""
    options, video, boxes = recording.options, recording.video, recording.boxes
    tracked = None if boxes is None else (boxes.track != NO_TRACK).any()
    return recording.camera, video.size, video.aspect, options.masks, options.tracking, tracked
