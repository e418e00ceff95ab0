"""The results of a search, an addition and the rest: plain dicts, over HTTP and in process."""

from typing import TypedDict

FALSE_ALARM_RATE = 0.05  # Per search, where the command line and the library are given no rate.


class Match(TypedDict):
    track: str
    camera: str | None
    time: str | None
    score: float
    similarity: float
    probability: float | None
    confidence: float | None
    match: bool | None
    link: str | None


class SearchResult(TypedDict):
    matches: list[Match]
    partial: bool
    searched: int
    threshold: float | None
    false_match_rate: float | None
    false_alarm_rate: float | None
    warnings: list[str]


def with_default_rate(
    false_alarm_rate: float | None, false_match_rate: float | None
) -> float | None:
    """The rate per search to ask for."""
    neither = false_alarm_rate is None and false_match_rate is None
    return FALSE_ALARM_RATE if neither else false_alarm_rate
