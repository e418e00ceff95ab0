"""Searches, additions and the rest return these plain dicts, over HTTP and in process."""

from typing import Annotated, Literal, NotRequired

from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads no other.

from cityguard_ray.gallery.documents import Link, Receipt, StoredTrack, Warnings
from cityguard_ray.settings import about

ShortlistStatus = Literal["complete", "cut", "too_long"]


class Match(StoredTrack):
    """A match is a stored track with its score and the verdict on it."""

    score: Annotated[float, about("The similarity, normalised by its cohorts, with the prior")]
    similarity: Annotated[float, about("Cosine of the query and the stored vector")]
    confidence: Annotated[
        float | None, about("Allows for the records searched; 0.5 or more is a match")
    ]
    match: Annotated[bool | None, about("Whether the score reaches the threshold")]
    link: Link


class _Searched(TypedDict):
    summary: Annotated[str, about("The answer in a few words")]
    shortlist: Annotated[
        int, about("How many of the first are worth checking, to find somebody 9 times in 10")
    ]
    shortlist_needed: Annotated[
        int | None, about("Its length whatever k is, or null if no useful length would do")
    ]
    shortlist_status: Annotated[ShortlistStatus, about("Whether it is whole, cut by k or too long")]
    advice: Annotated[list[str], about("If it is not complete, why, and what would help")]
    partial: Annotated[bool, about("A shard did not answer, so matches may be missing")]
    searched: Annotated[int, about("The records that were compared with the query")]
    threshold: Annotated[float | None, about("The least score of a match")]
    false_match_rate: Annotated[float | None, about("Of the threshold, per comparison")]
    false_alarm_rate: Annotated[float | None, about("Of the threshold, per search")]
    models: Annotated[list[str], about("The fingerprints of those that were used, newest first")]
    audit: Annotated[Receipt, about("This search's entry in the audit log")]
    warnings: Warnings


class SearchReply(_Searched):
    """The reply ranks the matches, and says how many of them a person should check."""

    matches: Annotated[list[Match], about("The nearest records, best first, matching or not")]


class Candidate(Match):
    """A candidate is a match for a data subject, with the ε spent on its track."""

    epsilon: Annotated[float | None, about("All that this track has spent")]


class SubjectReply(_Searched):
    """The reply lists the candidates for a data subject, and the ε spent on them."""

    matches: Annotated[list[Candidate], about("The nearest records, best first, to be checked")]
    epsilon_total: Annotated[float | None, about("Of those on the shortlist")]


class RecordReply(TypedDict):
    """The reply says what a track cost, and whether it was stored before."""

    track: Annotated[str, about("Its name, as given")]
    epsilon: Annotated[float | None, about("At which its vector is noised")]
    duplicate: Annotated[bool, about("It was stored already, so nothing was changed or charged")]


class EraseReply(TypedDict):
    """The reply counts the erased records, and gives a receipt."""

    erased: Annotated[int, about("How many records are gone")]
    receipt: NotRequired[Annotated[Receipt, about("Its audit entry, if a purpose was given")]]


class EmbedReply(TypedDict):
    """The reply gives a noised embedding, and the ε that it cost."""

    embedding: Annotated[list[float], about("A noised unit vector")]
    epsilon: Annotated[float, about("What it cost when it was first released")]
    model: Annotated[str, about("The fingerprint of the model that made it")]


class BudgetReply(TypedDict):
    """The reply gives a key's ε, spent and left, and its quota of queries."""

    budget: Annotated[float, about("The ε that this key may spend in all")]
    spent: Annotated[float, about("What it has spent")]
    remaining: Annotated[float, about("What is left")]
    delta: Annotated[float, about("The δ of that spending, or 0 if it has none")]
    quota: Annotated[int, about("The queries that it may make each UTC day")]
    queries_today: Annotated[int, about("How many it has made")]
