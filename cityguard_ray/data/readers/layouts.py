"""Read the general layouts: Market-1501's, folders that name labels, and plain folders."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cityguard_ray.data.manifest import JUNK, SPLITS, Manifest, Record, Skipped
from cityguard_ray.data.parsing.box_columns import PERSON_NAMES
from cityguard_ray.data.readers.folders import image_paths, subfolders
from cityguard_ray.data.readers.levels import depth_of, folder_name, guess_levels
from cityguard_ray.data.readers.reading import Reading
from cityguard_ray.data.splits import with_queries
from cityguard_ray.errors import InputError, some_of

_MARKET_FOLDERS = {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"}
_SPLIT_NAME = re.compile(
    r"(?:bounding_box_|bbox_|images?_)?(train|val|test|query|gallery)(?:ing|id|idation)?"
)
_MARKET_NAME = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)
_PERSON_IN_NAME = re.compile(r"(-?\d+)_")
_CAMERA_IN_NAME = re.compile(r"(?:^|_)c(?:am)?(\d+)(?:s\d+)?(?:_|$)", re.IGNORECASE)
_SAME_NAMES = (
    "Folders of one name under different cameras were taken for one person. If each camera "
    "numbered its own, they are tracks: say so with `levels=...`."
)


def read_market(root: Path) -> Reading | None:
    if not any((root / name).is_dir() for name in ("bounding_box_train", "bounding_box_test")):
        return None
    paths = [path for folder in _MARKET_FOLDERS for path in image_paths(root, folder)]
    has_cameras = any(map(_market_record, paths))
    if not has_cameras and depth_of(paths) > 1:
        return None  # Its splits hold folders, which tell the labels.
    records, skipped = [], []
    for path in paths:
        if (record := (_market_record if has_cameras else _numbered_record)(path)) is None:
            skipped.append(Skipped(path, "its name does not start with <person>_c<camera>"))
        elif record["identity"] != JUNK:
            records.append(record | {"split": _MARKET_FOLDERS[path.partition("/")[0]]})
    layout = "market1501" if has_cameras else "split-folders"
    manifest = Manifest.from_records(records, root, layout, skipped=tuple(skipped))
    return Reading(manifest if has_cameras else with_queries(manifest), ("split",))


def read_split_folders(root: Path) -> Reading | None:
    """Read `train/`, `query/` and `gallery/`, which would otherwise pass for three people."""
    splits = _splits(folders := [folder.name for folder in subfolders(root)])
    kinds = set(splits.values())
    if not {"query", "gallery"} <= kinds and (len(kinds) < 2 or 2 * len(splits) < len(folders)):
        return None
    parts = {name: image_paths(root / name) for name in splits}
    nested = [path for paths in parts.values() if depth_of(paths) for path in paths]
    levels = _guessed(root, nested, "split/")
    records, skipped = [], []
    for name, paths in parts.items():
        inner, left_out = _by_levels(paths, levels) if depth_of(paths) else (_loose(paths), [])
        for record in inner:
            if record.get("identity") != JUNK:
                within = {key: f"{name}/{record[key]}" for key in {"path", "track"} & set(record)}
                records.append(record | within | {"split": splits[name]})
        skipped += [Skipped(f"{name}/{entry.path}", entry.reason) for entry in left_out]
    manifest = Manifest.from_records(records, root, "split-folders", skipped=tuple(skipped))
    return Reading(with_queries(manifest), ("split", *levels), _notes(levels))


def read_folders(root: Path) -> Reading:
    """Loose crops are unlabelled, unless all have Market-1501's names."""
    if not depth_of(paths := image_paths(root)):
        return Reading(Manifest.from_records(_loose(paths), root, "plain"))
    levels = _guessed(root, paths)
    return replace(read_levels(root, paths, levels), notes=_notes(levels))


def read_levels(root: Path, paths: list[str], levels: tuple[str, ...]) -> Reading:
    records, skipped = _by_levels(paths, levels)
    layout = "person-folders" if "identity" in levels else "plain"
    layout = "split-folders" if "split" in levels else layout
    manifest = Manifest.from_records(records, root, layout, skipped=tuple(skipped))
    return Reading(with_queries(manifest), levels)


def _guessed(root: Path, paths: list[str], above: str = "") -> tuple[str, ...]:
    """Where every file's name tells its camera, a folder inside the person's adds nothing."""
    levels = guess_levels(root, paths, above)
    if levels[:1] == ("identity",) and all(map(_camera_in_name, paths)):
        return tuple("ignore" if word == "camera" else word for word in levels)
    return levels


def _notes(levels: tuple[str, ...]) -> tuple[str, ...]:
    shared = "identity" in levels and "camera" in levels[: levels.index("identity")]
    return (_SAME_NAMES,) if shared else ()


def _splits(folders: Sequence[str]) -> dict[str, str]:
    """Return the split of each folder that names one.

    `val` is the test set only if there is no other.
    """
    found = {name: _SPLIT_NAME.fullmatch(folder_name(name).lower()) for name in folders}
    kinds = {name: match[1] for name, match in found.items() if match}
    exact = {name: kind for name, kind in kinds.items() if folder_name(name).lower() in SPLITS}
    if {"query", "gallery"} <= set(exact.values()):
        return exact
    tested = {"test", "gallery"} & set(kinds.values())
    meanings = {"test": "gallery", "val": "train" if tested else "gallery"}
    return {name: meanings.get(kind, kind) for name, kind in kinds.items()}


def _by_levels(paths: list[str], levels: tuple[str, ...]) -> tuple[list[Record], list[Skipped]]:
    def names_at(word: str) -> set[str]:
        level = levels.index(word)
        return {parts[level] for path in paths if len(parts := path.split("/")) > level + 1}

    splits = _splits(sorted(names_at("split"))) if "split" in levels else {}
    if "split" in levels and not splits:
        raise InputError(
            f"None of {some_of(sorted(names_at('split')))} is a split: train, val, test, query or "
            "gallery. Check `levels=...`."
        )
    # Without a level of people, the files' names may still tell them.
    in_names = "identity" not in levels and all(map(_market_record, paths))
    records, skipped = [], []
    for path in paths:
        folders = path.split("/")[:-1]
        labels = _labels(folders, levels)
        if "identity" in levels and "identity" not in labels:
            skipped.append(Skipped(path, "it is in no person's folder"))
        elif (kind := labels.pop("class", "0")).lower() not in ("0", *PERSON_NAMES):
            skipped.append(Skipped(path, f"its class is {kind}, and people are 0 or person"))
        elif splits and (folder := "".join(folders[levels.index("split") :][:1])) not in splits:
            skipped.append(Skipped(path, "it is in no split's folder"))
        else:
            from_name = (in_names and _market_record(path)) or {"camera": _camera_in_name(path)}
            split = {"split": splits[folder]} if splits else {}
            records.append(from_name | labels | split | {"path": path})
    return records, skipped


def _labels(folders: list[str], levels: tuple[str, ...]) -> Record:
    """Levels with one word are joined. A track is named by its whole path, since numbers repeat."""
    names, labels = [folder_name(folder) for folder in folders], {}
    for level, (word, name) in enumerate(zip(levels, names, strict=False)):
        if word == "track":
            labels[word] = "/".join(names[: level + 1])
        elif word != "ignore":
            labels[word] = f"{labels[word]}/{name}" if word in labels else name
    return labels


def _loose(paths: list[str]) -> list[Record]:
    named = [record for path in paths if (record := _market_record(path))]
    if len(named) < len(paths):
        return [{"path": path} for path in paths]
    return [record for record in named if record["identity"] != JUNK]


def _market_record(path: str) -> Record | None:
    if found := _MARKET_NAME.match(PurePosixPath(path).name):
        return {"path": path, "identity": found[1], "camera": str(int(found[2]))}
    return None


def _numbered_record(path: str) -> Record | None:
    """Crops that were cut from MOTChallenge's sequences start with the person, and no camera."""
    found = _PERSON_IN_NAME.match(PurePosixPath(path).name)
    return {"path": path, "identity": found[1]} if found else None


def _camera_in_name(path: str) -> str | None:
    found = _CAMERA_IN_NAME.search(PurePosixPath(path).stem)
    return str(int(found[1])) if found else None
