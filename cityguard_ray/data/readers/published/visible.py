"""The data sets of ordinary cameras."""

import os
import re
from pathlib import Path, PurePosixPath

import numpy as np
from scipy.io import loadmat

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.protocol import Protocol, Trial
from cityguard_ray.data.readers.folders import image_paths
from cityguard_ray.data.readers.published.records import (
    folder_of,
    labelled,
    paths_with,
    read_listing,
)
from cityguard_ray.data.splits import with_seeded_split
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text


def read_msmt17(root: Path, fold: int) -> Manifest | None:
    if not (root / "list_train.txt").is_file():
        return None
    masked = (root / "mask_train_v2").is_dir()
    records = []
    for listing in ("train", "val", "query", "gallery"):
        half = "train" if listing in ("train", "val") else "test"
        folder = f"mask_{half}_v2" if masked else half
        for path, label in read_listing(root / f"list_{listing}.txt"):
            camera = _fields(path, r"\d+_\d+_0*(\d+)_.*", root)[0]
            split = "train" if half == "train" else listing
            records.append(labelled(f"{folder}/{path}", f"{half}-{label}", camera, split))
    return Manifest.from_records(records, root, "msmt17")


def read_mars(root: Path, fold: int) -> Manifest | None:
    info = root / "info"
    if not (info / "tracks_train_info.mat").is_file():
        return None
    queries = set(_matrix(info / "query_IDX.mat").ravel().tolist())
    records = []
    for half in ("train", "test"):
        names = read_text(info / f"{half}_name.txt").split()
        tracks = _matrix(info / f"tracks_{half}_info.mat").tolist()
        for number, (first, last, person, camera) in enumerate(tracks, start=1):
            if person == -1:
                continue
            split = half if half == "train" else "query" if number in queries else "gallery"
            records += [
                labelled(f"bbox_{half}/{name[:4]}/{name}", f"{person:04d}", str(camera), split)
                | {"track": f"{half}-{number}"}
                for name in names[first - 1 : last]
            ]
    protocol = Protocol(by_track=True, queries_in_gallery=True)
    return Manifest.from_records(records, root, "mars", protocol=protocol)


def read_occluded_or_partial(root: Path, fold: int) -> Manifest | None:
    for layout, query, gallery in (
        # Partial-REID also ships occluded images, so it is tried first.
        ("partial-reid", "partial_body_images", "whole_body_images"),
        ("occluded-reid", "occluded_body_images", "whole_body_images"),
        ("partial-ilids", "Probe", "Gallery"),
    ):
        if (root / query).is_dir() and (root / gallery).is_dir():
            records = [
                labelled(path, _person_number(path, root), split, split)
                for folder, split in ((query, "query"), (gallery, "gallery"))
                for path in image_paths(root, folder)
            ]
            return Manifest.from_records(records, root, layout)
    return None


def read_cuhk02(root: Path, fold: int) -> Manifest | None:
    if not all((root / pair / "cam1").is_dir() for pair in ("P1", "P5")):
        return None
    records = [
        labelled(
            path,
            f"{pair}-{_fields(path, '([0-9]+)_.*', root)[0]}",
            f"{pair}-{camera}",
            split if pair == "P5" else "train",
        )
        for pair in ("P1", "P2", "P3", "P4", "P5")
        for camera, split in (("cam1", "query"), ("cam2", "gallery"))
        for path in image_paths(root, f"{pair}/{camera}")
    ]
    return Manifest.from_records(records, root, "cuhk02")


def read_viper(root: Path, fold: int) -> Manifest | None:
    if not ((root / "cam_a").is_dir() and (root / "cam_b").is_dir()):
        return None
    listing = root / "VIPeR_sets.txt"
    if not listing.is_file() and not any(re.match(r"\d+_", n) for n in os.listdir(root / "cam_a")):
        return None  # Other sets name their cameras so too.
    records = [
        labelled(path, _fields(path, r"(\d+)_.*", root)[0], camera, None)
        for camera in ("a", "b")
        for path in image_paths(root, f"cam_{camera}")
    ]
    if not listing.is_file():
        return with_seeded_split(Manifest.from_records(records, root, "viper"), 0.5)
    trials = [
        Trial(
            "a-to-b",
            frozenset(re.findall(r"cam_a/\S+", text)),
            frozenset(re.findall(r"cam_b/\S+", text)),
            number,
        )
        for number, text in enumerate(read_text(listing).split("Experiment")[1:], start=1)
    ]
    if len(trials) < fold:
        raise InputError(f"{listing} lists no trial {fold}. Restore the file, or remove it.")
    chosen = trials[fold - 1]
    splits = dict.fromkeys(chosen.query, "query") | dict.fromkeys(chosen.gallery, "gallery")
    records = [record | {"split": splits.get(record["path"], "train")} for record in records]
    return Manifest.from_records(records, root, "viper", protocol=Protocol(tuple(trials)))


def read_ward(root: Path, fold: int) -> Manifest | None:
    names = _all_named(root, r"(\d{4})000(\d)0\d{3}\.\w+")
    records = [
        labelled(name[0], name[1], name[2], None) | {"track": f"{name[1]}-{name[2]}"}
        for name in names
    ]
    return with_seeded_split(Manifest.from_records(records, root, "ward"), 0.5) if names else None


def read_pku(root: Path, fold: int) -> Manifest | None:
    names = _all_named(root, r"(\d{3})[/_]0([12])_[1-8]\.png")
    records = [labelled(name[0], name[1], name[2], None) for name in names]
    if len(paths_with(records, camera="2")) == 0:
        return None
    return with_seeded_split(Manifest.from_records(records, root, "pku-reid"), 0.5)


def _person_number(path: str, root: Path) -> str:
    """Inside a person's folder, the files may be numbered from 1."""
    folder = folder_of(path)
    return str(int(folder if folder.isdecimal() else _fields(path, r"(\d+).*", root)[0]))


def _all_named(root: Path, pattern: str) -> list[re.Match[str]]:
    paths = image_paths(root)
    names = [found for path in paths if (found := re.fullmatch(pattern, path))]
    return names if len(names) == len(paths) else []


def _fields(path: str, pattern: str, root: Path) -> tuple[str, ...]:
    if found := re.fullmatch(pattern, PurePosixPath(path).name):
        return found.groups()
    raise InputError(f"{root / path} is not named as this data set's images are. Move it away.")


def _matrix(path: Path) -> np.ndarray:
    try:
        contents = loadmat(str(path))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Copy it from the data set.") from None
    return next(value for name, value in contents.items() if not name.startswith("__")).astype(int)
