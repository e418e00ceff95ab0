"""Finding images in folders as they come off other people's machines."""

import os
from pathlib import Path

from cityguard_ray.data.images import SUFFIXES


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def image_paths(root: Path, below: str = "") -> list[str]:
    """Images at any depth under `root/below`, relative to `root`. Links are followed once."""
    found, visited = [], set()
    for folder, children, names in os.walk(root / below, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(child for child in children if not is_clutter(child))
        relative = Path(folder).relative_to(root)
        found += [
            (relative / name).as_posix()
            for name in names
            if not is_clutter(name) and os.path.splitext(name)[1].lower() in SUFFIXES
        ]
    return sorted(found)
