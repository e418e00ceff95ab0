"""Parse the camera and the start that a recorder writes into a file's path."""

import re
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple

from cityguard_ray.data.parsing.times import DATE, OFFSET, moment_of
from cityguard_ray.errors import InputError

FRIGATE = "Frigate's paths"
_H, _M, _S = r"(?P<H>[01]\d|2[0-3])", r"(?P<M>[0-5]\d)", r"(?P<S>[0-5]\d)"
_REST = rf"(?:[-.]?(?P<f>\d{{6}}|\d{{3}}))?{OFFSET}?(?!\d)"
_TIME = rf"{_H}[-_.:h]?{_M}(?:[-_.:m]?{_S})?{_REST}"
_FOLDERS, _PREFIX = r"(?P<folders>(?:[^/]+/)*?)", r"(?P<prefix>[^/]*?)(?<!\d)"
_LAYOUTS = {
    FRIGATE: rf"(?:.*/)?{DATE}/{_H}/(?P<camera>[^/]+)/{_M}\.{_S}\.\w+",
    "Dahua's paths": rf"{_FOLDERS}{DATE}/(?P<below>\d{{3}})/dav/\d\d/{_H}\.{_M}\.{_S}-[^/]*",
    "the date and time in the names": rf"{_FOLDERS}{_PREFIX}{DATE}[-_ T.]*{_TIME}[^/]*",
    "the date in the folders and the time in the names": (
        rf"{_FOLDERS}{DATE}/(?P<below>(?:[^/]+/)*?)(?:(?P<hour>\d\d)/(?=(?P=hour)))?{_PREFIX}"
        rf"{_H}[-_.:h]?{_M}[-_.:m]?{_S}{_REST}[^/]*"
    ),
    "the date and hour in the folders": rf"{_FOLDERS}{DATE}/{_H}/{_M}[-_.:m]?{_S}\.\w+",
    "epoch seconds in the names": rf"{_FOLDERS}{_PREFIX}(?P<s>1\d{{9}})\.?(?P<f>\d{{3}})?\D[^/]*",
}
_DATED_FOLDERS = re.compile(r"(?<![^/])(?:19|20)\d\d(?:[-_./T]?\d\d){0,4}/")
_FIELDS = {"%Y": r"\d{4}", "%y": r"\d\d", "%f": r"\d{1,6}", "%s": r"\d{9,10}"}
_FIELDS |= {f"%{letter}": r"\d\d?" for letter in "mdHMS"}
_FIELDS |= {"%z": r"Z|[+-]\d\d:?\d\d", "{camera}": r"[^/]+?"}
_WILDCARDS = {"**/": r"(?:[^/]+/)*", "*": r"[^/]*?", "%%": "%"}


class Place(NamedTuple):
    """A place holds what a path says. `start` is epoch seconds, or what a clock showed."""

    camera: str  # Empty if it names none.
    start: float | datetime | None
    layout: str


def place_of(name: str, pattern: str | None = None) -> Place:
    """Read a path below a recorder's folder, by a pattern or else as known recorders write it."""
    layouts = {"the pattern": compiled(pattern)} if pattern else _LAYOUTS
    for layout, expression in layouts.items():
        if found := re.fullmatch(expression, name):
            parts = found.groupdict()
            with suppress(ValueError):  # Such as a 31st of June.
                return Place(_camera(name, parts), _start(parts), layout)
    return Place(_camera(name, {}), None, "")


@cache
def compiled(pattern: str) -> str:
    """Turn strftime's fields, `{camera}`, `*` and `**/` into a regular expression."""
    expression, seen = "", set[str]()
    for token in re.findall(r"%.?|\{\w*\}|\*\*/|.", pattern):
        if token in _FIELDS:
            group = "?:" if token in seen else f"?P<{token.strip('%{}')}>"
            expression += f"({group}{_FIELDS[token]})"
            seen.add(token)
        elif token not in _WILDCARDS and (len(token) > 1 or token == "%"):
            raise InputError(f"`pattern=...` has {token}. Use {', '.join(_FIELDS)}, * and **/.")
        else:
            expression += _WILDCARDS.get(token) or re.escape(token)
    if not ("%s" in seen or ({"%m", "%d", "%H"} <= seen and {"%Y", "%y"} & seen)):
        raise InputError(
            "`pattern=...` needs a date and an hour, as {camera}/%Y-%m-%d/%H%M%S.mp4 has, or %s."
        )
    return expression


def _start(parts: dict[str, str | None]) -> float | datetime:
    if seconds := parts.get("s"):
        return float(f"{seconds}.{parts.get('f') or 0}")
    moment = moment_of({"Y": f"20{parts.get('y')}"} | parts)
    return moment.timestamp() if moment.tzinfo else moment


def _camera(name: str, parts: dict[str, str | None]) -> str:
    """Take the folders that are no part of a date, or else what the name has before its time."""
    if camera := parts.get("camera"):
        return camera
    folders = parts.get("folders", name.rpartition("/")[0] + "/") or ""
    folders = (_DATED_FOLDERS.sub("", folders) + (parts.get("below") or "")).strip("/")
    return folders or re.sub(r"_(main|extra\d?)$", "", (parts.get("prefix") or "").strip("-_ ."))
