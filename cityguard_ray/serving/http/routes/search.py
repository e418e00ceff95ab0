"""Searching, embedding and counting."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request

from cityguard_ray.gallery.documents import FlowReply
from cityguard_ray.gallery.flows import FlowQuery, private_flows
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.serving.http.forms import EmbedForm, FlowRequest, SearchBatchForm, SearchForm
from cityguard_ray.serving.http.routes.caller import key_of, service_of, stated
from cityguard_ray.serving.http.schemas import SearchBatchReply
from cityguard_ray.serving.replies import EmbedReply, SearchReply
from cityguard_ray.serving.requests import moment

FLOW_SECONDS = 120.0
router = APIRouter(prefix="/v1")


@router.post("/search", response_model=SearchReply, openapi_extra=SearchForm.described())
async def search(request: Request) -> Any:
    """Find the records that look most like one person, from pictures, stored tracks or both."""
    key, form = key_of(request, "search"), await SearchForm.of(request)
    reply = await service_of(request).search(key, form.search())
    reply["warnings"] += form.warnings()
    return reply


@router.post(
    "/search/batch", response_model=SearchBatchReply, openapi_extra=SearchBatchForm.described()
)
async def search_batch(request: Request) -> Any:
    """Search for each image apart. Each is audited and counted; one refusal stops them all."""
    key, form = key_of(request, "search"), await SearchBatchForm.of(request)
    searches = form.searches(form.sightings(form.camera, form.time))
    results = await service_of(request).search_all(key, searches)
    for reply in results:
        reply["warnings"] += form.warnings()
    return {"results": results}


@router.post("/embed", response_model=EmbedReply, openapi_extra=EmbedForm.described())
async def embed(request: Request) -> Any:
    """Release a noised vector, charged to this key."""
    key, form = key_of(request, "search", "ingest"), await EmbedForm.of(request)
    seen = form.sighting(form.camera, None)
    return await service_of(request).embed(key, seen, stated(form.purpose))


@router.post("/flows", response_model=FlowReply, openapi_extra=FlowRequest.described())
async def flows(request: Request) -> Any:
    """Private camera-to-camera counts. The body is JSON or a form."""
    key, asked = key_of(request, "aggregate"), await FlowRequest.of(request)
    pairs = tuple((checked_text(a, "pairs"), checked_text(b, "pairs")) for a, b in asked.pairs)
    window = moment(asked.since, "since"), moment(asked.until, "until")
    query = FlowQuery(*window, asked.epsilon, pairs, asked.threshold, asked.max_seconds)
    count = partial(private_flows, query=query, key=key, purpose=stated(asked.purpose))
    return await service_of(request).chore(key, count, FLOW_SECONDS)
