"""The general folder layouts: Market-1501's, one folder per person, and plain folders."""

import re
import unicodedata
from pathlib import Path, PurePosixPath

from cityguard_ray.data.manifest import SPLITS, Manifest, Record, Skipped
from cityguard_ray.data.readers.folders import image_paths, subfolders

_MARKET_FOLDERS = {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"}
_MARKET_NAME = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)
_CAMERA_IN_NAME = re.compile(r"(?:^|_)c(?:am)?(\d+)(?:s\d+)?(?:_|$)", re.IGNORECASE)
_JUNK = "-1"


def read_market(root: Path, fold: int) -> Manifest | None:
    if not any((root / name).is_dir() for name in ("bounding_box_train", "bounding_box_test")):
        return None
    records, skipped = [], []
    for folder, split in _MARKET_FOLDERS.items():
        for path in image_paths(root, folder):
            if (record := _market_record(path)) is None:
                skipped.append(Skipped(path, "its name does not start with <person>_c<camera>"))
            elif record["identity"] != _JUNK:
                records.append(record | {"split": split})
    return Manifest.from_records(records, root, "market1501", skipped=tuple(skipped))


def read_split_folders(root: Path, fold: int) -> Manifest | None:
    """`train/`, `query/` and `gallery/`, which would otherwise pass for three people."""
    splits = {f.name: f.name.lower() for f in subfolders(root) if f.name.lower() in SPLITS}
    if not {"query", "gallery"} <= set(splits.values()):
        return None
    parts = {name: read_folders(root / name) for name in splits}
    records = [
        record | {"path": f"{name}/{record['path']}", "split": splits[name]}
        for name, part in parts.items()
        for record in part.table.to_pylist()
        if record["identity"] != _JUNK
    ]
    skipped = tuple(
        Skipped(f"{name}/{entry.path}", entry.reason)
        for name, part in parts.items()
        for entry in part.skipped
    )
    return Manifest.from_records(records, root, "split-folders", skipped=skipped)


def read_folders(root: Path) -> Manifest:
    """Subfolders are people. Loose crops are unlabelled, unless all have Market-1501's names."""
    paths = image_paths(root)
    loose = [path for path in paths if "/" not in path]
    if len(loose) * 2 < len(paths):
        skipped = tuple(Skipped(path, "it is in no person's folder") for path in loose)
        people = [_person_record(path) for path in paths if "/" in path]
        return Manifest.from_records(people, root, "person-folders", skipped=skipped)
    named = [record for path in paths if (record := _market_record(path))]
    if len(named) < len(paths):
        named = [{"path": path} for path in paths]
    return Manifest.from_records([r for r in named if r.get("identity") != _JUNK], root, "plain")


def _market_record(path: str) -> Record | None:
    if found := _MARKET_NAME.match(PurePosixPath(path).name):
        return {"path": path, "identity": found[1], "camera": str(int(found[2]))}
    return None


def _person_record(path: str) -> Record:
    camera = _CAMERA_IN_NAME.search(PurePosixPath(path).stem)
    identity = unicodedata.normalize("NFC", path.partition("/")[0])  # macOS decomposes accents.
    return {"path": path, "identity": identity, "camera": str(int(camera[1])) if camera else None}
