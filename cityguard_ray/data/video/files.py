"""Video files, through PyAV. FFmpeg may open this one file, and no URL or playlist."""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import count, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from cityguard_ray.data.images import MAX_PIXELS
from cityguard_ray.data.video.frames import MAX_FRAMES, Frame, VideoError

_ONLY_FILES = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska,avi"}
_FRAMES_FOR_RATE = 32
_SOUND_SECONDS = 1.0  # By which a whole file's sound may outlast its pictures.


class VideoFile:
    """A frame's number is its place among those that decode, so the first reading counts them.

    It notes the key frames that it passes, and a later reading starts at the nearest one.
    """

    def __init__(self, path: Path, rate: float | None = None) -> None:
        self.path, self._given_rate = path, rate
        self.cut_off, self.damaged = False, 0
        self._keys: list[tuple[int, int]] = []  # Frame numbers with their timestamps.
        self._colours, self._greys = VideoReformatter(), VideoReformatter()
        with self._open() as container:
            stream = container.streams.video[0]
            if stream.width * stream.height > MAX_PIXELS:
                raise VideoError(f"its frames have more than {MAX_PIXELS:,} pixels")
            self.seconds = (container.duration or 0) / av.time_base
            if (first := next(self._decode(container), None)) is None:
                raise VideoError("it holds no frame that can be decoded")
            self._stored_size = first.width, first.height
            self.size = self._upright(first).size
            self._origin = first.time or 0.0
            # AVI stores no time of showing, and FFmpeg's guess is wrong where frames are reordered.
            self._stamped = first.pts is not None and not (
                container.format.name == "avi" and stream.codec_context.has_b_frames
            )
        with self._open() as container:
            own_rate = _usual_rate(container)
            self.length = container.streams.video[0].frames or round(self.seconds * own_rate)
        self.rate: float | None = rate or own_rate
        self.seconds *= own_rate / self.rate

    def frames(self, wanted: Sequence[int] | None = None) -> Iterator[Frame]:
        if wanted is None:
            yield from self._frames_from(None)
            return
        place = 0
        while place < len(wanted):
            with closing(self._frames_from(self._key_before(wanted[place]))) as frames:
                for frame in frames:
                    if frame.number == wanted[place]:
                        yield frame
                        if (place := place + 1) == len(wanted):
                            return
                        if (key := self._key_before(wanted[place])) and key[0] > frame.number + 1:
                            break
                else:
                    return

    def _key_before(self, number: int) -> tuple[int, int] | None:
        place = bisect_right(self._keys, number, key=lambda key: key[0])
        return self._keys[place - 1] if place > 1 else None

    def _frames_from(self, key: tuple[int, int] | None) -> Generator[Frame]:
        with self._open() as container:
            if key:
                container.seek(key[1], stream=container.streams.video[0])
            pictures = self._decode(container)
            if key:
                pictures = _starting_at(key[1], pictures)
            for number, picture in zip(count(key[0] if key else 1), pictures):
                if max(number, self.length) > MAX_FRAMES:
                    raise VideoError(f"it has more than {MAX_FRAMES:,} frames. Split it")
                self._note_key(number, picture)
                views = cache(partial(self._upright, picture)), partial(self._thumbnail, picture)
                yield Frame(number, self._seconds(number, picture), *views)

    def _note_key(self, number: int, picture: av.VideoFrame) -> None:
        if self._stamped and picture.key_frame and picture.pts is not None:
            last = self._keys[-1] if self._keys else None
            if last is None or (number > last[0] and picture.pts > last[1]):
                self._keys.append((number, picture.pts))

    def _seconds(self, number: int, picture: av.VideoFrame) -> float:
        if self._given_rate or not self._stamped or picture.time is None:
            return (number - 1) / (self.rate or 1)
        return picture.time - self._origin

    def _open(self) -> InputContainer:
        if not self.path.is_file():
            raise VideoError("the file does not exist")
        try:
            container = av.open(
                f"file:{self.path}", container_options=_ONLY_FILES, metadata_errors="ignore"
            )
        except PermissionError:
            raise VideoError("you have no permission to read it") from None
        except av.FFmpegError:
            raise VideoError(
                "it is not an MP4, MOV, MKV or AVI video, or was cut off before its index was "
                "written"
            ) from None
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise VideoError("it holds no video in a known codec")
        return container

    def _decode(self, container: InputContainer) -> Iterator[av.VideoFrame]:
        stream = container.streams.video[0]
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self.damaged, last, broken = 0, None, False
        try:
            for packet in container.demux(stream):
                if packet.size:
                    last, broken = _later(last, packet), packet.is_corrupt
                try:
                    yield from stream.decode(packet)
                except av.FFmpegError:
                    self.damaged += 1
        except av.FFmpegError:
            broken = True
        self.cut_off = broken or last is None or _ends_early(container, last)

    def _upright(self, picture: av.VideoFrame) -> Image.Image:
        """At the first frame's size, since a camera may change its resolution on the way."""
        pixels = self._colours.reformat(picture, *self._stored_size, "rgb24").to_ndarray()
        image = Image.fromarray(pixels)
        return image.rotate(picture.rotation, expand=True) if picture.rotation else image

    def _thumbnail(self, picture: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
        turns = round(picture.rotation / 90)
        stored = size[::-1] if turns % 2 else size
        grey = self._greys.reformat(picture, *stored, "gray", interpolation="AREA")
        return np.rot90(grey.to_ndarray(), turns)


def _usual_rate(container: InputContainer) -> float:
    """Of the first frames. What a file of variable rate states is a mean, or its clock's tick."""
    stream = container.streams.video[0]
    packets = islice(container.demux(stream), _FRAMES_FOR_RATE)
    steps = np.diff(np.unique([packet.pts for packet in packets if packet.pts is not None]))
    if not (len(steps) and stream.time_base):
        return float(stream.guessed_rate or 1)
    return 1 / float(np.median(steps) * stream.time_base)


def _starting_at(stamp: int, pictures: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """A seek may land before its target."""
    for picture in pictures:
        if picture.pts == stamp:
            yield picture
            yield from pictures


def _later(one: av.Packet | None, other: av.Packet) -> av.Packet:
    return other if one is None or (other.pts or 0) >= (one.pts or 0) else one


def _ends_early(container: InputContainer, last: av.Packet) -> bool:
    """Whether the file states a greater length than it has, or was never closed to state one."""
    stream = container.streams.video[0]
    unit, interval = float(stream.time_base or 0), 1 / float(stream.guessed_rate or 1)
    end = ((last.pts or last.dts or 0) + (last.duration or 0)) * unit
    if container.format.name == "avi":  # FFmpeg shortens the duration to fit what is left.
        return not stream.frames or end + 1.5 * interval < stream.frames * unit
    if stream.duration:
        return end + 1.5 * interval < ((stream.start_time or 0) + stream.duration) * unit
    slack = _SOUND_SECONDS if len(container.streams) > 1 else 1.5 * interval
    return not container.duration or end + slack < container.duration / av.time_base
