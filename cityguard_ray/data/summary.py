"""What `data inspect` reports."""

from dataclasses import asdict
from typing import Any

from cityguard_ray.data.manifest import SPLITS, Manifest
from cityguard_ray.errors import some_of


def summarise(manifest: Manifest) -> dict[str, Any]:
    splits = {
        name or "unlabelled": {
            "images": len(part),
            "identities": len(part.distinct("identity")),
            "cameras": len(part.distinct("camera")),
            "tracks": len(part.tracks()) if part.distinct("track") else 0,
        }
        for name in (*SPLITS, "")
        if len(part := manifest.split(name))
    }
    notes = []
    if manifest.seeded_split:
        notes.append("The data has no split of its own, so people were split by a fixed seed.")
    trained = set(manifest.split("train").distinct("identity"))
    if shared := trained.intersection(manifest.split("query").distinct("identity")):
        notes.append(f"Both train and query hold {some_of(sorted(shared))}: scores will flatter.")
    return {
        "layout": manifest.layout,
        "splits": splits,
        "mapped_cameras": len(manifest.camera_map.cameras) if manifest.camera_map else 0,
        "skipped": [asdict(entry) for entry in manifest.skipped],
        "notes": notes,
    }
