"""Read text as people save it, and write so that nothing is lost or shown to others."""

import errno
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cityguard_ray.errors import ConflictError, InputError, TooLargeError
from cityguard_ray.runtime import leftovers
from cityguard_ray.runtime.storage import Place

MAX_TEXT_BYTES = 2_000_000_000
MAX_JSON_BYTES = 100_000_000
MAX_DEPTH = 32  # Of the lists and mappings in JSON and YAML.
MAX_INTEGER = 2**64


def read_text(path: Path | str, limit: int = MAX_TEXT_BYTES) -> str:
    """Decode a file by its byte-order mark, or else as UTF-8, or else as Windows-1252."""
    from bs4.dammit import UnicodeDammit  # It is slow to import.

    try:
        if Path(path).stat().st_size > limit:
            raise TooLargeError(f"{path} has more than {limit:,} bytes. Is it the right file?")
        raw = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not raw:  # It would warn of that.
        return ""
    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8.")
    return text


def read_json(path: Path | str) -> Any:
    """Parse a file that is small and shallow enough for any later step to handle."""
    text = read_text(path, MAX_JSON_BYTES)
    try:
        level = [document := json.loads(text)]
        for _ in range(MAX_DEPTH + 1):
            if any(isinstance(value, int) and abs(value) >= MAX_INTEGER for value in level):
                raise ValueError
            level = [part for value in level for part in _parts(value)]
        if level:
            raise RecursionError
        return document
    except json.JSONDecodeError as error:
        problem = f"it is not valid JSON at line {error.lineno}"
    except RecursionError:
        problem = f"it is nested more than {MAX_DEPTH} deep"
    except ValueError:
        problem = "it holds a whole number of more than 64 bits"
    raise InputError(f"{path} is damaged: {problem}. Restore it from a copy.")


def _parts(value: object) -> Iterable[object]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def read_versioned(path: Path | str, kind: str, version: int) -> dict[str, Any]:
    """Read the JSON file that describes a model folder, a run or a gallery."""
    if not (path := Path(path)).is_file():
        raise InputError(f"{path.parent} is not a {kind}: it has no {path.name}. Check the path.")
    return versioned(read_json(path), str(path), kind, version)


def versioned(document: Any, path: str, kind: str, version: int) -> dict[str, Any]:
    """Return the document that was read from `path`, unless a later release wrote it."""
    try:
        found = int(document["format_version"])
    except (KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. Restore the {kind} from a copy.") from None
    if found > version:
        raise InputError(
            f"{path} has format version {found}, and this release reads up to {version}. "
            "Upgrade CityGuard."
        )
    return document


def sha256_of(path: Path | str) -> str:
    with Path(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def require_free(place: Place, remedy: str = "Choose another name, or remove it first.") -> None:
    """Refuse a path that holds anything, or that cannot be made. An empty folder is free."""
    path = Path(place)
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise ConflictError(f"{place} already exists. {remedy}")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another.")


def require_output_file(place: Place, overwrite: bool) -> None:
    if (path := Path(place)).is_dir():
        raise InputError(f"{place} is a folder. Give the name of a file to write.")
    if not (overwrite and path.is_file()):
        require_free(place, "Choose another name, or pass `overwrite=True`.")


@contextmanager
def atomic(path: Path | str, *, durable: bool = True, like: Path | None = None) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only on success.

    Nearly all that is written here shows people or was learnt from them, so at no moment can
    anybody but its owner read it.

    Args:
        path: Where the result belongs.
        durable: False is for what can be made again, and lets a power cut damage it.
        like: A file or folder whose owner and group the result gets, so that root takes nothing
            from a service's user. A file gives its permissions too.
    """
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with leftovers.scratch_folder(path.parent) as folder:
        yield (scratch := folder / path.name)
        for written in (*scratch.rglob("*"), scratch):
            if not written.is_symlink():
                _set_access(written, like)
            if durable:
                _sync(written)
        scratch.replace(path)
    if durable:
        _sync(path.parent)


def _set_access(path: Path, like: Path | None) -> None:
    mode = 0o700 if path.is_dir() else 0o600
    if like and like.exists():
        wanted = like.stat()
        with suppress(PermissionError):  # Only root may give a file away.
            os.chown(path, wanted.st_uid, wanted.st_gid)
            mode = stat.S_IMODE(wanted.st_mode) if like.is_file() and path.is_file() else mode
    try:
        path.chmod(mode)
    except OSError as error:  # FAT, SMB and mounted buckets take permissions from the mount.
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise


def _sync(path: Path) -> None:
    if path.is_file() or (path.is_dir() and os.name == "posix"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path | str, document: object, *, like: Path | None = None) -> None:
    with atomic(path, like=like) as scratch:
        scratch.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", "utf-8")
