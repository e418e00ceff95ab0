"""Clock times. Inside the package they are seconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta

from dateutil import parser

from cityguard_ray.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = 1e11  # The year 5138. Larger numbers are milliseconds or worse.
_REMEDY = "Write ISO 8601, such as 2026-04-03T14:30:00Z, or epoch seconds."
_YEAR_LAST = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}\b")
_SHORT_OFFSET_NAME = re.compile(r"\s*\b(?:UTC|GMT)\s*(?=[+-]\d)")


def parse_time(text: str) -> float:
    """Read epoch seconds or an unambiguous date. A time without a zone is UTC."""
    text = text.strip()
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", text):
        seconds = float(text.replace(",", "."))
    else:
        moment = _parse_date(text)
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH).total_seconds()
    if not -_LAST_SECOND / 10 < seconds < _LAST_SECOND:
        raise InputError(f"The time {text!r} is out of range; is it in milliseconds? {_REMEDY}")
    return seconds


def format_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def _parse_date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    if found := _YEAR_LAST.match(text):
        first, second = map(int, found.groups())
        if first != second and max(first, second) <= 12:
            raise InputError(f"The date {text!r} is ambiguous: day or month first? {_REMEDY}")
    # dateutil reads "UTC+2" as POSIX does, two hours behind. People mean two hours ahead.
    plain = _SHORT_OFFSET_NAME.sub(" ", text)
    try:
        # Two different defaults reveal a missing year, month or day.
        one, other = (
            parser.parse(plain, default=datetime(2000 + n, n, n), tzinfos=_known_zone)
            for n in (1, 2)
        )
        if one == other:
            return one
    except (ValueError, OverflowError, ArithmeticError):
        pass
    raise InputError(f"Cannot read the time {text!r}. {_REMEDY}")


def _known_zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} names several time zones")
    return offset
