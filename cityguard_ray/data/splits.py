"""Split data by a seed, keeping identities disjoint."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cityguard_ray.data.manifest import Manifest

TEST_SHARE = 0.3


def shuffled(names: Iterable[str], salt: str) -> list[str]:
    """Give an order that depends on the names alone, so every machine and release agrees on it."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{salt}/{name}".encode()).digest())


def with_seeded_split(manifest: Manifest, test_share: float = TEST_SHARE) -> Manifest:
    """Give a share of the people to `query` and `gallery`, and the others to `train`."""
    people = shuffled(manifest.distinct("identity"), "test")
    is_test = np.isin(manifest.text("identity"), people[: round(len(people) * test_share)])
    splits = np.where(manifest.text("identity") == "", "", "train").astype(object)
    splits[is_test] = as_test_set(manifest.take(is_test)).text("split")
    return replace(manifest.with_text("split", splits), seeded_split=True)


def as_test_set(manifest: Manifest) -> Manifest:
    """Query with each person's first track in each camera that has another; at least once."""
    identities, cameras = manifest.text("identity"), manifest.text("camera")
    seen: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for rows in manifest.tracks():
        seen[identities[rows[0]]][cameras[rows[0]]].append(rows)
    splits = np.full(len(manifest), "gallery", object)
    for by_camera in seen.values():
        queries = [tracks[0] for tracks in by_camera.values() if len(tracks) > 1]
        if not queries and len(by_camera) > 1:
            queries = [next(iter(by_camera.values()))[0]]
        for rows in queries:
            splits[rows] = "query"
    return manifest.with_text("split", splits)


def with_queries(manifest: Manifest) -> Manifest:
    """Choose the queries of data that has a test set, but has not parted it."""
    splits = manifest.text("split").copy()
    tested = (splits == "gallery") & (manifest.text("identity") != "")
    if "query" in splits or not tested.any():
        return manifest
    splits[tested] = as_test_set(manifest.take(tested)).text("split")
    return manifest.with_text("split", splits)


def validation_order(people: Iterable[str]) -> list[str]:
    """Order the people, with those who are held out first."""
    return shuffled(people, "validation")


def hold_out(manifest: Manifest, share: float, keep: int = 2) -> tuple[Manifest, Manifest]:
    """Part training data into people to fit and people to validate on.

    At least `keep` people stay. If that leaves fewer than two, nobody is held out.
    """
    people = validation_order(manifest.distinct("identity"))
    count = min(max(2, round(len(people) * share)), len(people) - keep) if share else 0
    held = np.isin(manifest.text("identity"), people[:count] if count >= 2 else [])
    return manifest.take(~held), manifest.take(held)
