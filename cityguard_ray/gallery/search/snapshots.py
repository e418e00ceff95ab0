"""Shards' snapshots: signed files in the gallery's folder, which may be deleted at any time."""

import hashlib
import json
import logging
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

FORMAT_VERSION = 1
Arrays = dict[str, np.ndarray]
Facts = dict[str, Any]
logger = logging.getLogger(__name__)


class Snapshot:
    def __init__(self, gallery_folder: Path, name: str, sign: Callable[..., str]) -> None:
        self.path = gallery_folder / "snapshots" / f"{name}.safetensors"
        self._sign = sign

    def load(self) -> tuple[Facts, Arrays] | None:
        """None if there is none. One that is damaged, or not this shard's, is deleted."""
        if not self.path.exists():
            return None
        with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError, AttributeError):
            with safe_open(self.path, "numpy") as file:
                header = file.metadata()
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header["signature"] == self._signature(header["facts"], arrays):
                return json.loads(header["facts"]), arrays
        logger.warning("%s is unusable, so the shard is rebuilt from the store.", self.path)
        self.delete()
        return None

    @contextmanager
    def saving(self) -> Iterator[Callable[[Facts, Arrays], None]]:
        """Enter before reading what is to be saved: an erasure after that makes the save fail."""
        scratch = self.path.with_name(f".partial-{secrets.token_hex(4)}")

        def save(facts: Facts, arrays: Arrays) -> None:
            text = json.dumps(facts)
            header = {"facts": text, "signature": self._signature(text, arrays)}
            try:
                save_file(arrays, scratch / "file", header)
                (scratch / "file").replace(self.path)
            except (OSError, SafetensorError) as error:
                logger.warning("%s was not saved: %s", self.path, error)
                self.delete()  # The older one may hold records that have expired since.

        with suppress(OSError):
            scratch.mkdir(parents=True)
        try:
            yield save
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def delete(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _signature(self, facts: str, arrays: Arrays) -> str:
        digests = [
            (name, array.dtype.str, array.shape, hashlib.sha256(array.ravel().data).hexdigest())
            for name, array in sorted(arrays.items())
        ]
        return self._sign("snapshot", FORMAT_VERSION, self.path.name, facts, digests)


def discard_all(gallery_folder: Path) -> None:
    """Renaming the folder first also takes the scratch folders of saves that are under way."""
    with suppress(FileNotFoundError):
        (gallery_folder / "snapshots").rename(gallery_folder / f".erasing-{secrets.token_hex(4)}")
    for folder in gallery_folder.glob(".erasing-*"):
        shutil.rmtree(folder, ignore_errors=True)


def discard_unfinished(gallery_folder: Path, older_than: float) -> None:
    """What a shard that was killed while saving left behind."""
    for folder in gallery_folder.glob("snapshots/.partial-*"):
        with suppress(OSError):
            if folder.stat().st_mtime < older_than:
                shutil.rmtree(folder)
