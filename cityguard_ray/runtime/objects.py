"""Read and write the objects below a URI, in any store that pyarrow opens."""

import re
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, unquote, urlsplit

from cityguard_ray.errors import InputError

T = TypeVar("T")
_TRANSFERS = 16
_WITHOUT_FOLDERS = ("s3", "gcs")


class Listed(NamedTuple):
    """A listing gives an object's size, and when the store says that it was written."""

    size: int
    written_ns: int


def is_uri(name: object) -> bool:
    """Tell a URI from a path."""
    return bool(re.match(r"[a-zA-Z][\w+.-]+://", str(name)))


def in_parallel(transfer: Callable[[str], T], names: Iterable[str]) -> list[T]:
    """Run one transfer for each name, several at a time."""
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        return list(pool.map(transfer, names))


class Objects:
    """Names are relative to the URI, and "" is the URI itself. A failure is an `OSError`."""

    def __init__(self, uri: str) -> None:
        self._parts = parts = urlsplit(uri, allow_fragments=False)
        if parts.password is not None:
            raise InputError(
                "A URI must not hold a password, since runs and logs record it. Give credentials "
                "in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if ".." in (parts.netloc, *unquote(parts.path).split("/")):
            raise InputError(f"{uri} has a '..' in it. Give the URI without.")
        self.path = PurePosixPath("/", parts.path.lstrip("/"))

    def __str__(self) -> str:
        return self._at(self.path)

    def __truediv__(self, name: Path | str) -> Self:
        return type(self)(self._at(self.path / name))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (str(self),)

    @property
    def bucket(self) -> str:
        """Return the URI without its path."""
        return self._at("/")

    @property
    def bucket_name(self) -> str:
        return self._parts.netloc

    @property
    def parent(self) -> Self:
        return type(self)(self._at(self.path.parent))

    @cached_property
    def filesystem(self) -> tuple[Any, str]:
        """Return a pyarrow filesystem, and the path within it."""
        from pyarrow import ArrowException, fs

        try:
            return fs.FileSystem.from_uri(self._at(quote(unquote(str(self.path)))))
        except (ArrowException, ImportError) as error:
            raise OSError(str(error)) from None

    def listed(self) -> dict[str, Listed]:
        """List every object below the URI."""
        from pyarrow import fs

        filesystem, root = self.filesystem
        found = filesystem.get_file_info(fs.FileSelector(root, True, recursive=True))
        named = {str(PurePosixPath(f.path).relative_to(root)): f for f in found if f.is_file}
        return {
            name: Listed(info.size, info.mtime_ns or 0)
            for name, info in named.items()
            if ".." not in name.split("/")
        }

    def file(self) -> Listed | None:
        """Describe the object at the URI itself, if there is one."""
        filesystem, key = self.filesystem
        info = filesystem.get_file_info(key)
        return Listed(info.size, info.mtime_ns or 0) if info.is_file else None

    def folders(self) -> list[str]:
        """List the names directly below the URI that have objects below them."""
        from pyarrow import fs

        filesystem, root = self.filesystem
        found = filesystem.get_file_info(fs.FileSelector(root, True))
        return [info.base_name for info in found if not info.is_file]

    def size(self, name: str = "") -> int | None:
        """Return an object's size, or None if there is no such object. It takes one request."""
        try:
            with self.filesystem[0].open_input_file(self._key(name)) as stream:
                return stream.size()
        except FileNotFoundError:
            return None

    def read(self, name: str) -> bytes:
        with self.filesystem[0].open_input_file(self._key(name)) as stream:
            return stream.read()

    def write(self, name: str, content: bytes) -> None:
        with self._writing(name) as stream:
            stream.write(content)

    def download(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self.filesystem[0].open_input_file(self._key(name)) as source, file.open("wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 24)

    def upload(self, name: str, file: Path) -> None:
        with file.open("rb") as source, self._writing(name) as stream:
            shutil.copyfileobj(source, stream, 1 << 24)

    def upload_folder(self, folder: Path) -> None:
        """Upload a folder, and last of all its JSON description, by which it counts as whole."""
        names = [str(f.relative_to(folder)) for f in folder.rglob("*") if f.is_file()]
        descriptions = [name for name in names if name.endswith(".json")]
        in_parallel(lambda name: self.upload(name, folder / name), set(names) - {*descriptions})
        for name in sorted(descriptions, key=lambda name: -name.count("/")):
            self.upload(name, folder / name)

    def delete(self, *names: str) -> None:
        """Delete those of the objects that exist."""

        def delete_one(name: str) -> None:
            try:
                self.filesystem[0].delete_file(self._key(name))
            except FileNotFoundError:
                return

        in_parallel(delete_one, names)

    def delete_all(self) -> None:
        """Delete the URI's object, or all that is below it."""
        from pyarrow import fs

        filesystem, root = self.filesystem
        if (kind := filesystem.get_file_info(root).type) != fs.FileType.NotFound:
            (filesystem.delete_file if kind == fs.FileType.File else filesystem.delete_dir)(root)

    def _writing(self, name: str) -> Any:
        filesystem, key = self.filesystem[0], self._key(name)
        if filesystem.type_name not in _WITHOUT_FOLDERS:
            filesystem.create_dir(str(PurePosixPath(key).parent))
        return filesystem.open_output_stream(key, compression=None)

    def _key(self, name: str) -> str:
        return str(PurePosixPath(self.filesystem[1], name))

    def _at(self, path: object) -> str:
        parts = self._parts
        return f"{parts.scheme}://{parts.netloc}{path}{'?' * bool(parts.query)}{parts.query}"
