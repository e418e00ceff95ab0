"""Links from a match to the operator's own video system."""

import re
from urllib.parse import quote

from cityguard_ray.data.parsing.times import format_time

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_NAMES = ("track", "camera", "time", "epoch")
_SCHEME = re.compile(r"(?!javascript:|data:|vbscript:|blob:)[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)


def require_template(template: str) -> None:
    if not _SCHEME.fullmatch(template) or set(_PLACEHOLDER.findall(template)) - set(_NAMES):
        raise ValueError(
            "Write video_url like https://video.example/play?camera={camera}&at={time}. "
            "It may use {track}, {camera}, {time} and {epoch}."
        )


def link(template: str | None, track: str, camera: str | None, time: float | None) -> str | None:
    """None if the record lacks something that the template needs."""
    epoch = None if time is None else str(int(time))
    values = dict(zip(_NAMES, (track, camera, format_time(time), epoch), strict=True))
    if not template or any(values[name] is None for name in _PLACEHOLDER.findall(template)):
        return None
    return _PLACEHOLDER.sub(lambda found: quote(str(values[found[1]]), safe=""), template)
