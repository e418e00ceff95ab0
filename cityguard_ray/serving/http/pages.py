"""Serve the routes outside `/v1`: the console, the API's documentation, health, metrics."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from cityguard_ray.gallery import camera_status
from cityguard_ray.gallery.governance.keys import authenticate
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.library.models import NotReadyError
from cityguard_ray.serving.metrics import camera_metrics, health_metrics

CONSOLE = Path(__file__).parents[1] / "console"
_DOCS = Path(__file__).with_name("docs.html")
_KEY_SECONDS = _TOTALS_SECONDS = 3.0
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src blob: data:; media-src blob:; form-action 'none'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
router = APIRouter()


@router.get("/", include_in_schema=False)
def console() -> Response:
    return FileResponse(CONSOLE / "index.html", headers=_PAGE_HEADERS)


@router.get("/docs", include_in_schema=False)
def docs(request: Request) -> Response:
    """FastAPI's own page would load scripts from a CDN."""
    template = jinja2.Template(_DOCS.read_text("utf-8"), autoescape=True)
    return HTMLResponse(template.render(api=request.app.openapi()), headers=_PAGE_HEADERS)


@router.get("/healthz")
async def health(request: Request) -> dict[str, str]:
    """Answer 200 when the store takes writes and every shard answers, and otherwise 503."""
    store_up, shards = await request.app.state.service.health()
    if not (store_up and all(shards)):
        raise NotReadyError("A shard is not answering." if store_up else "The store is failing.")
    return {"status": "ready"}


@router.get("/readyz")
async def readiness(request: Request) -> dict[str, str]:
    """Tell a balancer whether this node's replica reaches the store, by 200 or 503."""
    if not request.app.state.service.ready:
        raise NotReadyError("This node does not reach the gallery's store.")
    return {"status": "ready"}


@router.get("/metrics", response_class=Response)
async def metrics(request: Request, bearer: Bearer) -> Response:
    """Give Prometheus the whole service's metrics. They hold exact counts, so they need a key."""
    service, token = request.app.state.service, bearer.credentials if bearer else ""
    try:
        async with asyncio.timeout(_KEY_SECONDS):
            request.state.key = await asyncio.to_thread(authenticate, service.gallery, token)
    except (StoreUnavailableError, TimeoutError):
        # No key can be checked now. `/healthz` tells anybody this much.
        return Response(health_metrics(False, ()), media_type=CONTENT_TYPE_LATEST)
    request.state.key.require("monitor")
    text = health_metrics(*await service.health())
    with suppress(StoreUnavailableError, TimeoutError):
        footage = asyncio.to_thread(camera_status.footage, service.gallery)
        text += camera_metrics(await asyncio.wait_for(footage, _TOTALS_SECONDS))
        totals = asyncio.to_thread(generate_latest, service.recorder)
        text += await asyncio.wait_for(totals, _TOTALS_SECONDS)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
