"""The secret's file: one secret to a line, in hexadecimal, the newest first."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text
from cityguard_ray.gallery import leftovers

VARIABLE = "CITYGUARD_SECRET_FILE"
_BYTES = 32


def kept_apart() -> bool:
    return bool(os.environ.get(VARIABLE))


def file_of(folder: Path) -> Path:
    return Path(os.environ.get(VARIABLE) or folder / "secret").absolute()


def new() -> bytes:
    return secrets.token_bytes(_BYTES)


def read(file: Path) -> list[bytes]:
    if not file.is_file():
        raise InputError(f"The secret {file} is missing. Put it back, or name it in {VARIABLE}.")
    text = read_text(file)
    try:
        found = [bytes.fromhex(line) for line in text.split()]
    except ValueError:
        found = []
    if not found or min(map(len, found)) < _BYTES:
        raise InputError(
            f"The secret in {file} is unusable. Each line needs {2 * _BYTES} hexadecimal digits."
        )
    return found


def write(file: Path, kept: Sequence[bytes]) -> None:
    with leftovers.writing(file.resolve()) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_text("\n".join(secret.hex() for secret in kept))


def provide(folder: Path) -> bytes:
    """The secret for a new gallery. One that is kept apart is used if it is there already."""
    if not (file := file_of(folder)).exists():
        write(file, [new()])
    return read(file)[0]
