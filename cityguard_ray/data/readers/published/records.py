"""The readers of public data sets share these functions."""

from pathlib import Path, PurePosixPath

from cityguard_ray.data.manifest import Record
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text


def labelled(path: str, identity: str, camera: str, split: str | None) -> Record:
    return {"path": path, "identity": identity, "camera": camera, "split": split}


def folder_of(path: str) -> str:
    return PurePosixPath(path).parent.name


def paths_with(records: list[Record], **wanted: str) -> frozenset[str]:
    return frozenset(record["path"] for record in records if wanted.items() <= record.items())


def read_listing(listing: Path) -> list[tuple[str, str]]:
    entries = []
    for number, line in enumerate(read_text(listing).splitlines(), start=1):
        if len(parts := line.rsplit(maxsplit=1)) == 2:
            entries.append((parts[0].strip().replace("\\", "/"), parts[1]))
        elif parts:
            raise InputError(f"{listing}, line {number} must hold a path and a label.")
    return entries
