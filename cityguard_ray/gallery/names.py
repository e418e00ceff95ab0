"""Limit the text that users give the store."""

import difflib
import unicodedata
from collections.abc import Iterable

from cityguard_ray.errors import InputError

MAX_NAME = 512
MAX_PURPOSE = 1000


def checked_text(text: str, field: str, limit: int = MAX_NAME) -> str:
    if not isinstance(text, str):
        raise InputError(f"{field} is {text!r}. Give it as a string.")
    if not text.strip():
        raise InputError(f"{field} is empty. Give it a value.")
    if len(text) > limit:
        raise InputError(f"{field} has {len(text)} characters. Shorten it to {limit}.")
    if any(unicodedata.category(c) in ("Cc", "Cs") and c not in "\t\r\n" for c in text):
        raise InputError(f"{field} holds a control character. Remove it.")
    return text


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return "'" + cell if cell.lstrip().startswith(tuple("=+-@")) else cell


def nearest_name(name: str, known: Iterable[str]) -> str:
    """A sentence to add to a message, with its leading space. It is empty if none is known."""
    folded = {each.casefold(): each for each in known}
    close = difflib.get_close_matches(name.strip().casefold(), folded, n=1, cutoff=0)
    return f" The nearest is {folded[close[0]]!r}." if close else ""
