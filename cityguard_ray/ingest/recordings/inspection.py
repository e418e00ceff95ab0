"""Describe recordings for `data inspect`."""

from dataclasses import asdict
from itertools import pairwise
from typing import Any

from cityguard_ray.data.manifest import Skipped
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.ingest.recordings.finding import Recordings
from cityguard_ray.ingest.tracking.segments import MAX_GAP
from cityguard_ray.progress import OnProgress, Progress, silent


def inspect_recordings(found: Recordings, on_progress: OnProgress = silent) -> dict[str, Any]:
    """Open every recording, and sum up each camera's footage."""
    skipped, warnings = list(found.skipped), found.warnings
    spans: dict[str, list[tuple[float, float, str]]] = {}
    for done, listed in enumerate(found, start=1):
        try:
            (recording := listed.opened()).check()
        except InputError as error:
            skipped.append(Skipped(listed.name, str(error).rstrip(".")))
            continue
        notes = [*recording.video.repairs, *["It is cut off."] * recording.video.cut_off]
        warnings += (f"{recording.name}: {note}" for note in notes)
        spans.setdefault(listed.camera, []).append((listed.start, recording.end, listed.name))
        on_progress(Progress("Opening recordings", done, len(found)))
    return {
        "layout": "recordings",
        "splits": {},
        "cameras": [_summary(camera, own) for camera, own in spans.items()],
        "skipped": list(map(asdict, skipped)),
        "warnings": warnings,
        "notes": [found.understood],
    }


def _summary(camera: str, spans: list[tuple[float, float, str]]) -> dict[str, Any]:
    gaps = [later[0] - earlier[1] for earlier, later in pairwise(spans)]
    return {
        "camera": camera,
        "recordings": len(spans),
        "hours": round(sum(end - start for start, end, _ in spans) / 3600, 3),
        "since": format_time(spans[0][0]),
        "until": format_time(round(max(end for _, end, _ in spans), 3)),
        "gaps": sum(gap > MAX_GAP for gap in gaps),
        "overlaps": sum(gap <= -MAX_GAP for gap in gaps),
        "example": spans[0][2],
    }
