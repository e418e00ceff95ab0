"""A fixed subset of each data set, small enough for a CPU, as a manifest."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from cityguard_ray.adaptation.tracks import without_labels
from cityguard_ray.data.load import load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.writing import write_manifest
from cityguard_ray.federated.site import CapConfig, capped

_PEOPLE = 320
_IMAGES = {"train": 1280, "query": 200, "gallery": 600}  # Unless that is under two of each person.
_MOST_OF_EACH = 12


def derived(data: Path, out: Path, change: Callable[[Manifest], Manifest]) -> Path:
    """Writes `out/NAME/manifest.csv`, once, and returns its folder."""
    if not (file := out / data.name / "manifest.csv").is_file():
        write_manifest(change(load_data(data)), file)
    return file.parent


def thinned(whole: Manifest) -> Manifest:
    """People are chosen by a hash of their names."""
    kept: set[str] = set()
    for split, budget in _IMAGES.items():
        rows = whole.split(split)
        people = min(_PEOPLE, len(rows.distinct("identity")))
        images = min(max(2, budget // people), _MOST_OF_EACH)
        kept.update(capped(rows, CapConfig(people=people, images=images)).text("path"))
    return whole.take([path in kept for path in whole.text("path")])


def few_people(whole: Manifest) -> Manifest:
    return capped(whole.split("train"), CapConfig(people=50))


def unlabelled(whole: Manifest) -> Manifest:
    """A person's images in one camera are a track."""
    return without_labels(whole.split("train"))


def with_shuffled_labels(whole: Manifest) -> Manifest:
    rows = whole.split("train")
    identities = np.random.default_rng(0).permutation(rows.text("identity"))
    return rows.with_text("identity", identities).with_text("track", [None] * len(rows))
