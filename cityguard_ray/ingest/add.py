"""`gallery add`: from crops on disk, or their embeddings, to noised records."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cityguard_ray.data.embeddings import Embeddings, read_embeddings
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import SPLITS, Manifest
from cityguard_ray.data.summary import whole_frame_warning
from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance.keys import actor_of
from cityguard_ray.gallery.records import Track
from cityguard_ray.gallery.store.sql import chunks
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.commits import Commit, Ingested, store_tracks, stream_jobs
from cityguard_ray.ingest.contents import content_of, filmed_digest, frame_digest
from cityguard_ray.ingest.provision import require_own_model
from cityguard_ray.ingest.tracking.tracklets import best_rows
from cityguard_ray.model.folder import Model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime.storage import Place

RAY_FROM_FRAMES = 5000  # Fewer are done before a cluster would have paid for its start.
_FRAMES_PER_COMMIT = 512
_SECONDS = re.compile(r"\d{1,9}([.,]\d*)?")
_NO_FINGERPRINT = (
    "These embeddings name no model, so nothing shows that they are the gallery's. Another "
    "model's would never be found. `cityguard embed` writes files that name theirs."
)


def load_source(
    path: Place, cameras: str | Path | None = None, levels: str | None = None
) -> Manifest | Embeddings:
    """A Parquet file with an `embedding` column holds embeddings. Anything else is DATA."""
    try:
        embedded = Path(path).is_file() and "embedding" in pq.read_schema(Path(path)).names
    except (pa.ArrowException, OSError):
        embedded = False
    return read_embeddings(Path(path)) if embedded else load_data(path, cameras, levels=levels)


def chosen_rows(manifest: Manifest, split: str | None = None) -> np.ndarray:
    """Choose the rows: by default the data's own `gallery` split, or else everything."""
    if split is None:
        has_own = not manifest.seeded_split and "gallery" in manifest.distinct("split")
        split = "gallery" if has_own else "all"
    if split not in (*SPLITS, "all"):
        raise InputError(f"Unknown split {split!r}. Use train, query, gallery or all.")
    if not len(rows := np.flatnonzero((manifest.text("split") == split) | (split == "all"))):
        raise InputError(f"The data has no {split} split. Choose the split all.")
    return rows


def with_track_names(manifest: Manifest) -> Manifest:
    """Make names differ between cameras. A lone image is named after its file."""
    given, cameras, paths = (manifest.text(column) for column in ("track", "camera", "path"))
    tracks = manifest.tracks()
    uses = Counter(name for name, _ in set(zip(given, cameras, strict=True)))
    names = given.copy()
    for rows in tracks:
        first = rows[0]
        if not given[first]:
            if not (path := paths[first]):
                raise InputError("A row has neither a `track` nor a `path`. Name every track.")
            box = manifest.source(first)[1]
            name = path if "/" in path else f"{manifest.root.name}/{path}"
            name += f"#frame={manifest.frames[first]}" if manifest.frames[first] else ""
            names[rows] = name + ("#xywh={:g},{:g},{:g},{:g}".format(*box) if box else "")
        elif uses[given[first]] > 1:
            names[rows] = f"{cameras[first]}/{given[first]}"
    return manifest.with_text("track", names)


def add_data(
    gallery: StoredGallery,
    encoder: Encoder,
    manifest: Manifest,
    *,
    skip_refused: bool = False,
    workers: int | None = None,
    address: str | None = None,
    actor: str | None = None,
    on_progress: OnProgress = silent,
) -> Ingested:
    """Encode, noise and store a manifest's tracks.

    It commits in batches, so running it again after an interruption adds only what is missing.

    Args:
        gallery: An open gallery.
        encoder: The gallery's `encoder`.
        manifest: The crops, from `load_data`.
        skip_refused: Whether to go on without tracks that are over budget or in conflict.
        workers: How many workers of Ray Data to use. A large input gets some by itself.
        address: A Ray cluster to join.
        actor: Who to name in the audit log.
        on_progress: Is told how far the work is.

    Returns:
        How many tracks were added, and how many were there already.

    Raises:
        InputError: The model is not the gallery's, or a track conflicts with a stored one.
        BudgetError: A track has spent its ε. Nothing is stored then.
    """
    if encoder:  # Ray's workers open their own.
        require_own_model(gallery, encoder.model)
    actor = actor_of(None, actor)
    manifest, result = with_track_names(manifest), Ingested(skipped=list(manifest.skipped))
    if warning := whole_frame_warning(manifest):
        result.warnings.append(warning)
    manifest, groups, contents = replace(manifest, skipped=()), manifest.tracks(), []
    for some in chunks(groups, _FRAMES_PER_COMMIT):
        contents += [content_of(_row_digest(manifest, r) for r in rows) for rows in some]
        on_progress(Progress("Looking for duplicates", len(contents), len(groups)))
    tracks = _tracks(manifest, groups, contents)
    new = _new_tracks(gallery, tracks, result, skip_refused)
    groups = [best_rows(manifest, rows) for rows in groups]
    commits = [
        Commit(_as_stored(manifest, [groups[n] for n in some]), [tracks[n] for n in some], actor)
        for some in _batches(new, groups, manifest)
    ]
    large = sum(len(groups[number]) for number in new) >= RAY_FROM_FRAMES
    if commits and (large or workers or address):
        outcomes = stream_jobs(
            gallery, commits, filter(None, [manifest.location]), workers, address
        )
    else:
        outcomes = (commit.run(gallery, encoder, silent) for commit in commits)
    for done, outcome in enumerate(outcomes, start=1):
        result += outcome
        on_progress(Progress("Adding tracks", done, len(commits)))
    if new and not (result.added or result.duplicates or result.refused):
        last = result.skipped[-1]
        raise InputError(f"No image can be read. For one, {last.path}: {last.reason}.")
    return result


def add_embeddings(
    gallery: StoredGallery,
    model: Model,
    embeddings: Embeddings,
    *,
    skip_refused: bool = False,
    actor: str | None = None,
    on_progress: OnProgress = silent,
) -> Ingested:
    """Noise and store clean vectors. A track is the mean of its rows.

    Args:
        gallery: An open gallery.
        model: The gallery's model.
        embeddings: Vectors of that model, as `Encoder.embed` returns them.
        skip_refused: Whether to go on without tracks that are over budget or in conflict.
        actor: Who to name in the audit log.
        on_progress: Is told how far the work is.

    Returns:
        How many tracks were added, and how many were there already.

    Raises:
        InputError: The model is not the gallery's, or a track conflicts with a stored one.
        BudgetError: A track has spent its ε. Nothing is stored then.
    """
    require_own_model(gallery, model)
    actor = actor_of(None, actor)
    own_folder = gallery.home.place_of(gallery.config.models[0].folder)
    vectors, sizes = embeddings.vectors, sorted({model.network.dim, gallery.config.dim})
    if embeddings.fingerprint not in (None, gallery.config.fingerprint):
        raise InputError(
            "These embeddings are not the clean output of the gallery's model. "
            f"Make them with `cityguard embed --model {own_folder}`."
        )
    if vectors.shape[1] not in sizes:
        raise InputError(f"The embeddings have {vectors.shape[1]} values. Give one of {sizes}.")
    manifest, result = with_track_names(embeddings.manifest), Ingested()
    if embeddings.fingerprint is None:
        result.warnings.append(_NO_FINGERPRINT)
    groups = manifest.tracks()
    contents = [content_of(frame_digest(vectors[row].tobytes()) for row in rows) for rows in groups]
    tracks, done = _tracks(manifest, groups, contents), 0
    new = _new_tracks(gallery, tracks, result, skip_refused)
    means = replace(embeddings, manifest=manifest).mean_of_tracks().vectors
    for some in chunks(new):
        result.count(store_tracks(gallery, model, [tracks[n] for n in some], means[some], actor))
        done += len(some)
        on_progress(Progress("Adding tracks", done, len(new)))
    return result


def _new_tracks(
    gallery: StoredGallery, tracks: list[Track], result: Ingested, skip_refused: bool
) -> list[int]:
    """Return positions of the tracks that need adding. The others are counted in `result`."""
    outcomes = [outcome for some in chunks(tracks) for outcome in records.review(gallery, some)]
    refusals = [outcome for outcome in outcomes if isinstance(outcome, CityGuardError)]
    if refusals and not skip_refused:
        raise type(refusals[0])(
            f"{refusals[0]} Nothing was added. With `skip_refused=True`, the "
            f"{len(refusals)} refused track(s) are left out and the rest is added."
        )
    result.count(outcome for outcome in outcomes if outcome != "new")
    return [number for number, outcome in enumerate(outcomes) if outcome == "new"]


def _tracks(manifest: Manifest, groups: list[np.ndarray], contents: list[str]) -> list[Track]:
    names, cameras, paths = (manifest.text(column) for column in ("track", "camera", "path"))
    tracks, placed = [], {"recording", "offset"} <= set(manifest.table.column_names)
    recordings, offsets = (manifest.text(c if placed else "path") for c in ("recording", "offset"))
    for (row, *_), content in zip(groups, contents, strict=True):
        time = None if np.isnan(manifest.times[row]) else float(manifest.times[row])
        try:
            filmed = placed and recordings[row] and _SECONDS.fullmatch(offsets[row])
            place = (recordings[row], float(offsets[row].replace(",", "."))) if filmed else ()
            tracks.append(Track(names[row], cameras[row] or None, time, content, *place))
        except InputError as error:
            raise InputError(f"{paths[row] or repr(names[row][:60])}: its {error}") from None
    return tracks


def _row_digest(manifest: Manifest, row: int) -> str:
    path, box = manifest.source(row)
    if manifest.frames[row]:
        return filmed_digest(path, int(manifest.frames[row]), box)
    try:
        return frame_digest(path.read_bytes(), box)
    except OSError:
        return ""  # The decoder reports it.


def _batches(
    numbers: Sequence[int], groups: list[np.ndarray], manifest: Manifest
) -> Iterator[list[int]]:
    """The tracks of one recording are one batch, so that it is decoded once."""
    filmed: dict[str, list[int]] = {}
    batch, frames, paths = [], 0, manifest.text("path")
    for number in numbers:
        if manifest.frames[first := groups[number][0]]:
            filmed.setdefault(paths[first], []).append(number)
            continue
        batch.append(number)
        frames += len(groups[number])
        if frames >= _FRAMES_PER_COMMIT:
            yield batch
            batch, frames = [], 0
    yield from filter(None, [batch, *filmed.values()])


def _as_stored(manifest: Manifest, groups: list[np.ndarray]) -> Manifest:
    places = np.repeat(np.arange(len(groups)), [len(rows) for rows in groups])
    rows = np.concatenate(groups)
    order = np.argsort(manifest.frames[rows], kind="stable")
    return manifest.take(rows[order]).with_text("track", list(map(str, places[order])))
