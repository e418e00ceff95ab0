"""Parse and format clock times. Inside the package they are seconds since the epoch."""

import difflib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

from cityguard_ray.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = 1e11  # The year 5138. Larger numbers are milliseconds or worse.
_REMEDY = "Write ISO 8601, such as 2026-04-03T14:30:00Z, or epoch seconds."
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_RUN_TOGETHER = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_SMALL_NUMBER = re.compile(r"\d{1,7}([.,]\d*)?")
_ROUNDED_SECONDS = re.compile(r"\d[.,]\d{1,5}E\+09")
_SERIAL_ZERO, _SERIAL_DAYS = datetime(1899, 12, 30), (36526, 54789)  # The years 2000 to 2049.
_EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d) ")
# Hours ahead of UTC. Names such as CST, IST and BST each stand for several zones.
_ZONES = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_ZONES |= {"AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}
_SHORT_OFFSET_NAME = re.compile(r"\s*\b(?:UTC|GMT)\s*(?=[+-]\d)")
# As file names hold it. ISO 8601 would take the dashes of 15-05-10 for an offset from UTC.
DATE = r"(?P<Y>(?:19|20)\d\d)[-_./]?(?P<m>0[1-9]|1[0-2])[-_./]?(?P<d>0[1-9]|[12]\d|3[01])"
OFFSET = r"(?P<z>Z|[+-](?:0\d|1[0-4]):?(?:00|30|45))"
_DASHED = re.compile(
    DATE + r"[-_ T.]+(?P<H>\d\d?)[-_.h](?P<M>\d\d)(?:[-_.m](?P<S>\d\d)s?)?"
    rf"(?:[-_.,](?P<f>\d{{3}}|\d{{6}}))? ?(?:{OFFSET}|(?P<name>[A-Z]{{3,4}}))?"
)


def parse_time(text: str) -> float:
    """Read epoch seconds or an unambiguous date. A time without a zone is UTC."""
    moment = parse_moment(text)
    return moment if isinstance(moment, float) else instants(moment, UTC)[0]


def parse_moment(text: str) -> float | datetime:
    """Read a time as epoch seconds, or as what a clock showed if it has no zone."""
    text = text.strip()
    if _RUN_TOGETHER.fullmatch(text):
        raise InputError(f"The time {text!r} is ambiguous: a date, or seconds? {_REMEDY}")
    moment = None
    if re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", text):
        seconds = float(text.replace(",", "."))
    else:
        seconds = instants(moment := _parse_date(text), UTC)[0]
    if not -_LAST_SECOND / 10 < seconds < _LAST_SECOND:
        raise InputError(f"The time {text!r} is out of range; is it in milliseconds? {_REMEDY}")
    return moment if moment and not moment.tzinfo else seconds


def instants(moment: datetime, zone: tzinfo) -> list[float]:
    """Return the epoch seconds at which the zone's clocks showed this, unless it has its own.

    There are two in the hour that is repeated when summer time ends, and none in the skipped one.
    """
    if moment.tzinfo:
        return [(moment - _EPOCH).total_seconds()]
    first, second = (
        (moment.replace(tzinfo=zone, fold=fold) - _EPOCH).total_seconds() for fold in (0, 1)
    )
    return [first] if first == second else [first, second] if first < second else []


def parse_zone(name: str) -> tzinfo:
    """Look up an IANA name, such as Europe/Berlin, or read a fixed offset, such as +02:00."""
    if re.fullmatch(OFFSET, name):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = {each.rpartition("/")[2].lower(): each for each in sorted(available_timezones())}
        close = difflib.get_close_matches(name.rpartition("/")[2].lower(), known, n=1)
        raise InputError(
            f"There is no time zone {name!r}. Give `zone=...` an IANA name, such as "
            f"{known[close[0]] if close else 'Europe/Berlin'}."
        ) from None


def moment_of(parts: Mapping[str, str | None]) -> datetime:
    """Put a time together from texts that are named by strftime's letters."""
    numbers = (int(parts.get(letter) or 0) for letter in "YmdHMS")
    year, month, day, hour, minute, second = numbers
    fraction = int((parts.get("f") or "").ljust(6, "0")[:6])
    zone = parse_zone(offset) if (offset := parts.get("z")) else None
    return datetime(year, month, day, hour, minute, second, fraction, zone)


def spreadsheet_damage(texts: Sequence[str]) -> tuple[int, str] | None:
    """Return the place of the first time in a column that a spreadsheet has spoilt, and how.

    One small number may be seconds from a recording's start. It takes the whole column to tell.
    """
    small = {}
    for place, text in enumerate(texts):
        if _ROUNDED_SECONDS.fullmatch(text):
            return place, f"a spreadsheet has rounded {text!r} to hours. Export the times again."
        if _SMALL_NUMBER.fullmatch(text):
            small[place] = float(text.replace(",", "."))
    if not small or not all(_SERIAL_DAYS[0] <= days < _SERIAL_DAYS[1] for days in small.values()):
        return None
    place = min(small)
    date = _SERIAL_ZERO + timedelta(days=small[place])
    return place, (
        f"{texts[place]!r} looks like a spreadsheet's date ({date.day} {date:%B %Y}). Give the "
        "column the format yyyy-mm-dd hh:mm:ss, and save it again. If it does count seconds, "
        f"write it as {format_time(small[place])}."
    )


def format_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def _parse_date(text: str) -> datetime:
    try:
        if not (found := _DASHED.fullmatch(text)):
            return datetime.fromisoformat(text)
        text = f"{moment_of(found.groupdict())} {found['name'] or ''}".strip()
    except ValueError:
        pass
    if found := _YEAR_LAST.search(text):
        first, second, last = map(int, found.group(1, 3, 4))
        if first != second and max(first, second) <= 12:
            raise InputError(f"The date {text!r} is ambiguous: day or month first? {_REMEDY}")
        if second <= 12 and first != last <= 31:
            raise InputError(f"The date {text!r} is ambiguous: day or year first? {_REMEDY}")
    if ":" not in text and re.search(r"[ T_-]\d\d?-\d\d(-\d\d)?$", text[8:]):
        raise InputError(f"The time {text!r} is ambiguous: minutes, or an offset? {_REMEDY}")
    # dateutil reads "UTC+2" as POSIX does, two hours behind. People mean two hours ahead.
    plain = _EXIF_DATE.sub(r"\1-\2-\3 ", _SHORT_OFFSET_NAME.sub(" ", text))
    try:
        # Two different defaults reveal a missing year, month or day.
        one, other = (
            parser.parse(plain, default=datetime(2000 + n, n, n), tzinfos=_known_zone)
            for n in (1, 2)
        )
        if one == other:
            return one
    except KeyError as zone:
        raise InputError(
            f"The time {text!r} has the ambiguous or unknown zone {zone}. Write an offset, such as "
            "+02:00."
        ) from None
    except (ValueError, OverflowError, ArithmeticError):
        pass
    raise InputError(f"Cannot read the time {text!r}. {_REMEDY}")


def _known_zone(name: str | None, offset: int | None) -> int | None:
    return 3600 * _ZONES[name] if name and offset is None else offset
