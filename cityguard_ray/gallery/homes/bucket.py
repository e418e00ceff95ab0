"""Keep a gallery's files in an object store, so that its nodes share no file system."""

import atexit
import json
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.files import atomic, versioned
from cityguard_ray.gallery.homes.folder import MODEL_FOLDER, SETTINGS, Folder
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.gallery.store.journals.object_journal import ObjectJournal
from cityguard_ray.runtime import leftovers
from cityguard_ray.runtime.objects import Objects, in_parallel


class Bucket:
    """The home of a gallery at a URI. It has the methods of `Folder`, which describes them."""

    def __init__(self, objects: Objects) -> None:
        self._objects, self._snapshots = objects, objects / "snapshots"
        self._copies: Path | None = None
        self._copying = threading.Lock()

    def __str__(self) -> str:
        return str(self._objects)

    def place_of(self, name: str) -> str:
        return str(self._objects / name)

    def require_free(self) -> None:
        with self._reached():
            if self._objects.listed():
                raise ConflictError(f"{self} already exists. Choose another name.")
            self._objects.write("check", b"")  # Before a database is filled in vain.
            self._objects.delete("check")

    @contextmanager
    def creating(self) -> Iterator[Folder]:
        with leftovers.temporary_folder() as folder:
            yield (staged := Folder.begun(folder / "gallery"))
            with self._reached():
                with self.journal(str).replacing() as file:
                    (staged.path / "journal").replace(file)
                self._objects.upload_folder(staged.path)

    def read_settings(self, version: int) -> dict[str, Any]:
        if (document := self._json(SETTINGS)) is None:
            raise InputError(f"{self} is not a gallery: it has no {SETTINGS}. Check the URI.")
        return versioned(document, self.place_of(SETTINGS), "gallery", version)

    def write_settings(self, document: dict[str, Any]) -> None:
        self._objects.write(SETTINGS, json.dumps(document, indent=2).encode())

    def journal(self, sign: Callable[..., str]) -> ObjectJournal:
        return ObjectJournal(self._objects / "journal", sign)

    def models(self) -> list[str]:
        with self._reached():
            return list(filter(MODEL_FOLDER.fullmatch, self._objects.folders()))

    def model(self, name: str) -> Path:
        """Download the model once. A gallery never gives a model's name to another."""
        with self._copying, self._reached():
            if self._copies is None:
                atexit.register((claim := leftovers.claim_temporary()).remove)
                self._copies = claim.folder
            objects, folder = self._objects / name, self._copies / name
            if not folder.exists() and (files := objects.listed()):
                with atomic(folder, durable=False) as copy:
                    in_parallel(lambda file: objects.download(file, copy / file), files)
            return folder

    def card(self, model: str) -> dict[str, Any]:
        return self._json(f"{model}/model.json") or {}

    def copy_model(self, source: Path, name: str) -> None:
        files = [file.name for file in source.iterdir() if file.is_file()]
        with self._reached():
            in_parallel(lambda file: self._objects.upload(f"{name}/{file}", source / file), files)

    def delete_model(self, name: str) -> None:
        with self._reached():
            (self._objects / name).delete_all()

    def has_snapshot(self, name: str) -> bool:
        with self._reached():
            return self._snapshots.size(name) is not None

    @contextmanager
    def snapshot(self, name: str) -> Iterator[Path]:
        with leftovers.temporary_folder() as folder:
            self._snapshots.download(name, folder / name)
            yield folder / name

    @contextmanager
    def saving_snapshot(self, name: str) -> Iterator[tuple[Path, Callable[[], object]]]:
        """Leave a marker first. If that is gone after the upload, there was an erasure."""
        marker = f"saving-{secrets.token_hex(8)}"

        def keep() -> None:
            self._snapshots.upload(name, folder / name)
            if self._snapshots.size(marker) is None:
                raise OSError("records were erased meanwhile")

        with self._reached(), leftovers.temporary_folder() as folder:
            self._snapshots.write(marker, b"")
            try:
                yield folder / name, keep
            finally:
                self._snapshots.delete(marker)

    def delete_snapshot(self, name: str) -> None:
        self._snapshots.delete(name)

    def discard_snapshots(self) -> None:
        with self._reached():
            # The second pass takes a save that found its marker before the first deleted that.
            for _ in range(2):
                if not (names := self._snapshots.listed()):
                    return
                self._snapshots.delete(*names)

    def clear_leftovers(self) -> None:
        """Do nothing, since an object appears whole or not at all."""

    def _json(self, name: str) -> Any:
        with self._reached(), suppress(FileNotFoundError):
            try:
                return json.loads(self._objects.read(name))
            except ValueError:
                raise InputError(f"{self.place_of(name)} is damaged. Restore it.") from None
        return None

    @contextmanager
    def _reached(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailableError(
                f"Cannot use {self}: {str(error).rstrip('.')}. "
                "Check the URI, the endpoint and the credentials."
            ) from None
