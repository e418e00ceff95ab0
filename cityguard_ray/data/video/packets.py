"""Learn a video's frame times, and whether it is whole, without decoding its packets."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import nan

import av
import numpy as np
from av.container import InputContainer

from cityguard_ray.data.video.frames import MAX_FRAMES, VideoError
from cityguard_ray.data.video.timeline import Timeline, repaired, without_wild_values

INDEXED = ("mov", "matroska", "avi")  # These state their length, and a seek in them is exact.
_SOUND_SECONDS = 1.0  # By which a whole file's sound may outlast its pictures.
_MAX_RATE = 250  # A file that states more states its clock's tick.


@dataclass(frozen=True)
class Packets:
    """`places` says where in the timeline each packet is shown, if the file stores that."""

    timeline: Timeline
    places: np.ndarray | None
    first_key: int
    keys: np.ndarray  # The places of the key frames among the packets.
    cut_off: bool


def format_of(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def packets_of(container: InputContainer) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(container.streams.video[0]) if packet.size)


def survey(container: InputContainer, rate: float | None, room: float) -> Packets:
    """Read through a file. `rate` replaces its timestamps, and `room` is as in `repaired`."""
    stream, columns, broken = container.streams.video[0], array("d"), False
    unit, delay = float(stream.time_base or 0), stream.codec_context.reorder_depth
    stated = stated_rate(container)
    try:
        for packet in packets_of(container):
            if len(columns) >= 5 * MAX_FRAMES:
                raise VideoError(f"it has more than {MAX_FRAMES:,} frames. Split it")
            clocks = (packet.pts, packet.dts, packet.duration or 0)
            columns.extend(nan if ticks is None else ticks * unit for ticks in clocks)
            columns.extend((packet.is_keyframe, packet.is_discard))
            broken = packet.is_corrupt
    except av.FFmpegError:
        broken = True
    pts, dts, durations, keys, hidden = np.array(columns).reshape(-1, 5).T
    cut_off = broken or _ends_early(container, np.nan_to_num(np.fmax(pts, dts) + durations).max())
    first_key, places = int(keys.argmax()), None
    if rate:
        timeline = Timeline.steady(int((hidden == 0).sum()), rate)
        first_key = 0
    elif format_of(container) in ("h264", "hevc") or np.isnan(np.fmax(pts, dts)).all():
        note = f"It has no timestamps, and states {stated or 0:.4g} frames a second. If that is "
        timeline = Timeline.steady(len(pts), stated, note + "wrong, give `fps=...`.")
    else:
        # These store no time of showing, and FFmpeg's guess is wrong where frames are reordered.
        if np.isnan(pts).any() or (delay and format_of(container) in ("avi", "dhav")):
            stamps = _delayed(np.fmax(pts, dts), 0) if np.isnan(dts[0]) else _delayed(dts, delay)
            order = np.arange(len(stamps))
        else:
            stamps = pts
        tamed = without_wild_values(stamps)
        if stamps is pts:
            order = np.lexsort((tamed, keys.cumsum())) if delay else np.arange(len(pts))
            order = order[hidden[order] == 0]  # An MP4 that was trimmed keeps what it needs.
            places = np.zeros(len(pts), np.int32)
            places[order] = np.arange(len(order))
        timeline = repaired(tamed[order], stated, room)
        if wild := int((tamed != stamps).sum()):
            note = f"{wild} of its timestamps lie far from their neighbours, and were replaced."
            timeline = replace(timeline, repairs=(*timeline.repairs, note))
    return Packets(timeline, places, first_key, np.flatnonzero(keys), bool(cut_off))


def _delayed(stamps: np.ndarray, delay: int) -> np.ndarray:
    """Turn times of decoding into times of showing, and fill in those that are missing."""
    known = np.flatnonzero(~np.isnan(stamps))
    step = np.median(np.diff(stamps[known]) / np.diff(known)) if len(known) > 1 else 0
    wanted = np.arange(len(stamps)) + delay
    return np.interp(wanted, known, stamps[known]) + step * (wanted - wanted.clip(*known[[0, -1]]))


def stated_rate(container: InputContainer) -> float | None:
    stream = container.streams.video[0]
    rates: list[Fraction | None] = [stream.codec_context.framerate]
    if format_of(container) not in ("h264", "hevc"):  # For those, FFmpeg's guess is always 25.
        rates.append(stream.guessed_rate)
    return next((float(rate) for rate in rates if rate and rate <= _MAX_RATE), None)


def _ends_early(container: InputContainer, end: float) -> bool:
    """Tell whether the file states a greater length than it has, or was never closed."""
    stream = container.streams.video[0]
    unit, slack = float(stream.time_base or 0), 1.5 / min(float(stream.guessed_rate or 1), 60)
    if format_of(container) not in INDEXED:
        return False
    if format_of(container) == "avi":  # FFmpeg shortens the duration to fit what is left.
        return not stream.frames or end + slack < stream.frames * unit
    if stream.duration:
        return end + slack < ((stream.start_time or 0) + stream.duration) * unit
    slack = _SOUND_SECONDS if len(container.streams) > 1 else slack
    return not container.duration or end + slack < container.duration / av.time_base
