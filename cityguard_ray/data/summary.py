"""Work out what `data inspect` reports."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from cityguard_ray.data.manifest import JUNK, SPLITS, Manifest
from cityguard_ray.data.protocol import Protocol
from cityguard_ray.data.readers.folders import upright_size
from cityguard_ray.data.readers.reading import Reading
from cityguard_ray.errors import some_of

_EXAMPLES = 3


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
    trained = set(manifest.split("train").distinct("identity")) - {JUNK}
    if shared := trained.intersection(manifest.split("query", "gallery").distinct("identity")):
        notes.append(
            f"The train and test splits share {len(shared)} people, so scores will flatter: "
            f"{some_of(sorted(shared))}."
        )
    notes += [*_look_alikes(manifest, "identity"), *_look_alikes(manifest, "camera")]
    if warning := whole_frame_warning(manifest, sample=len(manifest)):
        notes.append(warning)
    return {
        "layout": manifest.layout,
        "splits": splits,
        "mapped_cameras": len(manifest.camera_map.cameras) if manifest.camera_map else 0,
        "skipped": [asdict(entry) for entry in manifest.skipped],
        "notes": notes,
    }


def explain(reading: Reading) -> dict[str, Any]:
    """Return the summary, with what each level of folders under `root` was taken for."""
    manifest, summary = reading.manifest, summarise(reading.manifest)
    paths = [] if manifest.layout == "manifest" else manifest.distinct("path")
    folders = {tuple(path.split("/")[:-1]) for path in paths}
    levels = []
    for level in range(max(map(len, folders), default=0)):
        names = sorted({parts[level] for parts in folders if len(parts) > level})
        meaning = reading.levels[level] if level < len(reading.levels) else "ignore"
        levels.append({"meaning": meaning, "names": len(names), "examples": names[:_EXAMPLES]})
    notes = [*reading.notes, *summary["notes"]]
    return summary | {"root": str(manifest.root), "levels": levels, "notes": notes}


def lost_in_a_manifest(manifest: Manifest) -> list[str]:
    """Return notes on what a saved table cannot hold."""
    notes = []
    if manifest.protocol != Protocol():
        notes.append("A manifest does not hold this data set's protocol. Evaluate on its folder.")
    if manifest.camera_map:
        notes.append("The camera map is not saved. Keep it beside the manifest, or pass --cameras.")
    if manifest.seeded_split:
        notes.append("The seeded split is saved too, so add everybody with `--split all`.")
    return notes


def whole_frame_warning(manifest: Manifest, sample: int = 32) -> str | None:
    """Return a sentence if rows without a box look like whole frames.

    It reads `sample` files' headers.
    """
    rows = np.flatnonzero(manifest.table["x"].is_null())
    rows = rows[:: max(1, -(-len(rows) // max(1, sample)))]
    frames = [row for row in rows.tolist() if _is_whole_frame(manifest, row)]
    if not frames:
        return None
    return (
        f"{len(frames)} of the {len(rows)} pictures checked look like a whole frame and have no "
        f"box, such as {manifest.table['path'][frames[0]]}. Each would be embedded as one person. "
        "Give x, y, w and h in a manifest, or find the people with `cityguard track`."
    )


def _look_alikes(manifest: Manifest, column: str) -> list[str]:
    spellings = defaultdict(list)
    for name in manifest.distinct(column):
        spellings[" ".join(name.casefold().split())].append(name)
    alike = [name for names in spellings.values() if len(names) > 1 for name in names]
    note = f"Each of {some_of(alike)} is its own {column}, though only case or spaces part them."
    return [note] if alike else []


def _is_whole_frame(manifest: Manifest, row: int) -> bool:
    """A person's crop is tall. A frame is wide, or is large and no taller than a phone's."""
    if manifest.frames[row]:
        return True
    width, height = upright_size(manifest.source(row)[0]) or (0, 0)
    return (width >= 320 and width > 1.1 * height) or (width >= 720 and height < 1.8 * width)
