"""Private counts, and their budget."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from cityguard_ray.gallery.documents import FlowBalance, FlowReply, FlowSeries
from cityguard_ray.gallery.flows import FlowQuery, flow_series, private_flows, released_flows
from cityguard_ray.gallery.flows.query import window_of
from cityguard_ray.gallery.governance.flow_budget import balance_of
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.serving.http.forms import FlowRequest, FlowSeriesRequest
from cityguard_ray.serving.http.routes.caller import key_of, service_of, stated

FLOW_SECONDS = 120.0
router = APIRouter(prefix="/v1/flows")
Since = Annotated[str | None, Query(description="From this time on")]
Until = Annotated[str | None, Query(description="Before this time")]


@router.post("", response_model=FlowReply, openapi_extra=FlowRequest.described())
async def flows(request: Request) -> Any:
    """Private camera-to-camera counts. The body is JSON or a form."""
    key, asked = key_of(request, "aggregate"), await FlowRequest.of(request)
    count = partial(private_flows, query=_query(asked), key=key, purpose=stated(asked.purpose))
    return await service_of(request).chore(key, count, FLOW_SECONDS)


@router.post("/series", response_model=FlowSeries, openapi_extra=FlowSeriesRequest.described())
async def series(request: Request) -> Any:
    """Count each hour or day. Periods that this question has counted before are free."""
    key, asked = key_of(request, "aggregate"), await FlowSeriesRequest.of(request)
    query, purpose = _query(asked, asked.zone), stated(asked.purpose)
    count = partial(
        flow_series, query=query, every=asked.every, zone=asked.zone, key=key, purpose=purpose
    )
    return await service_of(request).chore(key, count, FLOW_SECONDS)


@router.get("/released", response_model=FlowSeries)
async def released(request: Request, since: Since = None, until: Until = None) -> Any:
    """Every table of counts that was released, though its records have expired. It costs no ε."""
    key = key_of(request, "aggregate")
    read = partial(released_flows, window=window_of(since, until), key=key)
    return await service_of(request).chore(key, read, FLOW_SECONDS)


@router.get("/budget", response_model=FlowBalance)
def flow_budget(request: Request, since: Since = None, until: Until = None) -> Any:
    """Show what the gallery and this key have left for counting a period."""
    key = key_of(request, "aggregate")
    return balance_of(service_of(request).gallery, key, window_of(since, until))


def _query(asked: FlowRequest, zone: str = "UTC") -> FlowQuery:
    pairs = tuple((checked_text(a, "pairs"), checked_text(b, "pairs")) for a, b in asked.pairs)
    window = window_of(asked.since, asked.until, zone)
    return FlowQuery(
        *window, asked.epsilon, pairs, asked.threshold, asked.max_seconds, asked.recount
    )
