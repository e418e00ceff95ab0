"""Work out when a recording starts, from what a user, a path or a file says, and the zone."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cityguard_ray.data.parsing.times import instants, parse_moment, parse_zone
from cityguard_ray.data.video.frames import VideoError
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.data.video.paths import FRIGATE, Place
from cityguard_ray.errors import InputError

GIVEN, ASSUMED_UTC, METADATA = "the given starts", "starts without a zone", "the files' metadata"
_WRITTEN_WITHIN = 600  # Seconds between a file's end and its last change.


class NoZoneError(InputError):
    """A recorder's times have no zone, and none was given."""


class Start(NamedTuple):
    seconds: float
    timed_by: str


def given_start(text: str, zone: str | None) -> Start:
    """Read a start that the user wrote. Without any zone it is UTC, and says so."""
    if isinstance(moment := parse_moment(text), float):
        return Start(moment, GIVEN)
    if zone is None:
        return Start(instants(moment, UTC)[0], ASSUMED_UTC)
    if len(found := _instants(moment, zone)) > 1:
        raise InputError(f"{_repeated(moment, zone)} Write its offset, as {_offsets(found, zone)}.")
    return Start(found[0], f"{GIVEN}, in {zone}")


def found_start(path: Path, place: Place, zone: str | None) -> Start | None:
    """Take the start from a file's path, or else from its metadata."""
    moment, source = place.start, place.layout
    if moment is None and path.is_file():
        from cityguard_ray.data.video.files import stated_start

        moment, source = stated_start(path), METADATA
    if not isinstance(moment, datetime):
        return None if moment is None else Start(moment, source)
    if moment.tzinfo:
        return Start(moment.timestamp(), source)
    if not (zone := zone or ("UTC" if source == FRIGATE else None)):
        raise NoZoneError(
            f"{path} starts at {moment}, by {source}, and nothing says in which time zone. Give "
            "`zone=...` the recorder's, such as Europe/Berlin or UTC."
        )
    found = _instants(moment, zone)
    if len(found) > 1 and len(found := _by_last_change(path, found)) != 1:
        raise InputError(
            f"{_repeated(moment, zone)} The file's date does not tell which is meant. Add it by "
            "itself, with the offset in `start=...`."
        )
    return Start(found[0], f"{source}, in {zone}")


def _instants(moment: datetime, zone: str) -> list[float]:
    if not (found := instants(moment, parse_zone(zone))):
        raise InputError(
            f"{moment} is in the hour that {zone} skips when summer time begins. If the recorder "
            "keeps no summer time, give `zone=...` its offset, such as +01:00."
        )
    return found


def _by_last_change(path: Path, starts: list[float]) -> list[float]:
    """Keep the starts that fit the time at which the recorder last wrote to the file."""
    seconds = 0.0
    with suppress(VideoError):
        seconds = open_video(path).seconds
    began = path.stat().st_mtime - seconds
    return [start for start in starts if abs(start - began) < _WRITTEN_WITHIN]


def _repeated(moment: datetime, zone: str) -> str:
    return f"{moment} is in the hour that {zone} repeats when summer time ends."


def _offsets(starts: list[float], zone: str) -> str:
    return " or ".join(datetime.fromtimestamp(s, parse_zone(zone)).isoformat() for s in starts)
