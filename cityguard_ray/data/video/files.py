"""Read a video file through PyAV. FFmpeg may open this one file, and no URL or playlist."""

from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import chain, dropwhile, islice
from math import inf
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from cityguard_ray.data.imaging.images import MAX_PIXELS
from cityguard_ray.data.video.frames import Frame, VideoError
from cityguard_ray.data.video.packets import INDEXED, format_of, packets_of, survey
from cityguard_ray.data.video.pictures import Display

_FORMATS = (*INDEXED, "mpegts", "mpeg", "dhav", "flv", "live_flv", "h264", "hevc")
_ONLY_FILES = {"protocol_whitelist": "file", "format_whitelist": ",".join(_FORMATS)}


class _Key(NamedTuple):
    number: int
    packet: int  # Its place among the file's packets.
    stamp: int


class VideoFile:
    """A frame's number is its place among those that decode, so the first reading counts them.

    It notes the key frames that it passes, and a later reading starts at the nearest one.
    """

    def __init__(self, path: Path, rate: float | None = None, room: float = inf) -> None:
        self.path, self.damaged = path, 0
        self._keys: list[_Key] = []
        self._key_stamps: dict[int, int] = {}
        with _open(path) as container:
            stream = container.streams.video[0]
            if stream.width * stream.height > MAX_PIXELS:
                raise VideoError(f"its frames have more than {MAX_PIXELS:,} pixels")
            if (first := next(self._decode(container), None)) is None:
                raise VideoError("it holds no frame that can be decoded")
            self._display = Display(first, stream)
        with _open(path) as container:
            self._packets = packets = survey(container, rate, room)
            indexed = format_of(container) in INDEXED
        self.size, self.aspect = self._display.size, self._display.aspect
        timeline, self.cut_off = packets.timeline, packets.cut_off
        self.rate, self.length, self.seconds = timeline.rate, len(timeline.seconds), timeline.length
        self.repairs = timeline.repairs
        self._seeks = indexed and packets.places is not None and not self.repairs
        if lost := self._seconds(1, first):
            self.repairs += (f"It starts between key frames, so its first {lost:.1f} s are lost.",)

    def frames(self, wanted: Sequence[int] | None = None, since: float = 0) -> Iterator[Frame]:
        if wanted is None:
            yield from self._frames_from(None, self._packets_before(since))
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

    def _key_before(self, number: int) -> _Key | None:
        place = bisect_right(self._keys, number, key=lambda key: key.number)
        return self._keys[place - 1] if place > 1 else None

    def _packets_before(self, seconds: float) -> int:
        """Return how many packets lie before the last key frame up to this second."""
        packets = self._packets
        if packets.places is None:
            return 0
        keys = packets.keys[packets.timeline.seconds[packets.places[packets.keys]] <= seconds]
        return int(keys[-1]) if len(keys) > 1 else 0

    def _frames_from(self, key: _Key | None, skipped: int = 0) -> Generator[Frame]:
        first, places = key.number if key else 1, self._packets.places
        if skipped and places is not None:
            first = int(places[skipped] - places[self._packets.first_key]) + 1
        with _open(self.path) as container:
            pictures = self._decode(container, key, skipped)
            if begin := key.packet if key else skipped:
                pictures = dropwhile(lambda picture: picture.pts != begin, pictures)
            for number, picture in enumerate(pictures, start=first):
                if (seconds := self._seconds(number, picture)) is None:
                    return  # The file has grown since it was opened.
                if not skipped:
                    self._note_key(number, picture.pts or 0)
                yield self._display.frame(number, seconds, picture)

    def _note_key(self, number: int, packet: int) -> None:
        if self._seeks and (stamp := self._key_stamps.get(packet)) is not None:
            last = self._keys[-1] if self._keys else None
            if last is None or (number > last.number and stamp > last.stamp):
                self._keys.append(_Key(number, packet, stamp))

    def _seconds(self, number: int, picture: av.VideoFrame) -> float | None:
        places, seconds = self._packets.places, self._packets.timeline.seconds
        if places is None or picture.pts is None:
            place = self._packets.first_key + number - 1
            return float(seconds[min(place, len(seconds) - 1)]) if number <= len(seconds) else None
        return float(seconds[places[picture.pts]]) if picture.pts < len(places) else None

    def _decode(
        self, container: InputContainer, key: _Key | None = None, skipped: int = 0
    ) -> Iterator[av.VideoFrame]:
        """Yield pictures whose `pts` is their packet's place, since timestamps may repeat."""
        stream, packets = container.streams.video[0], packets_of(container)
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        if key:  # A seek may land before its target.
            container.seek(key.stamp, stream=stream)
            packets = dropwhile(lambda packet: packet.pts != key.stamp, packets)
        self.damaged, started = 0, False
        rest = chain(islice(_whole(packets), skipped, None), [None])
        for place, packet in enumerate(rest, start=key.packet if key else skipped):
            if packet is not None:
                if packet.is_keyframe and packet.pts is not None:
                    self._key_stamps[place] = packet.pts
                started, packet.pts = started or packet.is_keyframe, place
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                self.damaged += started


def stated_start(path: Path) -> datetime | None:
    """Return the start that a file's metadata gives. That of a DAV file has no zone."""
    with suppress(ValueError, OverflowError), _open(path) as container:
        if format_of(container) == "dhav" and container.start_time:
            seconds = container.start_time / av.time_base
            return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
        stated = datetime.fromisoformat(container.metadata.get("creation_time", ""))
        return stated if stated.year > 2001 else None  # Earlier ones are a format's zero.
    return None


def _open(path: Path) -> InputContainer:
    if not path.is_file():
        raise VideoError("the file does not exist")
    try:
        container = av.open(f"file:{path}", container_options=_ONLY_FILES, metadata_errors="ignore")
    except PermissionError:
        raise VideoError("you have no permission to read it") from None
    except av.FFmpegError:
        raise VideoError(
            "it is not an MP4, MOV, MKV, AVI, MPEG-TS, MPEG-PS, DAV, FLV, H.264 or H.265 video, "
            "or was cut off before its index was written"
        ) from None
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise VideoError("it holds no video in a known codec")
    return container


def _whole(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """End at damage that the demuxer cannot get past, which `survey` reports."""
    with suppress(av.FFmpegError):
        yield from packets
