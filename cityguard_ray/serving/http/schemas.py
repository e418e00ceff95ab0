"""The JSON of the HTTP API, as its OpenAPI document describes it."""

from pydantic import BaseModel, ConfigDict, Field


class Match(BaseModel):
    track: str
    camera: str | None
    time: str | None
    score: float = Field(description="The similarity, moved by the transit prior if it applies")
    similarity: float = Field(description="Cosine between the query and the stored vector")
    probability: float | None = Field(description="Of being one person, from even prior odds")
    confidence: float | None = Field(
        description="Allows for the number of records searched, and is 0.5 or more for a match"
    )
    match: bool | None = Field(description="Whether it passes the threshold")
    link: str | None = Field(description="Into the operator's video system, if one is set")


class SearchReply(BaseModel):
    matches: list[Match]
    partial: bool = Field(description="A shard did not answer, so matches may be missing")
    searched: int = Field(
        description="How many records met the filters, in the shards that answered"
    )
    threshold: float | None = Field(description="The least score of a match, at the chosen rate")
    false_match_rate: float | None = Field(description="Of this threshold, per comparison")
    false_alarm_rate: float | None = Field(description="Of this threshold, per search like this")
    warnings: list[str]


class RecordReply(BaseModel):
    track: str
    epsilon: float | None
    duplicate: bool


class EraseReply(BaseModel):
    erased: int


class EmbedReply(BaseModel):
    embedding: list[float]
    epsilon: float


class BudgetReply(BaseModel):
    budget: float
    spent: float
    remaining: float
    delta: float
    quota: int
    queries_today: int


class Account(BaseModel):
    spent: float
    budget: float | None


class SiteReply(BaseModel):
    name: str = Field(description="Of the key")
    role: str
    guarantee: str
    warnings: list[str]
    adapted_on: list[str] = Field(description="Sites whose clean crops the model was adapted on")
    flows: Account = Field(description="The ε of all flow counts together")
    vectors: Account = Field(description="The ε of all noised queries and embeddings together")
    cameras: list["Place"]


class Place(BaseModel):
    camera: str
    x: float = Field(description="Metres east")
    y: float = Field(description="Metres north")


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause and the remedy")


class FlowRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    since: str
    until: str
    epsilon: float
    pairs: list[tuple[str, str]] = Field([], description="By default, the map's neighbours")
    threshold: float | None = None
    max_seconds: float | None = None
    purpose: str | None = None


class Flow(BaseModel):
    start: str = Field(alias="from")
    to: str
    count: int
    error: int = Field(description="The noise is within ± this, 95% of the time")


class FlowReply(BaseModel):
    since: str
    until: str
    epsilon: float
    sensitivity: int
    flows: list[Flow]


class AuditEntry(BaseModel):
    id: int
    time: str
    actor: str
    action: str
    purpose: str
    detail: str
    hash: str


class AuditReply(BaseModel):
    entries: list[AuditEntry]
    next: int | None = Field(description="Pass as `after`, or `before`, for the next page")
