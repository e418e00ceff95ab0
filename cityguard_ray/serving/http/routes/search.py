"""Search and embed."""

from typing import Any

from fastapi import APIRouter, Request

from cityguard_ray.library.replies import EmbedReply, SearchReply
from cityguard_ray.serving.http.forms import EmbedForm, SearchBatchForm, SearchForm
from cityguard_ray.serving.http.routes.caller import key_of, service_of, stated
from cityguard_ray.serving.http.schemas import SearchBatchReply

router = APIRouter(prefix="/v1")


@router.post("/search", response_model=SearchReply, openapi_extra=SearchForm.described())
async def search(request: Request) -> Any:
    """Find the records that look most like one person, from pictures, stored tracks or both."""
    key, form = key_of(request, "search"), await SearchForm.of(request)
    (reply,) = await service_of(request).search(key, [form.search()])
    reply["warnings"] += form.warnings()
    return reply


@router.post(
    "/search/batch", response_model=SearchBatchReply, openapi_extra=SearchBatchForm.described()
)
async def search_batch(request: Request) -> Any:
    """Search for each image apart. Each is audited and counted; one refusal stops them all."""
    key, form = key_of(request, "search"), await SearchBatchForm.of(request)
    searches = form.searches(form.sightings(form.camera, form.time))
    results = await service_of(request).search(key, searches)
    for reply in results:
        reply["warnings"] += form.warnings()
    return {"results": results}


@router.post("/embed", response_model=EmbedReply, openapi_extra=EmbedForm.described())
async def embed(request: Request) -> Any:
    """Release a noised vector, charged to this key."""
    key, form = key_of(request, "search", "ingest"), await EmbedForm.of(request)
    seen = form.sighting(form.camera, None)
    return await service_of(request).embed(key, seen, stated(form.purpose))
