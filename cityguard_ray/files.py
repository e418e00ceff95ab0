"""Reading text as people save it, and writing so that nothing is lost."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.runtime import storage

_CODE_FENCE = re.compile(r"\A(\s*)```\w*([\r\n].*)```\s*\Z", re.DOTALL)  # Copied from a page.


def read_text(path: Path | str) -> str:
    """Decode any form of Unicode, with or without a byte-order mark, or else Windows-1252.

    Detectors that guess from statistics misread short tables, even valid UTF-8.
    """
    try:
        raw = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    for encoding in (json.detect_encoding(raw), "cp1252"):
        with suppress(UnicodeDecodeError):
            if "\0" not in (text := raw.decode(encoding)):
                return _CODE_FENCE.sub(r"\1\2", text.rstrip("\x1a"))
    raise InputError(f"{path} is not a text file in a known encoding. Save it as UTF-8.")


def read_versioned(path: Path | str, kind: str, version: int) -> dict[str, Any]:
    """Read the JSON file that describes a model folder, a run or a gallery."""
    if not (path := Path(path)).is_file():
        raise InputError(f"{path.parent} is not a {kind}: it has no {path.name}. Check the path.")
    try:
        document = json.loads(read_text(path))
        found = int(document["format_version"])
    except (json.JSONDecodeError, KeyError, TypeError, ValueError):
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


def require_free(
    path: Path | str, remedy: str = "Choose another name, or remove it first."
) -> None:
    """Refuse a path that holds anything, or that cannot be made. An empty folder is free."""
    path = Path(path)
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise ConflictError(f"{path} already exists. {remedy}")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is not a writable folder. Choose another.")


def require_output_file(path: Path | str, overwrite: bool) -> None:
    if (path := Path(path)).is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if not (overwrite and path.is_file()):
        require_free(path, "Choose another name, or pass `overwrite=True`.")


@contextmanager
def atomic(path: Path | str, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` only on success.

    Unless it is `durable`, a power cut may damage it: that is for what can be made again.
    """
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{storage.PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        yield scratch
        if durable:
            for written in (*scratch.rglob("*"), scratch):
                _sync(written)
        scratch.replace(path)
        if durable:
            _sync(path.parent)
        storage.publish(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    if path.is_file() or (path.is_dir() and os.name == "posix"):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path | str, document: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", "utf-8")
