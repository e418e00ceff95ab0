"""What a search, an addition and the rest give: plain dicts, over HTTP and in process."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads no other.

_FALSE_ALARM_RATE = 0.05


class Match(TypedDict):
    track: str
    camera: str | None
    time: str | None
    score: Annotated[float, Field(description="The similarity, moved by the transit prior")]
    similarity: Annotated[float, Field(description="Cosine of the query and the stored vector")]
    probability: Annotated[
        float | None, Field(description="Of being one person, from even prior odds")
    ]
    confidence: Annotated[
        float | None, Field(description="Allows for the records searched; 0.5 or more is a match")
    ]
    match: Annotated[bool | None, Field(description="Whether the score reaches the threshold")]
    link: Annotated[str | None, Field(description="Into the operator's video system, if set")]


class SearchReply(TypedDict):
    matches: list[Match]
    partial: Annotated[bool, Field(description="A shard did not answer, so matches may be missing")]
    searched: Annotated[int, Field(description="The records that were compared with the query")]
    threshold: Annotated[float | None, Field(description="The least score of a match")]
    false_match_rate: Annotated[float | None, Field(description="Of the threshold, per comparison")]
    false_alarm_rate: Annotated[float | None, Field(description="Of the threshold, per search")]
    warnings: list[str]


class RecordReply(TypedDict):
    track: str
    epsilon: float | None
    duplicate: bool


class EraseReply(TypedDict):
    erased: int


class EmbedReply(TypedDict):
    embedding: list[float]
    epsilon: float


class BudgetReply(TypedDict):
    budget: float
    spent: float
    remaining: float
    delta: float
    quota: int
    queries_today: int


Flow = TypedDict(
    "Flow",
    {
        "from": str,
        "to": str,
        "count": int,
        "error": Annotated[int, Field(description="The noise is within ± this, 95% of the time")],
    },
)


class FlowReply(TypedDict):
    since: str
    until: str
    epsilon: float
    sensitivity: int
    flows: list[Flow]


def rate_per_search(false_alarm_rate: float | None, false_match_rate: float | None) -> float | None:
    """Given neither rate, the command line and the library ask for the verdict per search."""
    neither = false_alarm_rate is None and false_match_rate is None
    return _FALSE_ALARM_RATE if neither else false_alarm_rate
