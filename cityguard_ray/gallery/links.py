"""Links from a match to the operator's own video system."""

import re
from urllib.parse import quote

from cityguard_ray.data.parsing.times import format_time, parse_time
from cityguard_ray.errors import InputError

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_NAMES = ("track", "camera", "time", "epoch", "recording", "offset")
_SCHEME = re.compile(r"(?!javascript:|data:|vbscript:|blob:)[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)
_RECORDED = re.compile(r"/(?P<start>\d{4}-\d\d-\d\dT[\d:.]{8,15}Z)/(?P<recording>.+)/\d+$")


def recorded_track(camera: str, start: float, recording: str, number: int) -> str:
    """The name of a recording's `number`th track. It holds all that a link to it needs."""
    return f"{camera}/{format_time(start)}/{recording}/{number}"


def require_template(template: str) -> None:
    if not _SCHEME.fullmatch(template) or set(_PLACEHOLDER.findall(template)) - set(_NAMES):
        raise ValueError(
            "Write video_url like https://video.example/play?camera={camera}&at={time}. "
            "It may use {track}, {camera}, {time}, {epoch}, {recording} and {offset}."
        )


def link(template: str | None, track: str, camera: str | None, time: float | None) -> str | None:
    """None if the record lacks something that the template needs."""
    if not template:
        return None
    epoch = None if time is None else str(int(time))
    found = (track, camera, format_time(time), epoch, *_place(track, time))
    values = dict(zip(_NAMES, found, strict=True))
    if any(values[name] is None for name in _PLACEHOLDER.findall(template)):
        return None
    return _PLACEHOLDER.sub(
        lambda name: quote(str(values[name[1]]), safe="/" * (name[1] == "recording")), template
    )


def _place(track: str, time: float | None) -> tuple[str | None, str | None]:
    """The recording and the seconds into it. Whoever adds a track may choose its name."""
    found = _RECORDED.search(track)
    if not found or time is None or {"", ".", ".."} & set(found["recording"].split("/")):
        return None, None
    try:
        offset = max(0, time - parse_time(found["start"]))
    except InputError:
        return None, None
    return found["recording"], f"{offset:.3f}".rstrip("0").rstrip(".")
