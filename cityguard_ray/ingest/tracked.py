"""From recordings to a manifest of their tracks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from cityguard_ray.data.cameras import read_camera_map
from cityguard_ray.data.embedded import EmbeddedManifest, crop_of
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.readers.folders import file_named
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.preview import write_preview
from cityguard_ray.ingest.recordings import (
    Recording,
    VideoOptions,
    find_recordings,
    kept_open,
    recordings_to_track,
)
from cityguard_ray.ingest.tracking.passages import Passages, manifest_rows
from cityguard_ray.ingest.tracking.tracklets import best_rows
from cityguard_ray.progress import OnProgress, Progress, silent


@dataclass(frozen=True)
class Tracked:
    manifest: Manifest
    tracks: int
    frames: int  # Those that were read.
    warnings: list[str]


def track(
    data: str | Path,
    options: VideoOptions | None = None,
    encoder: Encoder | None = None,
    *,
    preview: str | Path | None = None,
    overwrite: bool = False,
    on_progress: OnProgress = silent,
) -> Tracked:
    """Find and follow the people in recordings.

    Args:
        data: A video, a folder of frames or a table of recordings.
        options: The camera, the start, and how to detect and track.
        encoder: With one, swapped tracks are split and broken ones joined.
        preview: An MP4 file to write, with the tracks drawn on the recording. It shows people.
        overwrite: Whether that file may be replaced.
        on_progress: Is told how far the work is.

    Returns:
        A manifest with every box of every track, and what the user should know about it.

    Raises:
        InputError: A recording, its boxes or a setting cannot be used.
    """
    recordings = list(kept_open(recordings_to_track(data, options, preview, overwrite)))
    found = _track(recordings, _folder_of(data), encoder, False, on_progress)
    if preview:
        write_preview(recordings[0], found.manifest, Path(preview), on_progress)
    return found


def load_tracks(
    data: str | Path,
    options: VideoOptions | None = None,
    encoder: Encoder | None = None,
    *,
    cameras: str | Path | None = None,
    levels: str | None = None,
    fold: int = 1,
    on_progress: OnProgress = silent,
) -> Manifest:
    """Any DATA, or what `track` takes, with only the best frames of each track in a recording.

    Warnings go to `on_progress`, as lines to show.
    """
    if not (recordings := find_recordings(data, options)):
        manifest = load_data(data, cameras, fold, levels=levels)
        if not manifest.frames.any():
            return manifest
        best = [best_rows(manifest, rows) for rows in manifest.tracks()]
        return manifest.take(np.sort(np.concatenate(best)))
    root, camera_map = _folder_of(data), None
    if map_path := cameras or file_named(root, "cameras.csv"):
        camera_map = read_camera_map(Path(map_path))
        camera_map.require((recording.camera for recording in recordings), map_path)
        if encoder:
            encoder.adopt_map(camera_map)
    tracked = _track(list(kept_open(recordings)), root, encoder, True, on_progress)
    for warning in tracked.warnings:
        on_progress(Progress(warning))
    if not tracked.tracks:
        raise InputError(f"Nobody was tracked in {data}. Check the boxes, or give more video.")
    return replace(tracked.manifest, camera_map=camera_map)


def _folder_of(data: str | Path) -> Path:
    return Path(data).expanduser().absolute().parent.resolve()


def _track(
    recordings: Sequence[Recording],
    root: Path,
    encoder: Encoder | None,
    only_best: bool,
    on_progress: OnProgress,
) -> Tracked:
    for recording in recordings[1:]:  # A mistake in the last row shows before the first is done.
        recording.read_boxes(recording.open()[0])
    tables, features, frames, warnings = [], list[np.ndarray](), 0, list[str]()
    for recording in recordings:
        path = Path(os.path.relpath(recording.path.parent.resolve(), root), recording.path.name)
        passages = Passages(recording, encoder, on_progress)
        for number, passage in enumerate(passages, start=1):
            boxes = passage.best.boxes if only_best else passage.boxes
            rows = manifest_rows(recording, number, boxes)
            records = [{"path": path.as_posix(), **row} for row in rows]
            tables.append(Manifest.from_records(records, root, "recordings").table)
            features += list(passage.best.features) if only_best else []
        frames, warnings = frames + passages.frames, warnings + passages.warnings
    empty = Manifest.from_records([], root, "recordings").with_text("frame", [])
    table = pa.concat_tables(tables).combine_chunks() if tables else empty.table
    manifest = replace(empty, table=table)
    if encoder and features:
        known = {crop_of(manifest, row): feature for row, feature in enumerate(features)}
        fingerprint = encoder.model.fingerprint
        manifest = EmbeddedManifest(
            table, root, "recordings", fingerprint=fingerprint, features=known
        )
    return Tracked(manifest, len(tables), frames, warnings)
