"""A manifest can come with its crops' features, so that nobody decodes them again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from cityguard_ray.data.imaging.images import Box
from cityguard_ray.data.manifest import Manifest

Crop = tuple[Path, Box | None, int]  # A recording, a box and a frame.


def crop_of(manifest: Manifest, row: int) -> Crop:
    """Name a row's crop in a way that survives any selection or renumbering of the rows."""
    return *manifest.source(row), int(manifest.frames[row])


@dataclass(frozen=True)
class EmbeddedManifest(Manifest):
    """This manifest has the raw unit features that the tracker's model gave its tracks."""

    fingerprint: str | None = None
    features: Mapping[Crop, np.ndarray] = field(default_factory=dict, repr=False)

    def plain(self) -> Manifest:
        """Return the same rows without the features."""
        return Manifest(**{each.name: getattr(self, each.name) for each in fields(Manifest)})
