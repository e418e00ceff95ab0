"""Add and erase records, and answer somebody who asks what is held about them."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.documents import Disclosure, Erasure
from cityguard_ray.gallery.governance import erasure, subjects
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.library.replies import EraseReply, RecordReply, SubjectReply
from cityguard_ray.library.requests import Sighting, optional_moment
from cityguard_ray.serving.http.forms import (
    DisclosureRequest,
    ErasureRequest,
    RecordBatchForm,
    RecordForm,
    SearchForm,
)
from cityguard_ray.serving.http.routes.caller import key_of, service_of, stated
from cityguard_ray.serving.http.schemas import RecordBatchReply

router = APIRouter(prefix="/v1")


@router.post("/records", response_model=RecordReply, openapi_extra=RecordForm.described())
async def add_record(request: Request) -> Any:
    """Noise and store one track. Sending it again changes and costs nothing."""
    key, form = key_of(request, "ingest"), await RecordForm.of(request)
    seen = form.sighting(form.camera, form.time)
    return (await service_of(request).add(key, [form.track], [seen]))[0]


@router.post(
    "/records/batch", response_model=RecordBatchReply, openapi_extra=RecordBatchForm.described()
)
async def add_records(request: Request) -> Any:
    """Noise and store several tracks, in one transaction. One refusal stops them all."""
    key, form = key_of(request, "ingest"), await RecordBatchForm.of(request)
    if len(form.track) != len(form.image):
        raise InputError(f"Give `track` once for each of the {len(form.image)} images.")
    tracks: dict[tuple[str, str | None, float | None], Sighting] = {}
    for name, seen in zip(form.track, form.sightings(form.camera, form.time), strict=True):
        same = name, checked_text(seen.camera or "", "camera"), seen.time
        if first := tracks.get(same):
            frames, boxes = [*first.frames, *seen.frames], [*first.boxes, *seen.boxes]
            seen = replace(seen, frames=frames, boxes=boxes)
        tracks[same] = seen
    names = [name for name, *_ in tracks]
    return {"results": await service_of(request).add(key, names, list(tracks.values()))}


@router.delete("/records/{track:path}", response_model=EraseReply)
def erase_record(
    request: Request,
    track: Annotated[str, Path(description="Every record of this name is erased")],
    camera: Annotated[list[str] | None, Query(description="Only if it is from here")] = None,
    purpose: Annotated[str | None, Query(description="Why, for the audit log")] = None,
) -> Any:
    """Erase a track. Its spending stays in the ledger."""
    actor = key_of(request, "ingest", "officer").name
    selection = erasure.Selection([track], camera or ())
    result = erasure.erase(service_of(request).gallery, selection, stated(purpose), actor)
    # Programs compare the whole reply of a plain call, so it has no other field.
    return result if purpose else {"erased": result["erased"]}


@router.post("/erasures", response_model=Erasure, openapi_extra=ErasureRequest.described())
async def erase(request: Request) -> Any:
    """Erase the records that meet all the given conditions, or show which those are."""
    key, asked = key_of(request, "officer"), await ErasureRequest.of(request)
    period = optional_moment(asked.since, "since"), optional_moment(asked.before, "before")
    work = partial(
        erasure.preview if asked.dry_run else erasure.erase,
        selection=erasure.Selection(asked.tracks, asked.cameras, asked.records, *period),
        purpose=checked_text(asked.purpose, "purpose", MAX_PURPOSE),
        actor=key.name,
    )
    return await service_of(request).chore(key, work)


@router.post("/subjects/search", response_model=SubjectReply, openapi_extra=SearchForm.described())
async def find_subject(request: Request) -> Any:
    """Search for somebody who asks what is held about them. The results are always logged."""
    key, form = key_of(request, "officer"), await SearchForm.of(request)
    reply = await service_of(request).find_subject(key, form.search())
    reply["warnings"] += form.warnings()
    return reply


@router.post(
    "/subjects/export", response_model=Disclosure, openapi_extra=DisclosureRequest.described()
)
async def disclose(request: Request) -> Any:
    """Export all that the gallery holds on some records, and who has been shown them."""
    key, asked = key_of(request, "officer"), await DisclosureRequest.of(request)
    work = partial(subjects.disclose, ids=asked.records, purpose=asked.purpose, actor=key.name)
    return await service_of(request).chore(key, work)
