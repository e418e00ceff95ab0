"""Clearing the partial files of a process that was killed, and never those of one that runs.

Whoever writes one holds a shared lock on its folder, which the system releases at any death.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cityguard_ray.files import atomic
from cityguard_ray.runtime.storage import PARTIAL


@contextmanager
def in_use(folder: Path, mode: int = fcntl.LOCK_SH) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def clear(folder: Path, ours: Callable[[Path], bool] = lambda _: True) -> None:
    with suppress(OSError), in_use(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for path in filter(ours, folder.glob(f"{PARTIAL}*")):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """As `atomic`. It first clears killed attempts at this path, at a gallery or at a backup."""

    def ours(partial: Path) -> bool:
        target = partial.name.removeprefix(PARTIAL).partition("-")[2]
        return target == path.name or any(
            (partial / n).exists() for n in ("journal", "backup.json")
        )

    (folder := path.absolute().parent).mkdir(parents=True, exist_ok=True)
    clear(folder, ours)
    with in_use(folder), atomic(path) as scratch:
        yield scratch


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    with in_use(parent):
        folder = Path(tempfile.mkdtemp(prefix=PARTIAL, dir=parent))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
