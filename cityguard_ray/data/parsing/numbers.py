"""Parse numbers as spreadsheets write them, with either decimal mark."""

import math
import re
from collections.abc import Iterable

from cityguard_ray.errors import InputError

_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # Three decimals, or thousands.
_WITH_DECIMALS = re.compile(r"[+-]?(\d{1,3}([.,])\d{3}(?:\2\d{3})*|\d*)(?!\2)([.,])\d+")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the one mark that these numbers leave no doubt about, if there is one."""
    plain = (text for text in map(_plain, texts) if not _EITHER.fullmatch(text))
    marks = {found[3] for text in plain if (found := _WITH_DECIMALS.fullmatch(text))}
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, mark: str | None = None) -> float:
    """`mark` is the file's decimal mark, which settles 1,234 and 1.234."""
    plain = _plain(text)
    if found := _EITHER.fullmatch(plain):
        if mark is None and found[1] == ",":
            raise InputError(f"{text!r} is ambiguous. Use a decimal point and no thousands mark.")
        if mark and mark != found[1]:
            plain = plain.replace(found[1], "")
    elif (found := _WITH_DECIMALS.fullmatch(plain)) and found[2]:
        plain = plain.replace(found[2], "")
    try:
        value = float(plain.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{text!r} is not a number. Correct it, or leave the cell empty.")
    return value


def _plain(text: str) -> str:
    """Remove the spaces and apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[\s'](?=\d{3}\b)", "", text.replace("\N{MINUS SIGN}", "-"))
