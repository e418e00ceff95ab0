"""From what a user passes as DATA to a manifest."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from cityguard_ray.data.cameras import read_camera_map
from cityguard_ray.data.images import SUFFIXES
from cityguard_ray.data.manifest import Manifest, Skipped, parse_record
from cityguard_ray.data.parsing.tables import Row, read_rows
from cityguard_ray.data.readers import published
from cityguard_ray.data.readers.folders import file_named, subfolders, walk_images
from cityguard_ray.data.readers.layouts import read_folders, read_market, read_split_folders
from cityguard_ray.data.splits import with_seeded_split
from cityguard_ray.errors import InputError, some_of

_MANIFEST_NAMES = ("manifest.csv", "manifest.parquet")


def load_data(data: Path | str, cameras: Path | None = None, fold: int = 1) -> Manifest:
    """Read a folder or a manifest, and the camera map. No image is opened.

    `fold` picks the train/test split of a data set that publishes ten of them.
    """
    path = Path(data).expanduser()
    # A file may be a link into a cache, as DVC and git-annex make them, so it keeps its name.
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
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
    beside = (file_named(f, "cameras.csv") for f in (manifest.root, path) if f.is_dir())
    if map_path := cameras or next(filter(None, beside), None):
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
        if listing := file_named(root, *_MANIFEST_NAMES):
            return _read_file(listing)
        for reader in (read_market, *published.READERS, read_split_folders):
            if (manifest := reader(root, fold)) is not None:
                return manifest
        filled = (child for child in subfolders(root) if any(walk_images(child)))
        children = list(islice(filled, 2))
        if len(children) != 1 or "/" not in next(walk_images(root)):
            return read_folders(root)
        root = children[0]


def _read_file(path: Path) -> Manifest:
    if path.suffix.lower() in SUFFIXES:
        return Manifest.from_records([{"path": path.name}], path.parent, "plain")
    records, skipped, seen = [], [], set()
    rows = read_rows(path, "path")
    if not rows:
        raise InputError(f"{path} has a header and no rows. List the images below it.")
    root = _root_of(path, rows)
    for row in rows:
        record = parse_record(row)
        if not record["path"]:
            row.fail("path", "it is empty. Name the image, or delete the row.")
        record["path"] = _as_on_disk(root, record["path"])
        if (cells := tuple(record.values())) in seen:
            skipped.append(Skipped(record["path"], f"row {row.number} repeats an earlier row"))
        else:
            seen.add(cells)
            records.append(record)
    return Manifest.from_records(records, root, "manifest", skipped=tuple(skipped))


def _root_of(manifest: Path, rows: list[Row]) -> Path:
    """A linked manifest's images lie beside its target, or else beside the link."""
    target = manifest.resolve().parent
    names = ((row.text("path") or "").replace("\\", "/") for row in rows[:100])
    return target if any(name and (target / name).exists() for name in names) else manifest.parent


def _as_on_disk(root: Path, name: str) -> str:
    """macOS and Windows spell one accented name with different code points."""
    if name.isascii():
        return name
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((spelling for spelling in spellings if (root / spelling).exists()), name)
