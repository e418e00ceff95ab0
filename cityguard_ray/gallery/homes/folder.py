"""A folder holds `gallery.json`, the journal, models, snapshots and perhaps the store."""

import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from cityguard_ray.files import atomic, read_json, read_versioned, require_free, write_json
from cityguard_ray.gallery.store.journals.journal import Journal
from cityguard_ray.runtime import leftovers

SETTINGS = "gallery.json"
MODEL_FOLDER = re.compile(r"model(-\d+)?")
_ERASING = f"{leftovers.PARTIAL}erasing-"


class Folder:
    """A folder is the home of a gallery on a disk. `Bucket` has the same methods."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()

    def __str__(self) -> str:
        return str(self.path)

    def place_of(self, name: str) -> str:
        """Say where one of the gallery's files is, for a message."""
        return str(self.path / name)

    def require_free(self) -> None:
        require_free(self.path)

    @contextmanager
    def creating(self) -> Iterator[Self]:
        """Yield a new folder with an empty journal, which becomes this home on success."""
        with atomic(self.path) as scratch:
            yield type(self).begun(scratch)

    @classmethod
    def begun(cls, path: Path) -> Self:
        """Make a folder with an empty journal."""
        path.mkdir(mode=0o700)
        (path / "journal").touch(mode=0o600)
        return cls(path)

    def read_settings(self, version: int) -> dict[str, Any]:
        return read_versioned(self.path / SETTINGS, "gallery", version)

    def write_settings(self, document: dict[str, Any]) -> None:
        write_json(self.path / SETTINGS, document, like=self.path)

    def journal(self, sign: Callable[..., str]) -> Journal:
        return Journal(self.path / "journal", sign)

    def models(self) -> list[str]:
        """List the folders of the models that are here."""
        return [path.name for path in self.path.iterdir() if MODEL_FOLDER.fullmatch(path.name)]

    def model(self, name: str) -> Path:
        """Return a model's folder on this machine. It does not exist if the model is missing."""
        return self.path / name

    def card(self, model: str) -> dict[str, Any]:
        """Read a model's card alone, since loading the model takes seconds."""
        file = self.path / model / "model.json"
        return read_json(file) if file.is_file() else {}

    def copy_model(self, source: Path, name: str) -> None:
        """Copy a model folder's files, without its reports."""
        with atomic(self.path / name, like=self.path) as target:
            target.mkdir()
            for file in filter(Path.is_file, source.iterdir()):
                shutil.copyfile(file, target / file.name)

    def delete_model(self, name: str) -> None:
        shutil.rmtree(self.path / name, ignore_errors=True)

    def has_snapshot(self, name: str) -> bool:
        return self._snapshot(name).exists()

    @contextmanager
    def snapshot(self, name: str) -> Iterator[Path]:
        """Yield a snapshot's file on this machine."""
        yield self._snapshot(name)

    @contextmanager
    def saving_snapshot(self, name: str) -> Iterator[tuple[Path, Callable[[], object]]]:
        """Yield a file to write, and what keeps it. That fails after `discard_snapshots`."""
        target = self._snapshot(name)
        with ExitStack() as stack:
            scratch = target.with_name(".unwritable")
            with suppress(OSError):
                target.parent.mkdir(exist_ok=True)
                scratch = stack.enter_context(leftovers.scratch_folder(target.parent))
            yield scratch / "file", lambda: (scratch / "file").replace(target)

    def delete_snapshot(self, name: str) -> None:
        self._snapshot(name).unlink(missing_ok=True)

    def discard_snapshots(self) -> None:
        """Delete them all. Renaming their folder first also takes the saves that are under way."""
        with suppress(FileNotFoundError):
            (self.path / "snapshots").rename(self.path / f"{_ERASING}{secrets.token_hex(4)}")
        self._clear_erased()

    def clear_leftovers(self) -> None:
        """Remove what a killed write, save or erasure left."""
        for folder in (self.path, self.path / "snapshots"):
            leftovers.clear_own(folder)
        self._clear_erased()

    def _clear_erased(self) -> None:
        for folder in self.path.glob(f"{_ERASING}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def _snapshot(self, name: str) -> Path:
        return self.path / "snapshots" / name
