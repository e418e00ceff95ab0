"""The HTTP routes. They parse and check roles; `Service` and the gallery do the work."""

import asyncio
import io
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, File, Form, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from cityguard_ray.errors import BudgetError, CityGuardError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.flows import FlowQuery, private_flows
from cityguard_ray.gallery.governance import audit, keys
from cityguard_ray.gallery.governance.keys import Key, Role, RoleError
from cityguard_ray.gallery.info import site_info
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.serving import replies
from cityguard_ray.serving.http import pages, problems, schemas
from cityguard_ray.serving.http.gate import Gate
from cityguard_ray.serving.requests import (
    MAX_CAMERAS,
    MAX_K,
    Search,
    Sighting,
    moment,
    optional_moment,
)
from cityguard_ray.serving.service import Service

_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {
        "description": meaning,
        "content": {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    }
    for status, meaning in {"4XX": "Refused", "503": "Overloaded, or not ready"}.items()
}
v1 = APIRouter(
    prefix="/v1", dependencies=[Depends(HTTPBearer(auto_error=False))], responses=_REFUSALS
)
Images = Annotated[list[UploadFile], File(description="Frames of one track, as several parts")]
Camera = Annotated[str | None, Form(description="Where it was seen")]
Time = Annotated[str | None, Form(description="When it was seen: ISO 8601 or epoch seconds")]
Purpose = Form(description="Why, for the audit log")


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="CityGuard", version=version("cityguard-ray"), docs_url=None, redoc_url=None
    )
    app.state.service = service
    app.include_router(v1)
    app.include_router(pages.router)
    app.mount("/console", StaticFiles(directory=pages.CONSOLE))
    app.add_middleware(Gate, gallery=service.gallery, recorder=service.recorder)
    for kind in (CityGuardError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, problems.handle)
    for refusal in (RoleError, BudgetError):
        app.add_exception_handler(refusal, _audit_refusal)
    app.openapi()["components"]["schemas"]["Problem"] = schemas.Problem.model_json_schema()
    return app


@v1.post("/search", response_model=replies.SearchReply)
async def search(
    request: Request,
    image: Images,
    purpose: Annotated[str, Purpose],
    k: Annotated[int, Form(description=f"How many matches, up to {MAX_K}")] = 10,
    camera: Camera = None,
    time: Time = None,
    cameras: Annotated[
        list[str] | None, Form(max_length=MAX_CAMERAS, description="Search only these")
    ] = None,
    since: Annotated[str | None, Form(description="Search from this time")] = None,
    until: Annotated[str | None, Form(description="Search up to, and without, this time")] = None,
    false_match_rate: Annotated[
        float | None, Form(description="Per comparison. The default is the gallery's")
    ] = None,
    false_alarm_rate: Annotated[
        float | None,
        Form(description="Instead per search: the chance that somebody absent gets any match"),
    ] = None,
) -> Any:
    """Find the stored tracks that look most like these frames of one person."""
    key = _key(request, "search")
    # A comma may separate names or belong to one, so both readings are kept.
    names = [name.strip() for field in cameras or () for name in (field, *field.split(","))]
    where = Filter(
        tuple(dict.fromkeys(filter(None, names))),
        optional_moment(since, "since"),
        optional_moment(until, "until"),
    )
    seen = await _sighting(image, camera, time)
    asked = Search(seen, purpose, k, where, false_match_rate, false_alarm_rate)
    return await _service(request).search(key, asked)


@v1.post("/records", response_model=replies.RecordReply)
async def add_record(
    request: Request,
    image: Images,
    track: Annotated[str, Form(description="Its name, which no other track has")],
    camera: Annotated[str, Form(description="Where it was seen")],
    time: Time = None,
) -> Any:
    """Noise and store one track. Sending it again changes and costs nothing."""
    key, seen = _key(request, "ingest"), await _sighting(image, camera, time)
    return await _service(request).add(key, track, seen)


@v1.delete("/records/{track:path}", response_model=replies.EraseReply)
def erase_record(request: Request, track: str) -> Any:
    """Erase a track. Its spending stays in the ledger."""
    actor = _key(request, "ingest").name
    return {"erased": records.erase(_service(request).gallery, track=track, actor=actor)}


@v1.post("/embed", response_model=replies.EmbedReply)
async def embed(
    request: Request,
    image: Images,
    camera: Camera = None,
    purpose: Annotated[str | None, Purpose] = None,
) -> Any:
    """Release a noised vector, charged to this key."""
    key, seen = _key(request, "search", "ingest"), await _sighting(image, camera, None)
    return await _service(request).embed(key, seen, _purpose(purpose))


@v1.get("/budget", response_model=replies.BudgetReply)
def budget(request: Request) -> Any:
    """This key's privacy budget and quota."""
    return keys.budget_of(_service(request).gallery, request.state.key)


@v1.get("/site", response_model=schemas.SiteReply)
def site(request: Request) -> Any:
    """Whose key this is, the gallery's guarantee and budgets, and its camera map."""
    key = request.state.key
    return site_info(_service(request).gallery) | {"name": key.name, "role": key.role}


_FLOW_BODY = {
    "required": True,
    "content": {"application/json": {"schema": schemas.FlowRequest.model_json_schema()}},
}


@v1.post("/flows", response_model=replies.FlowReply, openapi_extra={"requestBody": _FLOW_BODY})
async def flows(request: Request) -> Any:
    """Private camera-to-camera counts. The body is JSON or a form."""
    key = _key(request, "aggregate")
    try:
        if "json" in request.headers.get("content-type", ""):
            asked = schemas.FlowRequest.model_validate_json(await request.body())
        else:
            asked = schemas.FlowRequest.model_validate(dict(await request.form()))
    except ValidationError as error:
        raise RequestValidationError(
            [e | {"loc": ("body", *e["loc"])} for e in error.errors()]
        ) from None
    pairs = tuple((checked_text(a, "pairs"), checked_text(b, "pairs")) for a, b in asked.pairs)
    window = moment(asked.since, "since"), moment(asked.until, "until")
    query = FlowQuery(*window, asked.epsilon, pairs, asked.threshold, asked.max_seconds)
    gallery = _service(request).gallery
    return await asyncio.to_thread(private_flows, gallery, query, key, asked.purpose or "")


@v1.get("/audit", response_model=schemas.AuditReply, responses={200: {"content": {"text/csv": {}}}})
def audit_page(
    request: Request,
    after: Annotated[int, Query(ge=0, lt=2**63, description="Go forward from this id")] = 0,
    before: Annotated[
        int | None, Query(ge=0, lt=2**63, description="Instead go back from this id")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=audit.MAX_PAGE)] = 100,
    format: Literal["json", "csv"] = "json",
) -> Any:
    """Who did what, when and why."""
    _key(request, "audit")
    store = _service(request).gallery.store
    entries = (
        audit.page(store, after, limit) if before is None else audit.latest(store, before, limit)
    )
    if format == "csv":
        audit.write_csv(iter(entries), text := io.StringIO())
        return Response(text.getvalue(), media_type="text/csv")
    return {"entries": entries, "next": entries[-1]["id"] if len(entries) == limit else None}


def _audit_refusal(request: Request, error: Exception) -> Response:
    store, actor = _service(request).gallery.store, request.state.key.name
    cause = "budget" if isinstance(error, BudgetError) else "role"
    with suppress(StoreUnavailableError), store.write() as db:
        audit.log(store, db, actor, "refused", route=request.scope["route"].path, cause=cause)
    return problems.problem_for(error)


def _service(request: Request) -> Service:
    return request.app.state.service


def _key(request: Request, *roles: Role) -> Key:
    request.state.key.require(*roles)
    return request.state.key


async def _sighting(parts: list[UploadFile], camera: str | None, time: str | None) -> Sighting:
    return Sighting(
        [await part.read() for part in parts], camera or None, optional_moment(time, "time")
    )


def _purpose(text: str | None) -> str:
    return checked_text(text, "purpose", MAX_PURPOSE) if text else ""
