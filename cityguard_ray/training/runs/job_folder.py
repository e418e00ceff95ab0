"""The folders of runs, sweeps and federations share this base.

Asking imports no torch.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from cityguard_ray.errors import ConflictError, some_of
from cityguard_ray.files import read_versioned, require_free, write_json
from cityguard_ray.runtime.storage import CHECKPOINTS, Place, locate


class JobFolder:
    """A job's folder holds its description, checkpoints and model.

    What is written here goes to its URI too.
    """

    KIND: ClassVar[str]  # The description is KIND.json.
    VERSION: ClassVar[int]

    def __init__(self, place: Place) -> None:
        self.location = locate(place).absolute()
        self.path, self.checkpoints = self.location.path, self.location / CHECKPOINTS
        self.model = self.path / "model"

    def __str__(self) -> str:
        return str(self.location)

    @property
    def started(self) -> bool:
        return (self.path / f"{self.KIND}.json").is_file()

    @property
    def finished(self) -> bool:
        return (self.model / "model.json").is_file()

    def description(self) -> dict[str, Any]:
        return read_versioned(self.path / f"{self.KIND}.json", self.KIND, self.VERSION)

    def describe(self, description: dict[str, Any]) -> None:
        """Write the description, by which the job counts as started."""
        self.write_json(f"{self.KIND}.json", {"format_version": self.VERSION, **description})

    def write_json(self, name: str, document: object) -> None:
        write_json(self.path / name, document)
        (self.location / name).upload()

    def write_model(self, write: Callable[[Path], object]) -> None:
        """Let `write` make the model folder, in place of one whose upload was cut short."""
        (model := self.location / "model").remove()
        write(model.path)
        model.upload()

    def require_usable(self, resume: bool) -> None:
        require_new_or_resumed(self.location, self.started, resume)

    def require_unchanged(self, changed: Sequence[str]) -> None:
        if changed:
            raise ConflictError(
                f"{self} cannot be resumed, since {some_of(changed)} changed. "
                "Repeat it as it began, with `resume=True`, or choose another `out=...`."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep the other processes of this machine out."""
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise ConflictError(f"Another process is training {self}. Wait for it.") from None
        with lock:
            yield


def require_new_or_resumed(folder: Place, started: bool, resume: bool) -> None:
    """Refuse a folder that holds anything, unless its job was started and is to be resumed."""
    if not (resume and started):
        remedy = "Pass `resume=True` to continue it, or choose" if started else "Choose"
        require_free(folder, f"{remedy} another `out=...`.")
