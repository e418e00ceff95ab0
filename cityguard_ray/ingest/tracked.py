"""Go from recordings to a manifest of their tracks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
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
from cityguard_ray.ingest.recordings import Recordings, VideoOptions, find_recordings, kept_open
from cityguard_ray.ingest.recordings.finding import recordings_to_track
from cityguard_ray.ingest.recordings.recording import OpenRecording
from cityguard_ray.ingest.tracking.footage import passages_in
from cityguard_ray.ingest.tracking.tracklets import best_rows
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime.storage import Location, Place, locate


@dataclass(frozen=True)
class Tracked:
    """The result holds every box of every track, and counts the tracks and the frames."""

    manifest: Manifest
    tracks: int
    frames: int  # Those that were read.
    warnings: list[str]


def track(
    data: Place,
    options: VideoOptions | None = None,
    encoder: Encoder | None = None,
    *,
    preview: Place | None = None,
    overwrite: bool = False,
    on_progress: OnProgress = silent,
) -> Tracked:
    """Find and follow the people in recordings.

    Args:
        data: A video, a folder of frames, a table of recordings or a recorder's folder.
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
    recordings = recordings_to_track(data := locate(data, data=True), options, preview, overwrite)
    found = _track(recordings, data, encoder, False, on_progress)
    if preview:
        write_preview(recordings[0].opened(), found.manifest, Path(preview), on_progress)
    return found


def load_tracks(
    data: Place,
    options: VideoOptions | None = None,
    encoder: Encoder | None = None,
    *,
    cameras: str | Path | None = None,
    levels: str | None = None,
    fold: int = 1,
    on_progress: OnProgress = silent,
) -> Manifest:
    """Read crops or recordings as tracks, with only the best frames of each track in a recording.

    Args:
        data: Anything that `load_data` or `track` takes.
        options: How recordings are found and tracked.
        encoder: Lets the tracker use appearance. Without it, many passages break apart.
        cameras: A camera map, if it is not beside the data.
        levels: What each level of the data's folders is.
        fold: Which split to take of a data set that publishes ten.
        on_progress: Is told of progress and of warnings.

    Returns:
        A manifest, for `adapt` or `link`.

    Raises:
        InputError: The data cannot be read.
    """
    if not (recordings := find_recordings(data := locate(data, data=True), options)):
        manifest = load_data(data, cameras, fold, levels=levels)
        if not manifest.frames.any():
            return manifest
        best = [best_rows(manifest, rows) for rows in manifest.tracks()]
        return manifest.take(np.sort(np.concatenate(best)))
    root, camera_map = _folder_of(data), None
    maps = (file_named(folder, "cameras.csv") for folder in (root, Path(data).absolute().parent))
    if map_path := cameras or next(filter(None, maps), None):
        camera_map = read_camera_map(Path(map_path))
        camera_map.require((recording.camera for recording in recordings), map_path)
        if encoder:
            encoder.adopt_map(camera_map)
    tracked = _track(recordings, data, encoder, True, on_progress)
    for warning in tracked.warnings:
        on_progress(Progress(warning))
    if not tracked.tracks:
        raise InputError(f"Nobody was tracked in {data}. Check the boxes, or give more video.")
    return replace(tracked.manifest, camera_map=camera_map)


def _folder_of(data: Location) -> Path:
    path = data.path.absolute()
    return (path if path.is_dir() else path.parent).resolve()


def _track(
    recordings: Recordings,
    data: Location,
    encoder: Encoder | None,
    only_best: bool,
    on_progress: OnProgress,
) -> Tracked:
    on_progress(Progress(recordings.understood))
    root, kept, frames = _folder_of(data), list(kept_open(recordings)), 0
    for recording in kept[1:]:  # A mistake in the last row shows before the first is done.
        recording.opened().check()

    def counted() -> Iterator[OpenRecording]:
        nonlocal frames
        for recording in kept:
            yield (opened := recording.opened())
            frames += opened.video.length

    @cache
    def relative(path: Path) -> str:
        return Path(os.path.relpath(path.parent.resolve(), root), path.name).as_posix()

    tables, features = [], list[np.ndarray]()
    warnings = [f"Skipped {each.path}: {each.reason}." for each in recordings.skipped]
    warnings += recordings.warnings
    for passage in passages_in(counted(), encoder, warnings, on_progress):
        best = passage.track.best()
        rows = passage.rows(best.boxes if only_best else passage.boxes)
        records = [row | {"path": relative(row["path"])} for row in rows]
        tables.append(Manifest.from_records(records, root, "recordings").table)
        features += list(best.features) if only_best else []
    empty = Manifest.from_records([], root, "recordings").with_text("frame", [])
    table = pa.concat_tables(tables).combine_chunks() if tables else empty.table
    manifest = replace(empty, table=table)
    if encoder and features:
        known = {crop_of(manifest, row): feature for row, feature in enumerate(features)}
        fingerprint = encoder.model.fingerprint
        manifest = EmbeddedManifest(
            table, root, "recordings", fingerprint=fingerprint, features=known
        )
    return Tracked(replace(manifest, location=data.absolute()), len(tables), frames, warnings)
