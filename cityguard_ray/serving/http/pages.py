"""The routes that need no key: the console, the API's documentation, health and metrics."""

import asyncio
from contextlib import suppress
from pathlib import Path

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST

from cityguard_ray.serving.metrics import health_metrics
from cityguard_ray.serving.models import NotReadyError

CONSOLE = Path(__file__).parents[1] / "console"
_DOCS = Path(__file__).with_name("docs.html")
_TOTALS_SECONDS = 3.0
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src blob: data:; media-src blob:; form-action 'none'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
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
    """200 when the store takes writes and every shard answers, and otherwise 503."""
    store_up, shards = await request.app.state.service.health()
    if not (store_up and all(shards)):
        raise NotReadyError("A shard is not answering." if store_up else "The store is failing.")
    return {"status": "ready"}


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """Prometheus metrics of the whole service."""
    service = request.app.state.service
    text = health_metrics(*await service.health())
    with suppress(Exception):  # While the totals' keeper restarts, health is still worth having.
        text += await asyncio.wait_for(service.recorder.flush(render=True), _TOTALS_SECONDS)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
