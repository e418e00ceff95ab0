"""A location is a local path, or a URI with the temporary copy that stands in for it.

A job fetches its locations when it starts, works on local files, and uploads what it has finished.
A copy has the same path on every node, so a manifest that names its files can travel. Copies end
with the process, or with the next command if it is killed.
"""

import atexit
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeAlias
from urllib.parse import unquote

from cityguard_ray.errors import InputError
from cityguard_ray.runtime import leftovers
from cityguard_ray.runtime.objects import Listed, Objects, in_parallel, is_uri

CHECKPOINTS = "checkpoints"  # Large and seldom needed, so not fetched with the folder above.
COPIES = Path(tempfile.gettempdir(), f"cityguard-copies-{secrets.token_hex(8)}")


@dataclass(frozen=True)
class Location:
    """A location opens as its local `path`, and prints as the path or URI that it is."""

    path: Path
    bucket: str | None = None  # The URI without its path.
    copy: Path = Path()  # The local folder that stands for the bucket.
    data: bool = False  # A file is a manifest, and brings the images of its folder.

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self._objects if self.bucket else self.path)

    def __truediv__(self, part: Path | str) -> Self:
        return self.at(self.path / part)

    def at(self, path: Path) -> Self:
        """Return the location of another path in the same copy."""
        return replace(self, path=path)

    def absolute(self) -> Self:
        """Return the location as a process in another working folder needs it."""
        return self.at(self.path.absolute())

    def filesystem(self) -> tuple[Any, str]:
        """Return a pyarrow filesystem, and the path within it."""
        from pyarrow import fs

        with self._explained():
            return self._objects.filesystem if self.bucket else (fs.LocalFileSystem(), str(self))

    def fetch(self, *, missing_ok: bool = False) -> Path:
        """Bring this node's copy up to date, and return its path."""
        if not self.bucket:
            return self.path
        from filelock import FileLock

        _provide(self.copy.parents[1])
        with FileLock(f"{self.copy.parent}.lock"), self._explained():
            if not (self._download() or missing_ok):
                raise InputError(f"{self} does not exist. Check the URI.")
        return self.path

    def upload(self) -> None:
        """Send the local file or folder to its URI, if it has one."""
        with self._explained():
            if self.bucket and self.path.is_dir():
                self._objects.upload_folder(self.path)
            elif self.bucket:
                self._objects.upload("", self.path)

    def remove(self) -> None:
        """Delete the file or folder, here and at its URI."""
        shutil.rmtree(self.path) if self.path.is_dir() else self.path.unlink(missing_ok=True)
        if self.bucket:
            with self._explained():
                self._objects.delete_all()

    @property
    def _objects(self) -> Objects:
        return Objects(str(self.bucket)) / self.path.relative_to(self.copy)

    def _download(self) -> bool:
        objects, local = self._objects, self.path
        if (listed := objects.file()) and self.data:
            objects, local, listed = objects.parent, local.parent, None
        found: dict[str, Listed] = {"": listed} if listed else objects.listed()

        def download(name: str) -> None:
            file, written = local / name, found[name].written_ns
            if not (file.exists() and file.stat().st_mtime_ns == written):
                scratch = file.with_name(f"{leftovers.PARTIAL}of-{file.name}")
                objects.download(name, scratch)
                if written:
                    os.utime(scratch, ns=(written, written))
                scratch.replace(file)

        in_parallel(download, [name for name in found if CHECKPOINTS not in name.split("/")[:-1]])
        return bool(found)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot use {self}: {str(error).rstrip('.')}. "
                "Check the URI, the endpoint and the credentials."
            ) from None


Place: TypeAlias = Path | str | Location


def locate(place: Place, *, data: bool = False) -> Location:
    """Return the location of a path or a URI. A URI gets a new copy, which is still empty."""
    if isinstance(place, Location):
        return place
    if not is_uri(place):
        return Location(Path(place).expanduser())
    objects = Objects(str(place))
    _provide(COPIES.resolve())
    copy = COPIES.resolve() / secrets.token_hex(4) / (objects.bucket_name or "root")
    return Location(copy / unquote(str(objects.path))[1:], objects.bucket, copy, data)


def fetch(place: Place) -> Path:
    """Return a path as it is, or an up-to-date copy of a URI."""
    return locate(place).fetch()


def for_output(place: Place) -> Location:
    """Return where to write, with all that is there already, so that nothing is overwritten."""
    (location := locate(place)).fetch(missing_ok=True)
    return location


def in_use() -> bool:
    """Tell whether this process has met a URI, even one that only workers have fetched."""
    return COPIES.exists()


def _provide(copies: Path) -> None:
    _claim(copies)
    copies.mkdir(mode=0o700, exist_ok=True)  # The end of an earlier job may have removed it.


@cache
def _claim(copies: Path) -> None:
    """Hold this node's copies until the process ends. A worker holds those of its driver."""
    copies.parent.mkdir(parents=True, exist_ok=True)
    leftovers.clear(copies.parent)
    claim = leftovers.Claim(copies)
    if copies.name == COPIES.name:
        atexit.register(claim.remove)
