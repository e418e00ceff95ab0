"""URIs (pyarrow filesystems), as temporary local copies that the rest of the package can use.

A copy has the same path on every node, so a manifest that names its files can travel. What
`files.atomic` writes into a writable copy is uploaded at once. Copies end with the process, or
with the next command if it is killed.

A copy's path spells out its URI and whether it is writable, so no process has to remember either:

    COPIES/+s3%3A%2F%2Fbucket%3Fregion%3Dx/copy-0a1b2c3d-writable/bucket/key
"""

import atexit
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import SplitResult, quote, unquote, urlsplit

from cityguard_ray.errors import InputError
from cityguard_ray.runtime import leftovers
from cityguard_ray.runtime.leftovers import PARTIAL

CHECKPOINTS = "checkpoints"  # Large and seldom needed, so not copied with the folder above.
COPIES = Path(tempfile.gettempdir(), f"cityguard-copies-{secrets.token_hex(8)}")
_TRANSFERS = 16
_NAME_LENGTH = 200  # File systems allow 255 bytes, and a URI's query may be longer.
_WITHIN_COPIES = (
    r"/(?P<origin>(?:\+[\w%.~-]+/)+)copy-[0-9a-f]{8}(?P<writable>-writable)?(?P<data>-data)?"
)
_COPY = re.compile(rf"(?P<copies>.*?/cityguard-copies-[0-9a-f]{{16}}){_WITHIN_COPIES}(?=/|$)")


@dataclass(frozen=True)
class Location:
    """A local path, or a URI and the path of its copy. It may be sent to another process."""

    path: Path
    uri: SplitResult | None = None
    writable: bool = False
    data: bool = False  # A file is a manifest, and brings the images of its folder.

    @property
    def name(self) -> str:
        return self.uri.geturl() if self.uri else str(self.path)

    def __truediv__(self, part: Path | str) -> Self:
        uri = self.uri and self.uri._replace(path=str(PurePosixPath("/", self.uri.path[1:], part)))
        return replace(self, path=self.path / part, uri=uri)

    def filesystem(self) -> tuple[Any, str]:
        """A pyarrow filesystem, and the path within it."""
        from pyarrow import fs

        if self.uri is None:
            return fs.LocalFileSystem(), str(self.path)
        with _explained(self):
            escaped = self.uri._replace(path=quote(unquote(self.uri.path)))
            return fs.FileSystem.from_uri(escaped.geturl())

    def fetch(self) -> Path:
        """Bring this node's copy up to date."""
        if self.uri is None:
            return self.path
        from filelock import FileLock

        copy = _COPY.match(str(self.path))
        assert copy is not None
        _provide(Path(copy["copies"]))
        with FileLock(f"{copy[0]}.lock"), _explained(self):
            _download(self)
        return self.path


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


def is_uri(name: Path | str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]+://", str(name)))


def locate(name: Path | str, *, writable: bool = False, data: bool = False) -> Location:
    """Takes a path, a path within a copy, or a URI, which gets a new copy that is still empty."""
    if not is_uri(name):
        return _of_path(Path(name).expanduser().absolute())
    uri = urlsplit(str(name), allow_fragments=False)
    if uri.password is not None:
        raise InputError(
            "A URI must not hold a password, since runs and logs record it. Give credentials in "
            "the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if ".." in (parts := [uri.netloc, *unquote(uri.path).split("/")]):
        raise InputError(f"{name} has a '..' in it. Give the URI without.")
    origin = quote(f"{uri.scheme}://{uri.netloc}?{uri.query}", safe="")
    folders = [f"+{origin[n : n + _NAME_LENGTH]}" for n in range(0, len(origin), _NAME_LENGTH)]
    copy = f"copy-{secrets.token_hex(4)}{'-writable' * writable}{'-data' * data}"
    _provide(COPIES.resolve())
    path = COPIES.resolve().joinpath(*folders, copy, *parts)
    return Location(path, uri._replace(path=uri.path.rstrip("/")), writable, data)


def _of_path(path: Path) -> Location:
    if not (copy := _COPY.match(str(path))):
        return Location(path)
    origin = _origin(copy)
    within = str(path)[copy.end() + 1 :].removeprefix(origin.netloc)
    uri = origin._replace(path=f"/{within.lstrip('/')}")
    return Location(path, uri, bool(copy["writable"]), bool(copy["data"]))


def _origin(copy: re.Match[str]) -> SplitResult:
    """The URI without its path."""
    return urlsplit(unquote(re.sub("[+/]", "", copy["origin"])), allow_fragments=False)


def fetch(name: Path | str, *, writable: bool = False, data: bool = False) -> Path:
    """A path as it is, or an up-to-date copy of a URI."""
    location = locate(name, writable=writable, data=data)
    return location.fetch() if location.uri else Path(name)


def in_use() -> bool:
    """Whether this process has met a URI, even one that only workers have fetched."""
    return COPIES.exists()


def named(text: str) -> str:
    """Put each URI in place of its copy's path. Nobody's text can pose as one of our own copies."""

    def scheme(copy: re.Match[str]) -> str:
        origin = _origin(copy)
        return f"{origin.scheme}://" if origin.netloc else f"{origin.scheme}:///"

    if COPIES.name not in text:
        return text
    return re.sub(f"{re.escape(str(COPIES.resolve()))}{_WITHIN_COPIES}/?", scheme, text)


def publish(path: Path) -> None:
    """Upload a file or folder of a writable copy. Any other path is left alone."""
    location = locate(path)
    if not location.writable or any(part.startswith(PARTIAL) for part in path.parts):
        return
    from pyarrow import fs

    filesystem, remote = location.filesystem()

    def upload(file: Path) -> None:
        target = PurePosixPath(remote, file.relative_to(path))
        if filesystem.type_name not in ("s3", "gcs"):  # Object stores need no folders.
            filesystem.create_dir(str(target.parent))
        fs.copy_files(str(file), str(target), destination_filesystem=filesystem)

    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    with _explained(location), ThreadPoolExecutor(_TRANSFERS) as pool:
        for last in (False, True):  # A folder counts as whole once its JSON description is there.
            list(pool.map(upload, (file for file in files if (file.suffix == ".json") == last)))


def remove(path: Path) -> None:
    """Delete a file or folder if it exists, and what it is a writable copy of."""
    from pyarrow import fs

    location = locate(path)
    for each in (Location(location.path), *[location] * location.writable):
        filesystem, target = each.filesystem()
        with _explained(each):
            match filesystem.get_file_info(target).type:
                case fs.FileType.Directory:
                    filesystem.delete_dir(target)
                case fs.FileType.File:
                    filesystem.delete_file(target)


def _download(location: Location) -> None:
    from pyarrow import fs

    filesystem, remote = location.filesystem()
    local, found = location.path, filesystem.get_file_info(remote)
    if found.type == fs.FileType.NotFound:
        if location.writable:
            return
        raise InputError(f"{location.name} does not exist. Check the URI.")
    if found.is_file and location.data:
        local, remote = local.parent, str(PurePosixPath(remote).parent)
    listed = [found]
    if location.data or not found.is_file:
        listed = filesystem.get_file_info(fs.FileSelector(remote, recursive=True))

    def download(info: Any) -> None:
        within = PurePosixPath(info.path).relative_to(remote)
        if not info.is_file or ".." in within.parts or CHECKPOINTS in within.parts[:-1]:
            return
        file = local / within
        if file.exists() and file.stat().st_mtime_ns == info.mtime_ns:
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        scratch = file.with_name(f"{PARTIAL}of-{file.name}")
        with filesystem.open_input_file(info.path) as source, scratch.open("wb") as copy:
            shutil.copyfileobj(source, copy, 1 << 24)
        if info.mtime_ns:
            os.utime(scratch, ns=(info.mtime_ns, info.mtime_ns))
        scratch.replace(file)

    with ThreadPoolExecutor(_TRANSFERS) as pool:
        list(pool.map(download, listed))


@contextmanager
def _explained(location: Location) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (OSError, ArrowException, ImportError) as error:
        raise InputError(
            f"Cannot use {location.name}: {str(error).rstrip('.')}. "
            "Check the URI, the endpoint and the credentials."
        ) from None
