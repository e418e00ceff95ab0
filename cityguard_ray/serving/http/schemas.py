"""Only the HTTP API has these replies.

`replies` and the gallery's `documents` hold the rest.
"""

from typing import Annotated

from pydantic import BaseModel

from cityguard_ray.gallery.documents import CameraInfo, Warnings
from cityguard_ray.library.replies import RecordReply, SearchReply
from cityguard_ray.settings import about


class SearchBatchReply(BaseModel):
    results: Annotated[list[SearchReply], about("One for each image, in order")]


class RecordBatchReply(BaseModel):
    results: Annotated[list[RecordReply], about("One for each track, in order")]


class Account(BaseModel):
    spent: Annotated[float, about("The ε so far")]
    budget: Annotated[float | None, about("Its limit, if it has one")]


class Place(BaseModel):
    camera: Annotated[str, about("Its name")]
    x: Annotated[float, about("Metres east")]
    y: Annotated[float, about("Metres north")]


class SiteReply(BaseModel):
    name: Annotated[str, about("Of the key")]
    role: Annotated[str, about("Of the key")]
    guarantee: Annotated[str, about("What the noise promises, in words")]
    warnings: Warnings
    adapted_on: Annotated[list[str], about("Sites whose clean crops a model was adapted on")]
    flows: Annotated[Account, about("The most ε that flow counts have spent on any one time")]
    vectors: Annotated[Account, about("The ε of all noised queries and embeddings together")]
    cameras: Annotated[list[Place], about("The camera map")]
    sealed: Annotated[bool, about("Whether the records are encrypted at rest")]
    models: Annotated[list[str], about("Their fingerprints. New records take the first")]
    retention_days: Annotated[float | None, about("How long a record is kept")]
    logs_results: Annotated[bool, about("Whether the audit log notes what each search returned")]


class CamerasReply(BaseModel):
    cameras: Annotated[
        list[CameraInfo], about("All that are on the map, or have had footage or records")
    ]
    now: Annotated[str, about("The time by the service's clock")]


class Problem(BaseModel):
    type: Annotated[str, about("urn:cityguard:budget-spent for a spent budget, else about:blank")]
    title: Annotated[str, about("The status in words")]
    status: Annotated[int, about("The HTTP status")]
    detail: Annotated[str, about("The cause and the remedy")]


class AuditEntry(BaseModel):
    id: Annotated[int, about("Entries are numbered from 1, without gaps")]
    time: Annotated[str, about("When it was logged, in UTC")]
    actor: Annotated[str, about("A key's name, or who acted on the machine")]
    action: Annotated[str, about("What was done, such as search or erase")]
    purpose: Annotated[str, about("As it was stated. Nothing checks it")]
    detail: Annotated[str, about("A JSON object of what was asked, or done")]
    hash: Annotated[str, about("It covers this entry and all earlier ones")]


class AuditReply(BaseModel):
    entries: Annotated[list[AuditEntry], about("Those that meet the filters")]
    next: Annotated[int | None, about("Pass as `after`, or `before`, for the next page")]
