"""Go from a site's manifest to its tracks, as a model sees them."""

import numpy as np

from cityguard_ray.adaptation.pairs.matching import group_crops
from cityguard_ray.adaptation.steps.linear import Transform, fit_centres
from cityguard_ray.adaptation.tracks import Tracks, embed_tracks, thinned, without_labels
from cityguard_ray.data.manifest import JUNK, SPLITS, Manifest
from cityguard_ray.data.readers.published import PUBLIC_LAYOUTS
from cityguard_ray.data.summary import whole_frame_warning
from cityguard_ray.errors import InputError, TooLargeError
from cityguard_ray.evaluation.assessment import is_foreign
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.progress import OnProgress, Progress, silent

MAX_TRACKS = 500_000


def site_rows(manifest: Manifest, split: str | None = None) -> Manifest:
    """Choose the rows to adapt on: by default those that are meant for training, or else all."""
    if split not in (None, *SPLITS, "all"):
        raise InputError(f"Unknown split {split!r}. Use train, query, gallery or all.")
    made_up = manifest.seeded_split and manifest.layout not in PUBLIC_LAYOUTS
    if split is None and not made_up and len(manifest.split("train")):
        manifest = manifest.split("train", "")
    elif split in SPLITS and not len(manifest := manifest.split(split)):
        raise InputError(f'The data has no {split} split. Give `split="all"`.')
    manifest = manifest.take(manifest.text("identity") != JUNK)
    nameless = np.flatnonzero(manifest.text("camera") == "") if manifest.distinct("camera") else ()
    return manifest.without(dict.fromkeys(nameless, "it has no camera"))


def site_tracks(
    encoder: Encoder, manifest: Manifest, frames: int, on_progress: OnProgress = silent
) -> Tracks:
    lone_crops = not (manifest.distinct("track") or manifest.distinct("identity"))
    rows = thinned(without_labels(manifest), frames)
    if (count := len(rows.distinct("track"))) > MAX_TRACKS:
        raise TooLargeError(
            f"The data has {count:,} tracks. Give at most {MAX_TRACKS:,}: a day or two is plenty."
        )
    if warning := whole_frame_warning(rows):
        on_progress(Progress(f"Warning: {warning}"))
    tracks = embed_tracks(encoder, rows, on_progress)
    if not lone_crops:
        return tracks
    centred = Transform(fit_centres(tracks, np.ones(len(tracks), bool)))
    return tracks.merged(group_crops(tracks, centred.of_tracks(tracks)))


def own_transform(model: Model, tracks: Tracks) -> Transform:
    """Return what the model already does in these cameras."""
    network = model.network
    known = () if is_foreign(tracks.manifest, model.card) else network.cameras
    rows = [known.index(name) if name in known else -1 for name in tracks.camera_names]
    whitening = None if network.whitening is None else network.whitening.cpu().numpy()
    return Transform(network.centres.cpu().numpy()[[*rows, -1]], whitening)
