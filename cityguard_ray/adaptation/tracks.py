"""Hold a site's tracks and their raw features, in memory that is linear in their number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cityguard_ray.data.embedded import EmbeddedManifest, crop_of
from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.imaging.pixels import decode_batches, without_failures
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.progress import OnProgress, Progress, silent

MAX_KEPT_FRAMES = 30_000


@dataclass(frozen=True)
class Tracks:
    """`manifest` has a row for each frame. Its `track` is the track's position here, as text."""

    manifest: Manifest
    camera_names: tuple[str, ...]  # Sorted. Data without cameras has the one name "".
    means: np.ndarray  # (tracks, dim): the mean of each track's unit frames.
    frames: np.ndarray  # Unit frames: all of them, or an even sample at a large site.
    frame_tracks: np.ndarray

    def __len__(self) -> int:
        return len(self.means)

    @cached_property
    def row_tracks(self) -> np.ndarray:
        return self.manifest.text("track").astype(np.int64)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.row_tracks, minlength=len(self))

    @cached_property
    def cameras(self) -> np.ndarray:
        """Return the positions in `camera_names`."""
        cameras = np.zeros(len(self), np.int64)
        cameras[self.row_tracks] = np.searchsorted(self.camera_names, self.manifest.text("camera"))
        return cameras

    @cached_property
    def spans(self) -> np.ndarray:
        """Return (2, tracks): first and last times, or NaN."""
        spans = np.full((2, len(self)), np.nan)
        np.fmin.at(spans[0], self.row_tracks, self.manifest.times)
        np.fmax.at(spans[1], self.row_tracks, self.manifest.times)
        return spans

    @property
    def timed(self) -> bool:
        return bool(np.isfinite(self.spans).all())

    def overlap(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Tell whether two tracks were in one camera at one time, and so are surely two people."""
        start, end = self.spans
        together = (start[first] <= end[second]) & (start[second] <= end[first])
        return together & (self.cameras[first] == self.cameras[second])

    def take(self, chosen: np.ndarray) -> Self:
        """Select tracks by a Boolean mask."""
        position, rows, frames = (
            chosen.cumsum() - 1,
            chosen[self.row_tracks],
            chosen[self.frame_tracks],
        )
        manifest = numbered(self.manifest.take(rows), position[self.row_tracks[rows]])
        frame_tracks = position[self.frame_tracks[frames]]
        return type(self)(
            manifest, self.camera_names, self.means[chosen], self.frames[frames], frame_tracks
        )

    def merged(self, labels: np.ndarray) -> Self:
        """Tracks with one label become one. Labels count from 0 without gaps."""
        sums = np.zeros((labels.max() + 1, self.means.shape[1]), np.float32)
        np.add.at(sums, labels, self.means * self.sizes[:, None].astype(np.float32))
        means = sums / np.bincount(labels, self.sizes)[:, None].astype(np.float32)
        manifest = numbered(self.manifest, labels[self.row_tracks])
        return type(self)(
            manifest, self.camera_names, means, self.frames, labels[self.frame_tracks]
        )


def numbered(manifest: Manifest, tracks: np.ndarray) -> Manifest:
    return manifest.with_text("track", tracks.astype(str).tolist())


def without_labels(manifest: Manifest) -> Manifest:
    """Number the tracks, and forget every identity.

    Where a row has no track, its identity stands in for one within its own camera, which is all
    that a tracker could know.
    """
    names, identities = manifest.text("track"), manifest.text("identity")
    stand_ins = np.where(identities == "", "", "identity " + identities)
    tracks = manifest.with_text(
        "track", np.where(names == "", stand_ins, "track " + names)
    ).track_codes()
    blank = [None] * len(manifest)
    bare = numbered(manifest, tracks).with_text("identity", blank).with_text("split", blank)
    return replace(bare, seeded_split=False)


def thinned(manifest: Manifest, frames: int) -> Manifest:
    """Keep at most this many frames of each track, spread from its first to its last."""
    kept = [
        rows[np.linspace(0, len(rows) - 1, frames).round().astype(int)]
        if len(rows) > frames
        else rows
        for rows in manifest.tracks()
    ]
    return manifest.take(np.sort(np.concatenate(kept)))


def embed_tracks(encoder: Encoder, manifest: Manifest, on_progress: OnProgress = silent) -> Tracks:
    """Embed a numbered manifest in one pass. Unreadable rows join its `skipped`."""
    owners = manifest.text("track").astype(np.int64)
    sums = np.zeros((owners.max() + 1, encoder.network.dim), np.float32)
    sampled = np.random.default_rng(0).permutation(len(manifest)) < MAX_KEPT_FRAMES
    frames, frame_rows, done = [], [], 0
    failures: dict[int, str] = {}
    for rows, features in _unit_features(encoder, manifest, failures):
        np.add.at(sums, owners[rows], features)
        frames.append(features[sampled[rows]])
        frame_rows.append(rows[sampled[rows]])
        done += len(rows)
        on_progress(Progress("Embedding", done + len(failures), len(manifest)))
    readable = without_failures(manifest, failures)
    readable = readable.plain() if isinstance(readable, EmbeddedManifest) else readable
    present, positions, sizes = np.unique(
        readable.text("track").astype(np.int64), return_inverse=True, return_counts=True
    )
    means = sums[present]
    means /= sizes[:, None]
    frame_tracks = np.searchsorted(present, owners[np.concatenate(frame_rows)])
    names = tuple(readable.distinct("camera")) or ("",)
    return Tracks(numbered(readable, positions), names, means, np.concatenate(frames), frame_tracks)


def _unit_features(
    encoder: Encoder, manifest: Manifest, failures: dict[int, str]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows with their features, which are the tracker's if it had the same model."""
    own, every = encoder.model.fingerprint, np.arange(len(manifest))
    if isinstance(manifest, EmbeddedManifest) and own and manifest.fingerprint == own:
        crops = [crop_of(manifest, row) for row in range(len(manifest))]
        if all(crop in manifest.features for crop in crops):
            yield every, np.stack([manifest.features[crop] for crop in crops])
            return
    cameras = manifest.text("camera")
    for rows, pixels in decode_batches(manifest, encoder.size, failures):
        yield rows, unit(encoder.features(pixels, cameras[rows].tolist(), manifest.camera_map))
