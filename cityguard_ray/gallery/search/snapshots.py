"""Save shards as snapshots in the gallery's home. They may be deleted at any time.

They are sealed if the gallery is, and otherwise signed.
"""

import hashlib
import json
import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from cityguard_ray.gallery.homes import Home
from cityguard_ray.gallery.store.secrets.vault import Vault
from cityguard_ray.gallery.store.sql import Store

_SIGNED_VERSION, _SEALED_VERSION = 1, 2
_PIECE = 1 << 26  # The cipher takes at most 2 GB at once.
Arrays = dict[str, np.ndarray]
Facts = dict[str, Any]
logger = logging.getLogger(__name__)


class Snapshot:
    """A snapshot holds one partition's saved indexes."""

    def __init__(self, home: Home, name: str, store: Store) -> None:
        self._home, self._store, self.name = home, store, f"{name}.safetensors"
        self.place = home.place_of(f"snapshots/{self.name}")

    def exists(self) -> bool:
        return self._home.has_snapshot(self.name)

    def load(self) -> tuple[Facts, Arrays] | None:
        """Return None if there is none. One that is damaged, or not this shard's, is deleted."""
        if not self.exists():
            return None
        with suppress(OSError, SafetensorError, KeyError, TypeError, ValueError, AttributeError):
            with self._home.snapshot(self.name) as path, safe_open(path, "numpy") as file:
                header, vault = file.metadata(), self._store.vault
                if vault.generation:
                    return self._unsealed(vault, file)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header["signature"] == self._signature(header["facts"], arrays):
                return json.loads(header["facts"]), arrays
        logger.warning("%s is unusable, so the shard is rebuilt from the store.", self.place)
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
                save_file(arrays, file, header or None)
                keep()
            except (OSError, SafetensorError) as error:
                logger.warning("%s was not saved: %s", self.place, error)
                self.delete()  # The older one may hold records that have expired since.

        with self._home.saving_snapshot(self.name) as (file, keep):
            yield save

    def delete(self) -> None:
        with suppress(OSError):
            self._home.delete_snapshot(self.name)

    def _signature(self, facts: str, arrays: Arrays) -> str:
        digests = [
            (name, array.dtype.str, array.shape, hashlib.sha256(array.ravel().data).hexdigest())
            for name, array in sorted(arrays.items())
        ]
        return self._store.keyed_hash("snapshot", _SIGNED_VERSION, self.name, facts, digests)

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
        return json.dumps(["snapshot", _SEALED_VERSION, self.name, *place]).encode()
