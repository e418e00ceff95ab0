"""These routes show budgets, cameras and the audit log."""

import asyncio
import io
import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit, keys
from cityguard_ray.gallery.info import camera_info, site_info
from cityguard_ray.library.replies import BudgetReply
from cityguard_ray.library.requests import optional_moment
from cityguard_ray.serving.http import schemas
from cityguard_ray.serving.http.routes.caller import key_of, service_of

router = APIRouter(prefix="/v1")
Names = list[str] | None


@router.get("/budget", response_model=BudgetReply)
def budget(request: Request) -> Any:
    """Show this key's privacy budget and quota."""
    return keys.budget_of(service_of(request).gallery, request.state.key)


@router.get("/site", response_model=schemas.SiteReply)
def site(request: Request) -> Any:
    """Show whose key this is, the gallery's guarantee and budgets, and its camera map."""
    key = request.state.key
    return site_info(service_of(request).gallery) | {"name": key.name, "role": key.role}


@router.get("/cameras", response_model=schemas.CamerasReply)
def cameras(request: Request) -> Any:
    """Show each camera's records, and how far its footage has been read."""
    key_of(request, "search", "officer")
    return {"cameras": camera_info(service_of(request).gallery), "now": format_time(time.time())}


@router.get(
    "/audit", response_model=schemas.AuditReply, responses={200: {"content": {"text/csv": {}}}}
)
async def audit_page(
    request: Request,
    after: Annotated[int, Query(ge=0, lt=2**63, description="Go forward from this id")] = 0,
    before: Annotated[
        int | None, Query(ge=0, lt=2**63, description="Instead go back from this id")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=audit.MAX_PAGE, description="The most entries")] = 100,
    actor: Annotated[Names, Query(description="Only those of a key with this name")] = None,
    action: Annotated[Names, Query(description="Only those of this action")] = None,
    since: Annotated[str | None, Query(description="Only from this time on")] = None,
    until: Annotated[str | None, Query(description="Only before this time")] = None,
    track: Annotated[Names, Query(description="Only those that mention this track")] = None,
    record: Annotated[Names, Query(description="Only those that mention this id")] = None,
    format: Annotated[Literal["json", "csv"], Query(description="Of the reply")] = "json",
) -> Any:
    """Show who did what, when and why."""
    key, service = key_of(request, "audit", "officer"), service_of(request)
    period = optional_moment(since, "since"), optional_moment(until, "until")
    where = audit.Where(actor or (), action or (), *period, track or (), record or ())

    def read(gallery: StoredGallery) -> list[dict[str, Any]]:
        return audit.page(gallery.store, after, limit, where, before)

    # No index knows what an entry mentions, so that filter opens them all.
    scanning = track or record
    entries = await (
        service.chore(key, read) if scanning else asyncio.to_thread(read, service.gallery)
    )
    if format == "csv":
        audit.write_csv(iter(entries), text := io.StringIO())
        return Response(text.getvalue(), media_type="text/csv")
    return {"entries": entries, "next": entries[-1]["id"] if len(entries) == limit else None}
