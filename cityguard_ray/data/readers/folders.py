"""Find images in folders as they come off other people's machines."""

import os
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image

from cityguard_ray.data.imaging.images import FORMATS, SUFFIXES
from cityguard_ray.data.video.frames import is_video_file


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def videos_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if is_video_file(p) and not is_clutter(p.name))


def upright_size(path: Path) -> tuple[int, int] | None:
    """Return an image's width and height, from its header.

    The decoder reports what cannot be read.
    """
    try:
        with Image.open(path, formats=FORMATS) as image:
            turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            return (image.height, image.width) if turned else image.size
    except Exception:  # Pillow raises many unrelated types on damaged files.
        return None


def file_named(folder: Path, *names: str) -> Path | None:
    """Return the first of these files, in whatever case Windows or macOS let it be saved."""
    present = {name.lower(): name for name in sorted(os.listdir(folder))}
    found = (folder / present[name] for name in names if name in present)
    return next(filter(Path.is_file, found), None)


def image_paths(root: Path, below: str = "") -> list[str]:
    """Return images at any depth under `root/below`, relative to `root`."""
    return sorted(walk_images(root, below))


def walk_images(root: Path, below: str = "") -> Iterator[str]:
    """A folder is read once, however many links lead to it, and under its own name if it can be."""
    visited = set()
    for folder, children, names in os.walk(root / below, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(
            (child for child in children if not is_clutter(child)),
            key=lambda child: (os.path.islink(os.path.join(folder, child)), child),
        )
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        for name in names:
            if not is_clutter(name) and os.path.splitext(name)[1].lower() in SUFFIXES:
                yield prefix + name
