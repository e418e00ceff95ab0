"""Implement `link`: one number for each person in a manifest, across its cameras."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cityguard_ray.adaptation.pairs.matching import match_vectors
from cityguard_ray.adaptation.reading import own_transform, site_tracks
from cityguard_ray.adaptation.steps.linear import fit_centres
from cityguard_ray.adaptation.tracks import without_labels
from cityguard_ray.data.load import Data, load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.model.importing.sources import open_model
from cityguard_ray.progress import OnProgress, silent

_FRAMES = 16
_ORIGIN = "Origin"  # A file's columns are read in lower case, so none has this name.


@dataclass(frozen=True)
class Linked:
    """The manifest has every row again, with a `person` from 1 for each readable track."""

    manifest: Manifest
    tracks: int
    people: int


def link(data: Data, model: Model | Path | str, *, on_progress: OnProgress = silent) -> Linked:
    """Give each person one number across cameras. Nothing is noised, so no guarantee holds.

    Args:
        data: Tracks from two or more cameras, as `load_data` takes them.
        model: A model that was adapted to those cameras.
        on_progress: Is told how far the embedding has come.

    Returns:
        The manifest with a `person` column. A track that is in doubt stays alone.

    Raises:
        InputError: A row has no camera, or there is only one.
    """
    manifest = load_data(data)
    if len(manifest.distinct("camera")) < 2 or "" in manifest.text("camera"):
        raise InputError(
            "Linking joins tracks across cameras. Give every row a `camera`, of two or more."
        )
    loaded, origins = open_model(model), without_labels(manifest).text("track")
    tracks = site_tracks(
        Encoder(loaded), manifest.with_text(_ORIGIN, origins), _FRAMES, on_progress
    )
    own = own_transform(loaded, tracks)
    centres = fit_centres(tracks, np.ones(len(tracks), bool), own.centres)
    vectors = replace(own, centres=centres).of_tracks(tracks)
    matching = match_vectors(tracks, vectors, loaded.card.transit)
    if matching.prior and not loaded.card.transit:
        matching = match_vectors(tracks, vectors, matching.prior)
    numbers = (matching.people[tracks.row_tracks] + 1).astype(str).tolist()
    person = dict(zip(tracks.manifest.text(_ORIGIN), numbers, strict=True))
    linked = manifest.with_text("person", map(person.get, origins))
    return Linked(replace(linked, skipped=tracks.manifest.skipped), len(tracks), len(set(numbers)))
