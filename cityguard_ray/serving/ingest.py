"""`gallery add`: from crops on disk to noised records."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cityguard_ray.data.images import Box
from cityguard_ray.data.manifest import SPLITS, Manifest, Skipped
from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.records import Track, Verdict
from cityguard_ray.model.encoder import Encoder
from cityguard_ray.progress import OnProgress, Progress, silent

_FRAMES_PER_COMMIT = 512


@dataclass
class Ingested:
    added: int = 0
    duplicates: int = 0
    refused: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def count(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            self.added += verdict == "new"
            self.duplicates += verdict == "duplicate"
            if isinstance(verdict, CityGuardError):
                self.refused.append(str(verdict))


def frame_digest(encoded: bytes, box: Box | None = None) -> str:
    return hashlib.sha256(encoded).hexdigest() + ("" if box is None else repr(box))


def content_of(frame_digests: Iterable[str]) -> str:
    """The same for the same files, in any order, from disk or over HTTP."""
    return hashlib.sha256("".join(sorted(frame_digests)).encode()).hexdigest()


def rows_to_add(manifest: Manifest, split: str | None = None) -> Manifest:
    """By default, the `gallery` split of data that has one of its own, and otherwise everything."""
    if split is None:
        has_own = not manifest.seeded_split and "gallery" in manifest.distinct("split")
        split = "gallery" if has_own else "all"
    if split not in (*SPLITS, "all"):
        raise InputError(f"Unknown split {split!r}. Use train, query, gallery or all.")
    if not len(chosen := manifest if split == "all" else manifest.split(split)):
        raise InputError(f"The data has no {split} split. Use --split all.")
    return chosen


def with_track_names(manifest: Manifest) -> Manifest:
    """Give every track a name of its own. A lone image is named after its file."""
    given, cameras, paths = (manifest.text(column) for column in ("track", "camera", "path"))
    tracks = manifest.tracks()
    uses = Counter(given[rows[0]] for rows in tracks)
    names = given.copy()
    for rows in tracks:
        first = rows[0]
        if not given[first]:
            path, box = paths[first], manifest.source(first)[1]
            name = path if "/" in path else f"{manifest.root.name}/{path}"
            names[rows] = name + ("#xywh={:g},{:g},{:g},{:g}".format(*box) if box else "")
        elif uses[given[first]] > 1:
            names[rows] = f"{cameras[first]}/{given[first]}"
    return manifest.with_text("track", names)


def add_data(
    gallery: Gallery,
    encoder: Encoder,
    manifest: Manifest,
    *,
    skip_refused: bool = False,
    on_progress: OnProgress = silent,
) -> Ingested:
    """Commits in batches, so running it again after an interruption adds only what is missing.

    Unless `skip_refused`, one track that is over budget or in conflict stops it before any work.
    """
    manifest = with_track_names(manifest)
    result = Ingested(skipped=list(manifest.skipped))
    manifest = replace(manifest, skipped=())
    groups = manifest.tracks()
    tracks = list(_describe(manifest, groups))
    verdicts = records.review(gallery, tracks)
    refusals = [verdict for verdict in verdicts if isinstance(verdict, CityGuardError)]
    if refusals and not skip_refused:
        raise type(refusals[0])(
            f"{refusals[0]} Nothing was added; --skip-refused leaves out the {len(refusals)} "
            "refused track(s) and adds the rest."
        )
    result.count(verdict for verdict in verdicts if verdict != "new")
    new = [number for number, verdict in enumerate(verdicts) if verdict == "new"]
    by_name = {(track.camera or "", track.name): track for track in tracks}
    done = 0
    for batch in _batches([groups[number] for number in new]):
        readable, features = encoder.raw(manifest.take(np.concatenate(batch)), allow_none=True)
        result.skipped += readable.skipped
        if len(readable):
            pooled = encoder.from_raw(readable, features, tracks=True)
            names = zip(pooled.manifest.text("camera"), pooled.manifest.text("track"), strict=True)
            clean = encoder.model.project(pooled.vectors, gallery.config.dim)
            result.count(records.add(gallery, [by_name[name] for name in names], clean))
        done += len(batch)
        on_progress(Progress("Adding tracks", done, len(new)))
    if new and not (result.added or result.duplicates or result.refused):
        last = result.skipped[-1]
        raise InputError(f"No image can be read. For one, {last.path}: {last.reason}.")
    return result


def _describe(manifest: Manifest, groups: list[np.ndarray]) -> Iterator[Track]:
    names, cameras = manifest.text("track"), manifest.text("camera")
    for rows in groups:
        time = manifest.times[rows[0]]
        content = content_of(_file_digest(*manifest.source(row)) for row in rows)
        try:
            yield Track(
                names[rows[0]],
                cameras[rows[0]] or None,
                None if np.isnan(time) else float(time),
                content,
            )
        except InputError as error:
            raise InputError(f"{manifest.source(rows[0])[0]}: its {error}") from None


def _file_digest(path: Path, box: Box | None) -> str:
    try:
        return frame_digest(path.read_bytes(), box)
    except OSError:
        return ""  # The decoder reports it.


def _batches(groups: list[np.ndarray]) -> Iterator[list[np.ndarray]]:
    batch, frames = [], 0
    for rows in groups:
        batch.append(rows)
        frames += len(rows)
        if frames >= _FRAMES_PER_COMMIT:
            yield batch
            batch, frames = [], 0
    if batch:
        yield batch
