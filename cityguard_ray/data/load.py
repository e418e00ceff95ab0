"""From what a user passes as DATA to a manifest."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cityguard_ray.data import published
from cityguard_ray.data.cameras import read_camera_map
from cityguard_ray.data.folders import image_paths, subfolders
from cityguard_ray.data.images import SUFFIXES
from cityguard_ray.data.layouts import read_folders, read_market
from cityguard_ray.data.manifest import Manifest, Skipped, parse_record
from cityguard_ray.data.splits import with_seeded_split
from cityguard_ray.data.tables import read_rows
from cityguard_ray.errors import InputError, some_of

_MANIFEST_NAMES = ("manifest.csv", "manifest.parquet")


def load_data(data: Path | str, cameras: Path | None = None, fold: int = 1) -> Manifest:
    """Read a folder or a manifest, and the camera map. No image is opened.

    `fold` picks the train/test split of a data set that publishes ten of them.
    """
    path = Path(data).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{data} does not exist. Give a folder of crops or a manifest.")
    try:
        manifest = _read_folder(path, fold) if path.is_dir() else _read_file(path)
    except UnicodeEncodeError as error:
        raise InputError(
            f"The name {error.object!r} is not valid UTF-8. Rename the file."
        ) from None
    if not len(manifest):
        first = manifest.skipped[0] if manifest.skipped else None
        hint = f"{first.path} was skipped because {first.reason}." if first else ""
        hint = hint or f"Crops must end in {', '.join(sorted(SUFFIXES))}."
        raise InputError(f"{data} holds no images. {hint}")
    if manifest.distinct("identity") and not manifest.distinct("split"):
        manifest = with_seeded_split(manifest)
    beside = [folder / "cameras.csv" for folder in (manifest.root, path)]
    if map_path := cameras or next(filter(Path.is_file, beside), None):
        camera_map = read_camera_map(map_path)
        camera_map.require(manifest.distinct("camera"), map_path)
        manifest = replace(manifest, camera_map=camera_map)
    return manifest


def combine(manifests: Sequence[Manifest]) -> Manifest:
    """Join data sets. People, cameras and tracks get their set's folder name as a prefix."""
    if len(manifests) == 1:
        return manifests[0]
    names = [manifest.root.name for manifest in manifests]
    if len(set(names)) < len(names):
        raise InputError(f"Two data sets share a folder name: {some_of(names)}. Rename one.")
    records = []
    for name, manifest in zip(names, manifests, strict=True):
        for record in manifest.table.to_pylist():
            for column in ("identity", "camera", "track"):
                record[column] = record[column] and f"{name}/{record[column]}"
            records.append(record | {"path": str(manifest.root / record["path"]), "source": name})
    skipped = tuple(entry for manifest in manifests for entry in manifest.skipped)
    return Manifest.from_records(records, Path("/"), "combined", skipped=skipped)


def _read_folder(folder: Path, fold: int) -> Manifest:
    """A data set is often unpacked a folder or two down, so look there before guessing."""
    root = folder
    while True:
        for name in _MANIFEST_NAMES:
            if (root / name).is_file():
                return _read_file(root / name)
        for reader in (read_market, *published.READERS):
            if (manifest := reader(root, fold)) is not None:
                return manifest
        children = subfolders(root)
        paths = image_paths(root) if len(children) == 1 else []
        if not paths or not all("/" in path for path in paths):
            return read_folders(root)
        root = children[0]


def _read_file(path: Path) -> Manifest:
    if path.suffix.lower() in SUFFIXES:
        return Manifest.from_records([{"path": path.name}], path.parent, "plain")
    records, skipped, seen = [], [], set()
    for row in read_rows(path, "path"):
        record = parse_record(row)
        if not record["path"]:
            row.fail("path", "it is empty. Name the image, or delete the row.")
        record["path"] = _as_on_disk(path.parent, record["path"])
        if (cells := tuple(record.values())) in seen:
            skipped.append(Skipped(record["path"], f"row {row.number} repeats an earlier row"))
        else:
            seen.add(cells)
            records.append(record)
    return Manifest.from_records(records, path.parent, "manifest", skipped=tuple(skipped))


def _as_on_disk(root: Path, name: str) -> str:
    """macOS and Windows spell one accented name with different code points."""
    if name.isascii():
        return name
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((spelling for spelling in spellings if (root / spelling).exists()), name)
