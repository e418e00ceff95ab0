"""Go from what a user passes as DATA to a manifest."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from cityguard_ray.data.cameras import read_camera_map
from cityguard_ray.data.imaging.images import SUFFIXES
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.readers import layouts, published
from cityguard_ray.data.readers.folders import (
    file_named,
    image_paths,
    subfolders,
    videos_in,
    walk_images,
)
from cityguard_ray.data.readers.levels import depth_of, parse_levels
from cityguard_ray.data.readers.manifests import Rows, manifest_in_memory, read_manifest
from cityguard_ray.data.readers.reading import Reading
from cityguard_ray.data.readers.sequences import read_sequences
from cityguard_ray.data.splits import with_seeded_split
from cityguard_ray.data.video.frames import is_video_file
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.runtime.storage import Location, Place, fetch, locate

Data: TypeAlias = Place | Manifest | Rows
_MANIFEST_NAMES = ("manifest.csv", "manifest.parquet")
_USE_TRACK = "Find its people with `cityguard track`, which writes a manifest to use as DATA."


def load_data(
    data: Data,
    cameras: Place | None = None,
    fold: int = 1,
    *,
    levels: str | Sequence[str] | None = None,
    root: Path | str = ".",
) -> Manifest:
    """Read a data set and its camera map, without decoding any image.

    Args:
        data: A folder, a manifest's file or a `Manifest`. It may also be a list of dicts, a dict
            of lists, an Arrow table or a data frame, which gets a file's checks and seeded split.
        cameras: A camera map, if it is not beside the data.
        fold: Which split to take of a data set that publishes ten.
        levels: What each level of folders is, such as "camera/identity".
        root: The folder that the paths of a table in memory are relative to.

    Returns:
        A manifest with a row for each image or box.

    Raises:
        InputError: The layout is in doubt, or a row is invalid. The message names it.
    """
    return read_data(data, cameras, fold, levels=levels, root=root).manifest


def read_data(
    data: Data,
    cameras: Place | None = None,
    fold: int = 1,
    *,
    levels: str | Sequence[str] | None = None,
    root: Path | str = ".",
) -> Reading:
    """Load data as `load_data` does, and say how it was understood."""
    if isinstance(data, Place):
        (data := locate(data, data=True)).fetch()
    if levels and not (isinstance(data, Location) and data.path.is_dir()):
        name = data if isinstance(data, Location) else "The data"
        raise InputError(f"{name} is not a folder. Leave out `levels=...`, or check the path.")
    if isinstance(data, Manifest):
        return Reading(_with_map(data, cameras))
    if isinstance(data, Location):
        reading = _read_path(data, fold, parse_levels(levels) if levels else ())
        reading = replace(reading, manifest=replace(reading.manifest, location=data.absolute()))
        folders = (f for f in (reading.manifest.root, data.path) if f.is_dir())
        cameras = cameras or next(
            filter(None, (file_named(f, "cameras.csv") for f in folders)), None
        )
    else:
        reading = manifest_in_memory(data, Path(root).expanduser().resolve())
    manifest = reading.manifest
    if manifest.distinct("identity") and not manifest.distinct("split"):
        manifest = with_seeded_split(manifest)
    return replace(reading, manifest=_with_map(manifest, cameras))


def has_manifest(folder: Path) -> bool:
    return file_named(folder, *_MANIFEST_NAMES) is not None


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


def _with_map(manifest: Manifest, cameras: Place | None) -> Manifest:
    if not cameras:
        return manifest
    camera_map = read_camera_map(fetch(cameras))
    camera_map.require(manifest.distinct("camera"), str(cameras))
    return replace(manifest, camera_map=camera_map)


def _read_path(data: Location, fold: int, levels: tuple[str, ...]) -> Reading:
    path = data.path
    # A file may be a link into a cache, as DVC and git-annex make them, so it keeps its name.
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    if not path.exists():
        raise InputError(f"{data} does not exist. Give a folder of crops or a manifest.")
    try:
        if path.is_dir():
            reading = _read_levels(path, levels) if levels else _read_folder(path, fold)
        elif is_video_file(path):
            raise InputError(f"{data} is a video. {_USE_TRACK}")
        elif path.suffix.lower() in SUFFIXES:
            reading = Reading(Manifest.from_records([{"path": path.name}], path.parent, "plain"))
        else:
            reading = read_manifest(path)
    except UnicodeEncodeError as error:
        raise InputError(
            f"The name {error.object!r} is not valid UTF-8. Rename the file."
        ) from None
    if len(reading.manifest):
        return reading
    if skipped := reading.manifest.skipped:
        hint = f"{skipped[0].path} was skipped because {skipped[0].reason}."
    elif videos := videos_in(path):
        hint = f"{videos[0].name} is a video. {_USE_TRACK}"
    else:
        hint = f"Crops must end in {', '.join(sorted(SUFFIXES))}."
    raise InputError(f"{data} holds no images. {hint}")


def _read_folder(root: Path, fold: int) -> Reading:
    if listing := file_named(root, *_MANIFEST_NAMES):
        return read_manifest(listing)
    if reading := layouts.read_market(root):
        return reading
    for reader, levels in published.READERS.items():
        if (manifest := reader(root, fold)) is not None:
            return Reading(manifest, levels)
    if reading := read_sequences(root) or layouts.read_split_folders(root):
        return reading
    inner = _only_folder(root)
    return _read_folder(inner, fold) if inner else layouts.read_folders(root)


def _read_levels(root: Path, levels: tuple[str, ...]) -> Reading:
    paths = image_paths(root)
    if not paths or (depth := depth_of(paths)) == len(levels):
        return layouts.read_levels(root, paths, levels)
    if depth > len(levels) and (inner := _only_folder(root)):
        return _read_levels(inner, levels)
    example = next(path for path in paths if path.count("/") == depth)
    raise InputError(
        f"`levels=...` names {len(levels)} level(s), and the images of {root} lie under {depth}, "
        f"as {example} does. Give one word for each level, and ignore for one that means nothing."
    )


def _only_folder(root: Path) -> Path | None:
    """A data set is often unpacked a folder or two down."""
    filled = (child for child in subfolders(root) if any(walk_images(child)))
    children = list(islice(filled, 2))
    return children[0] if len(children) == 1 and "/" in next(walk_images(root)) else None
