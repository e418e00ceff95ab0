"""The HTTP routes. They parse and check roles; `Service` and the gallery do the work."""

import asyncio
import io
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Form, Query, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from cityguard_ray.data.times import parse_time
from cityguard_ray.errors import BudgetError, CityGuardError, InputError
from cityguard_ray.gallery import audit, keys, records
from cityguard_ray.gallery.flows import FlowQuery, private_flows
from cityguard_ray.gallery.keys import Key, Role, RoleError
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.shard import Filter
from cityguard_ray.serving import problems, schemas
from cityguard_ray.serving.gate import Gate
from cityguard_ray.serving.service import Search, Service, Sighting

v1 = APIRouter(prefix="/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])
Field = Annotated[str, Form()]
OptionalField = Annotated[str | None, Form()]


def create_app(service: Service) -> FastAPI:
    # FastAPI's own documentation pages load scripts from a CDN.
    app = FastAPI(
        title="CityGuard", version=version("cityguard-ray"), docs_url=None, redoc_url=None
    )
    app.state.service = service
    app.include_router(v1)
    app.get("/healthz")(health)
    app.add_middleware(Gate, gallery=service.gallery)
    for kind in (CityGuardError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, problems.handle)
    for refusal in (RoleError, BudgetError):
        app.add_exception_handler(refusal, _audit_refusal)
    return app


async def health(request: Request) -> dict[str, str]:
    await _service(request).require_ready()
    return {"status": "ready"}


@v1.post("/search", response_model=schemas.SearchReply)
async def search(
    request: Request,
    image: list[UploadFile],
    purpose: Field,
    k: Annotated[int, Form()] = 10,
    camera: OptionalField = None,
    time: OptionalField = None,
    cameras: Annotated[list[str] | None, Form(max_length=1000)] = None,
    since: OptionalField = None,
    until: OptionalField = None,
    false_match_rate: Annotated[float | None, Form()] = None,
) -> Any:
    """Find the stored tracks that look most like these frames of one person."""
    key = _key(request, "search")
    # A comma may separate names or belong to one, so both readings are kept.
    names = [name.strip() for field in cameras or () for name in (field, *field.split(","))]
    where = Filter(
        tuple(dict.fromkeys(filter(None, names))), _time(since, "since"), _time(until, "until")
    )
    seen = await _sighting(image, camera, time)
    return await _service(request).search(key, Search(seen, purpose, k, where, false_match_rate))


@v1.post("/records", response_model=schemas.RecordReply)
async def add_record(
    request: Request,
    image: list[UploadFile],
    track: Field,
    camera: Field,
    time: OptionalField = None,
) -> Any:
    """Noise and store one track. Sending it again changes and costs nothing."""
    key, seen = _key(request, "ingest"), await _sighting(image, camera, time)
    return await asyncio.to_thread(_service(request).add, key, track, seen)


@v1.delete("/records/{track:path}", response_model=schemas.EraseReply)
def erase_record(request: Request, track: str) -> Any:
    """Erase a track. Its spending stays in the ledger."""
    actor = _key(request, "ingest").name
    return {"erased": records.erase(_service(request).gallery, track=track, actor=actor)}


@v1.post("/embed", response_model=schemas.EmbedReply)
async def embed(
    request: Request,
    image: list[UploadFile],
    camera: OptionalField = None,
    purpose: OptionalField = None,
) -> Any:
    """Release a noised vector, charged to this key."""
    key, seen = _key(request, "search", "ingest"), await _sighting(image, camera, None)
    return await asyncio.to_thread(_service(request).embed, key, seen, _purpose(purpose))


@v1.get("/budget", response_model=schemas.BudgetReply)
def budget(request: Request) -> Any:
    """This key's privacy budget and quota."""
    return keys.budget_of(_service(request).gallery, request.state.key)


_FLOW_BODY = {"content": {"application/json": {"schema": schemas.FlowRequest.model_json_schema()}}}


@v1.post("/flows", response_model=schemas.FlowReply, openapi_extra={"requestBody": _FLOW_BODY})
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
    window = parse_time(asked.since), parse_time(asked.until)
    query = FlowQuery(*window, asked.epsilon, pairs, asked.threshold, asked.max_seconds)
    gallery = _service(request).gallery
    return await asyncio.to_thread(private_flows, gallery, query, key, _purpose(asked.purpose))


@v1.get("/audit", response_model=schemas.AuditReply)
def audit_page(
    request: Request,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    limit: Annotated[int, Query(ge=1, le=audit.MAX_PAGE)] = 100,
    format: Literal["json", "csv"] = "json",
) -> Any:
    """Who did what, when and why, oldest first."""
    _key(request, "audit")
    entries = audit.page(_service(request).gallery.store, after, limit)
    if format == "csv":
        audit.write_csv(iter(entries), text := io.StringIO())
        return Response(text.getvalue(), media_type="text/csv")
    return {"entries": entries, "next": entries[-1]["id"] if len(entries) == limit else None}


def _audit_refusal(request: Request, error: Exception) -> Response:
    store, actor = _service(request).gallery.store, request.state.key.name
    cause = "budget" if isinstance(error, BudgetError) else "role"
    with store.write() as db:
        audit.log(store, db, actor, "refused", route=request.scope["route"].path, cause=cause)
    return problems.problem_for(error)


def _service(request: Request) -> Service:
    return request.app.state.service


def _key(request: Request, *roles: Role) -> Key:
    request.state.key.require(*roles)
    return request.state.key


async def _sighting(parts: list[UploadFile], camera: str | None, time: str | None) -> Sighting:
    return Sighting([await part.read() for part in parts], camera or None, _time(time, "time"))


def _purpose(text: str | None) -> str:
    return checked_text(text, "purpose", MAX_PURPOSE) if text else ""


def _time(text: str | None, field: str) -> float | None:
    try:
        return parse_time(checked_text(text, field, 100)) if text else None
    except InputError as error:
        raise InputError(f"{field}: {error}") from None
