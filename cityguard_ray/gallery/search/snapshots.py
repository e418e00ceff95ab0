"""Shards' snapshots: files in the gallery's folder, which may be deleted at any time.

They are sealed if the gallery is, and otherwise signed.
"""

import hashlib
import json
import logging
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.vault import Vault
from cityguard_ray.runtime import leftovers

_SIGNED_VERSION, _SEALED_VERSION = 1, 2
_PIECE = 1 << 26  # The cipher takes at most 2 GB at once.
_ERASING = f"{leftovers.PARTIAL}erasing-"
Arrays = dict[str, np.ndarray]
Facts = dict[str, Any]
logger = logging.getLogger(__name__)


class Snapshot:
    def __init__(self, gallery_folder: Path, name: str, store: Store) -> None:
        self.path = gallery_folder / "snapshots" / f"{name}.safetensors"
        self._store = store

    def load(self) -> tuple[Facts, Arrays] | None:
        """None if there is none. One that is damaged, or not this shard's, is deleted."""
        if not self.path.exists():
            return None
        with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError, AttributeError):
            with safe_open(self.path, "numpy") as file:
                header, vault = file.metadata(), self._store.vault
                if vault.generation:
                    return self._unsealed(vault, file)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header["signature"] == self._signature(header["facts"], arrays):
                return json.loads(header["facts"]), arrays
        logger.warning("%s is unusable, so the shard is rebuilt from the store.", self.path)
        self.delete()
        return None

    @contextmanager
    def saving(self) -> Iterator[Callable[[Facts, Arrays], None]]:
        """Enter before reading what is to be saved: an erasure after that makes the save fail."""

        def save(facts: Facts, arrays: Arrays) -> None:
            if (vault := self._store.vault).generation:
                arrays, header = self._sealed(vault, facts, arrays), {}
            else:
                text = json.dumps(facts)
                header = {"facts": text, "signature": self._signature(text, arrays)}
            try:
                save_file(arrays, scratch / "file", header or None)
                (scratch / "file").replace(self.path)
            except (OSError, SafetensorError) as error:
                logger.warning("%s was not saved: %s", self.path, error)
                self.delete()  # The older one may hold records that have expired since.

        with ExitStack() as stack:
            scratch = self.path.with_name(".unwritable")
            with suppress(OSError):
                self.path.parent.mkdir(exist_ok=True)
                scratch = stack.enter_context(leftovers.scratch_folder(self.path.parent))
            yield save

    def delete(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _signature(self, facts: str, arrays: Arrays) -> str:
        digests = [
            (name, array.dtype.str, array.shape, hashlib.sha256(array.ravel().data).hexdigest())
            for name, array in sorted(arrays.items())
        ]
        return self._store.keyed_hash("snapshot", _SIGNED_VERSION, self.path.name, facts, digests)

    def _sealed(self, vault: Vault, facts: Facts, arrays: Arrays) -> Arrays:
        """Every piece is bound to its place in this one save."""
        save = secrets.token_hex(16)
        layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        contents = json.dumps([save, facts, layout]).encode()
        pieces = {"contents": vault.seal(contents, self._context())}
        for name, array in arrays.items():
            plain = array.ravel().view(np.uint8)
            for start in range(0, len(plain), _PIECE):
                piece, context = plain[start : start + _PIECE], self._context(save, name, start)
                pieces[f"{name} {start}"] = vault.seal(piece.tobytes(), context)
        return {name: np.frombuffer(piece, np.uint8) for name, piece in pieces.items()}

    def _unsealed(self, vault: Vault, file: Any) -> tuple[Facts, Arrays]:
        def opened(name: str, *place: object) -> bytes:
            blob = file.get_tensor(name).tobytes()
            return vault.unseal(vault.generation, blob, self._context(*place))

        save, facts, layout = json.loads(opened("contents"))
        arrays = {name: np.empty(shape, kind) for name, (kind, shape) in layout.items()}
        for name, array in arrays.items():
            plain = array.ravel().view(np.uint8)
            for start in range(0, len(plain), _PIECE):
                piece = opened(f"{name} {start}", save, name, start)
                plain[start : start + _PIECE] = np.frombuffer(piece, np.uint8)
        return facts, arrays

    def _context(self, *place: object) -> bytes:
        return json.dumps(["snapshot", _SEALED_VERSION, self.path.name, *place]).encode()


def discard_all(gallery_folder: Path) -> None:
    """Renaming the folder first also takes the scratch folders of saves that are under way."""
    with suppress(FileNotFoundError):
        (gallery_folder / "snapshots").rename(gallery_folder / f"{_ERASING}{secrets.token_hex(4)}")
    clear_leftovers(gallery_folder)


def clear_leftovers(gallery_folder: Path) -> None:
    """Remove what a killed save or a killed erasure left."""
    leftovers.clear_own(gallery_folder / "snapshots")
    for folder in gallery_folder.glob(f"{_ERASING}*"):
        shutil.rmtree(folder, ignore_errors=True)
