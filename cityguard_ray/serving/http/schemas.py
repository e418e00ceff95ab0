"""The JSON that only the HTTP API has. `replies` holds the rest."""

from pydantic import BaseModel, ConfigDict, Field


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
