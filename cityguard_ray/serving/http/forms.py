"""Read a request's fields from a form or from JSON."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Self, get_origin

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, StrictBytes, ValidationError
from starlette.datastructures import UploadFile

from cityguard_ray.data.imaging.images import Box
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.library.requests import (
    MAX_CAMERAS,
    MAX_K,
    Search,
    Sighting,
    Stored,
    for_each,
    optional_moment,
)
from cityguard_ray.settings import about

_WHEN = "ISO 8601 or epoch seconds"
_EACH = "Once for all images, or once for each"
Purpose = Annotated[str, about("Why, for the audit log")]
OptionalPurpose = Annotated[str | None, about("Why, for the audit log")]
Time = Annotated[str | None, about(f"When it was seen: {_WHEN}")]
Times = Annotated[list[str], about(f"When it was seen: {_WHEN}. {_EACH}")]
Cameras = Annotated[list[str], about(f"Where it was seen. {_EACH}")]


class Fields(BaseModel):
    """Fields are parsed here, since FastAPI would take the last of a repeated one in silence."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def described(cls, media_type: str = "application/json") -> dict[str, Any]:
        """Describe the fields as a route's `openapi_extra`."""
        content = {media_type: {"schema": cls.model_json_schema()}}
        return {"requestBody": {"required": True, "content": content}}

    @classmethod
    async def of(cls, request: Request) -> Self:
        try:
            if "json" in request.headers.get("content-type", "") and not issubclass(cls, Upload):
                return cls.model_validate_json(await request.body())
            return cls.model_validate(await _form(request, _repeatable(cls)))
        except ValidationError as error:
            located = [each | {"loc": ("body", *each["loc"])} for each in error.errors()]
            raise RequestValidationError(located) from None


class Upload(Fields):
    model_config = ConfigDict(extra="allow")

    image: Annotated[list[StrictBytes], about("Frames of one track, as several parts")]
    x: Annotated[list[float], about(f"The left of a box about the person, in pixels. {_EACH}")] = []
    y: Annotated[list[float], about("The top of the box")] = []
    w: Annotated[list[float], about("The width of the box")] = []
    h: Annotated[list[float], about("The height of the box")] = []

    @classmethod
    def described(cls, media_type: str = "multipart/form-data") -> dict[str, Any]:
        return super().described(media_type)

    def boxes(self) -> list[Box]:
        sides = [for_each(getattr(self, name), len(self.image), name) for name in "xywh"]
        if any(sides) and not all(sides):
            raise InputError("A box needs all of x, y, w and h.")
        return list(zip(*sides, strict=True))

    def sighting(self, camera: str | None, time: str | None) -> Sighting:
        return Sighting(self.image, camera, optional_moment(time, "time"), self.boxes())

    def sightings(self, cameras: Sequence[str], times: Sequence[str]) -> list[Sighting]:
        """Make one sighting for each image."""
        count, boxes = len(self.image), self.boxes()
        places = for_each(cameras, count, "camera") or [""] * count
        moments = for_each(times, count, "time") or [""] * count
        return [
            Sighting([frame], camera or None, optional_moment(time, "time"), boxes[n : n + 1])
            for n, (frame, camera, time) in enumerate(zip(self.image, places, moments, strict=True))
        ]

    def warnings(self) -> list[str]:
        unknown = [name[:60] for name in self.model_extra or ()]
        return [f"No field is named {some_of(unknown)}, so it was ignored."] if unknown else []


class _Searching(Upload):
    purpose: Purpose
    track: Annotated[list[str], about("Stored tracks to search with too, at no cost in ε")] = []
    record: Annotated[list[str], about("The same by their ids, since names can repeat")] = []
    k: Annotated[int, about(f"How many matches, up to {MAX_K}")] = 10
    cameras: list[str] = Field([], max_length=MAX_CAMERAS, description="Search only these")
    since: Annotated[str | None, about("Search from this time")] = None
    until: Annotated[str | None, about("Search up to, and without, this time")] = None
    false_alarm_rate: Annotated[
        float | None, about("The chance that somebody absent gets any match. By default 0.05")
    ] = None
    false_match_rate: Annotated[
        float | None, about("Instead, the share of comparisons with impostors that match")
    ] = None

    def searches(self, sightings: Sequence[Sighting]) -> list[Search]:
        # A comma may separate names or belong to one, so both readings are kept.
        names = [name.strip() for field in self.cameras for name in (field, *field.split(","))]
        period = optional_moment(self.since, "since"), optional_moment(self.until, "until")
        where = Filter(tuple(dict.fromkeys(filter(None, names))), *period)
        rates, stored = (
            (self.false_match_rate, self.false_alarm_rate),
            Stored(self.track, self.record),
        )
        return [Search(seen, self.purpose, self.k, where, *rates, stored) for seen in sightings]


class SearchForm(_Searching):
    image: Annotated[list[StrictBytes], about("Frames of one person, as several parts")] = []
    camera: Annotated[str | None, about("Where the query was seen")] = None
    time: Time = None

    def search(self) -> Search:
        return self.searches([self.sighting(self.camera, self.time)])[0]


class SearchBatchForm(_Searching):
    image: Annotated[list[StrictBytes], about("Each is a query of its own")]
    camera: Cameras = []
    time: Times = []


class RecordForm(Upload):
    track: Annotated[str, about("Its name. Another camera or a later passage may use it again")]
    camera: Annotated[str, about("Where it was seen")]
    time: Time = None


class RecordBatchForm(Upload):
    image: Annotated[list[StrictBytes], about("With one track, camera and time, frames of it")]
    track: Annotated[list[str], about("The name of each image's track")]
    camera: Cameras
    time: Times = []


class EmbedForm(Upload):
    camera: Annotated[str | None, about("Where it was seen")] = None
    purpose: OptionalPurpose = None


class FlowRequest(Fields):
    since: Annotated[str, about(f"The start of the period: {_WHEN}")]
    until: Annotated[str, about("Its end, which is left out")]
    epsilon: Annotated[float, about("Charged to that time's flow budget, and to the key")]
    pairs: Annotated[
        list[tuple[str, str]],
        about("From and to. By default, neighbours and routes that the model knows"),
    ] = []
    threshold: Annotated[float | None, about("The least cosine of a crossing")] = None
    max_seconds: Annotated[float | None, about("The longest crossing. By default a slow walk")] = (
        None
    )
    recount: Annotated[bool, about("Count and pay again, though this was asked before")] = False
    purpose: OptionalPurpose = None


class FlowSeriesRequest(FlowRequest):
    every: Annotated[str, about("The length of each period, such as 1h or 1d")]
    zone: Annotated[str, about("The IANA zone of the days, and of times that have none")] = "UTC"


class ErasureRequest(Fields):
    purpose: Purpose
    records: Annotated[list[str], about("A record must have one of these ids")] = []
    tracks: Annotated[list[str], about("It must have one of these names")] = []
    cameras: Annotated[list[str], about("It must be from one of these")] = []
    since: Annotated[str | None, about(f"It must be from this time on: {_WHEN}")] = None
    before: Annotated[str | None, about("It must be from before this time")] = None
    dry_run: Annotated[bool, about("Only show what would be erased")] = False


class DisclosureRequest(Fields):
    purpose: Purpose
    records: Annotated[list[str], about("The ids of the records that are the person's")]


@cache
def _repeatable(form: type[Fields]) -> set[str]:
    return {name for name, f in form.model_fields.items() if get_origin(f.annotation) is list}


async def _form(request: Request, repeatable: set[str]) -> dict[str, Any]:
    """An empty field counts as absent, unless it keeps its place in a list."""
    given: dict[str, list[Any]] = {}
    for name, value in (await request.form()).multi_items():
        content = await value.read() if isinstance(value, UploadFile) else value
        given.setdefault(name, []).append(content)
    fields = {}
    for name, values in given.items():
        if name not in repeatable and len(set(values)) > 1:
            raise InputError(
                f"{name:.60} is given {len(values)} times. Give it once, or use a batch route."
            )
        if any(value != "" for value in values):
            fields[name] = values if name in repeatable else values[0]
    return fields
