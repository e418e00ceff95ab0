"""The data sets that match infrared images with visible ones."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.protocol import Protocol, Trial
from cityguard_ray.data.readers.folders import image_paths
from cityguard_ray.data.readers.published.records import (
    folder_of,
    labelled,
    paths_with,
    read_listing,
)
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text

FOLDS = 10


def read_sysu(root: Path, fold: int) -> Manifest | None:
    if not (root / "exp" / "test_id.txt").is_file():
        return None
    records = []
    shots: dict[tuple[int, str], list[str]] = defaultdict(list)
    for listing in ("train", "val", "test"):
        for person in re.findall(r"\d{1,20}", read_text(root / "exp" / f"{listing}_id.txt")):
            for camera in range(1, 7):
                infrared = camera in (3, 6)
                split = "train" if listing != "test" else "query" if infrared else "gallery"
                for path in image_paths(root, f"cam{camera}/{int(person):04d}"):
                    record = labelled(path, f"{int(person):04d}", str(camera), split)
                    records.append(record | {"modality": "infrared" if infrared else "visible"})
                    if split == "gallery":
                        shots[camera, person].append(path)
    query = paths_with(records, split="query")
    trials = []
    for name, cameras in (("all-search", (1, 2, 4, 5)), ("indoor-search", (1, 2))):
        for draw in range(FOLDS):
            rng = np.random.default_rng(draw)
            pools = [paths for (camera, _), paths in shots.items() if camera in cameras]
            trials.append(Trial(name, query, frozenset(str(rng.choice(pool)) for pool in pools)))
    protocol = Protocol(tuple(trials), ignored_cameras=(("3", "2"),), distinct_ranks=True)
    return Manifest.from_records(records, root, "sysu-mm01", protocol=protocol)


def read_regdb(root: Path, fold: int) -> Manifest | None:
    if not (root / "idx" / "train_visible_1.txt").is_file():
        return None

    def listed(half: str, modality: str, number: int) -> list[tuple[str, str]]:
        return read_listing(root / "idx" / f"{half}_{modality}_{number}.txt")

    # Every list counts its labels from 0, so only its folder says who a person is. The folds mix
    # the two halves, and so no tested person may share a name with a trained one.
    trained = {folder_of(path): label for path, label in listed("train", "visible", fold)}
    tested = {folder_of(path) for path, _ in listed("test", "visible", fold)}
    prefix = "test-" if tested & set(trained.values()) else ""
    records = [
        labelled(
            path,
            trained.get(folder_of(path), prefix + folder_of(path)),
            modality,
            "train" if half == "train" else split,
        )
        | {"modality": modality}
        for half in ("train", "test")
        for modality, split in (("visible", "query"), ("thermal", "gallery"))
        for path, _ in listed(half, modality, fold)
    ]
    if tested & set(trained):
        raise InputError(
            f"The lists in {root / 'idx'} train and test on one folder. Restore RegDB's lists, "
            "and its folder for each person."
        )
    trials = []
    for number in range(1, FOLDS + 1):
        visible, thermal = (
            frozenset(path for path, _ in listed("test", modality, number))
            for modality in ("visible", "thermal")
        )
        trials.append(Trial("visible-to-thermal", visible, thermal, number))
        trials.append(Trial("thermal-to-visible", thermal, visible, number))
    return Manifest.from_records(records, root, "regdb", protocol=Protocol(tuple(trials)))
