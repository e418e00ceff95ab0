"""Link a match to the operator's own video system."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

from cityguard_ray.data.parsing.times import format_time, parse_time
from cityguard_ray.errors import InputError

if TYPE_CHECKING:
    from cityguard_ray.gallery.store.tables.rows import Record

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_NAMES = ("track", "camera", "time", "epoch", "recording", "offset")
_SCHEME = re.compile(r"(?!javascript:|data:|vbscript:|blob:)[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)
# Records of gallery formats 2 and 3 have their recording in their name.
_IN_NAME = re.compile(r"/(?P<start>\d{4}-\d\d-\d\dT[\d:.]{8,15}Z)/(?P<recording>.+)/\d+$")


def require_template(template: str) -> None:
    if not _SCHEME.fullmatch(template) or set(_PLACEHOLDER.findall(template)) - set(_NAMES):
        raise ValueError(
            "Write video_url like https://video.example/play?camera={camera}&at={time}. "
            "It may use {track}, {camera}, {time}, {epoch}, {recording} and {offset}."
        )


def link(template: str | None, record: "Record") -> str | None:
    """Fill in the template, or return None if the record lacks something that it needs."""
    if not template:
        return None
    epoch = None if record.time is None else str(int(record.time))
    found = (record.track, record.camera, format_time(record.time), epoch, *_place(record))
    values = dict(zip(_NAMES, found, strict=True))
    if any(values[name] is None for name in _PLACEHOLDER.findall(template)):
        return None
    return _PLACEHOLDER.sub(
        lambda name: quote(str(values[name[1]]), safe="/" * (name[1] == "recording")), template
    )


def _place(record: "Record") -> tuple[str | None, str | None]:
    """Return the recording and the seconds into it. Whoever adds a track may choose them."""
    recording, offset = record.recording, record.offset
    if not recording and record.time is not None and (found := _IN_NAME.search(record.track)):
        with suppress(InputError):
            recording, offset = found["recording"], record.time - parse_time(found["start"])
    if not recording or offset is None or {"", ".", ".."} & set(recording.split("/")):
        return None, None
    return recording, f"{max(0, offset):.3f}".rstrip("0").rstrip(".")
