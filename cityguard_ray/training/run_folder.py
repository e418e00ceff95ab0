"""A run's folder: `run.json`, `history.json`, `tensorboard/`, `checkpoints/` and `model/`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cityguard_ray.errors import ConflictError, InputError, some_of
from cityguard_ray.files import read_json, read_versioned, write_json
from cityguard_ray.runtime import storage
from cityguard_ray.settings import Settings, flatten
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.history import Epoch, write_curves
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.resuming import require_new_or_resumed

FORMAT_VERSION = 1
_MAY_CHANGE = (
    "cache_mb",
    "compile",
    "device",
    "max_failures",
    "precision",
    "start",  # The model itself is compared.
    "validate_every",
    "winograd",
)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def started(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def finished(self) -> bool:
        return (self.model / "model.json").is_file()

    def description(self) -> dict[str, Any]:
        return read_versioned(self.path / "run.json", "run", FORMAT_VERSION)

    def config(self) -> TrainConfig:
        return TrainConfig.checked(**self.description()["config"])

    def history(self) -> dict[str, Any]:
        file = self.path / "history.json"
        return read_json(file) if file.is_file() else {"epochs": [], "margins": []}

    def save_history(self, epochs: list[dict[str, Any]], margins: Sequence[float] = ()) -> None:
        write_json(self.path / "history.json", {"epochs": epochs, "margins": list(margins)})
        write_curves(self.path / "tensorboard", [Epoch.of(record) for record in epochs])

    def require_usable(self, resume: bool) -> None:
        require_new_or_resumed(self.path, self.started, resume)

    @contextmanager
    def claim(self, plan: Plan, data: Sequence[Path | str]) -> Iterator[None]:
        """Describe a new run, or check that an old one is the same, and keep others out."""
        if self.started:
            require_unchanged(self.path, changes_since(self.description(), describe(plan, data)))
        else:
            description = {"format_version": FORMAT_VERSION, **describe(plan, data)}
            write_json(self.path / "run.json", description)
        with locked(self.path):
            yield


def describe(plan: Plan, data: Sequence[Path | str]) -> dict[str, Any]:
    return {
        "data": [storage.locate(Path(path).resolve()).name for path in data],
        "data_digest": plan.data_digest(),
        "levels": plan.levels,
        "parent": plan.parent,
        "code": plan.code_digests(),
        "config": plan.config.model_dump(mode="json"),
        "further": plan.further_settings(),
    }


def changed_settings(before: Settings, now: Settings) -> list[str]:
    """Those that bear on the result."""
    old, new = (dict(flatten(config.model_dump())) for config in (before, now))
    return [name for name in new if new[name] != old[name] and name not in _MAY_CHANGE]


def changes_since(
    before: dict[str, Any], given: dict[str, Any], kind: type[Settings] = TrainConfig
) -> list[str]:
    """List what keeps the work that was described `before` from being resumed as now `given`."""
    first, latest = (kind.checked(**each["config"]) for each in (before, given))
    changed = changed_settings(first, latest)
    if "divergence" not in before["config"].get("loss", {}).get("act", {}):  # Not yet a setting.
        changed = [name for name in changed if name != "loss.act.divergence"]
    further = before.get("further", {})
    changed += [name for name, v in given.get("further", {}).items() if further.get(name, v) != v]
    if not changed and given["data_digest"] != before["data_digest"]:  # Settings may choose rows.
        changed.append("the training data")
    if given["parent"] != before["parent"]:
        changed.append("the model to start from")
    old, now = before.get("code", {}), given.get("code", {})
    changed += [f"your {part}" for part in old | now if old.get(part) != now.get(part)]
    return changed


def require_unchanged(folder: Path, changed: Sequence[str]) -> None:
    if changed:
        raise ConflictError(
            f"{folder} cannot be resumed, since {some_of(changed)} changed. "
            "Repeat it as it began, with `resume=True`, or choose another `out=...`."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ConflictError(f"Another process is training {folder}. Wait for it.") from None
    with lock:
        yield


def config_of_model(model: Path | str) -> TrainConfig:
    """The settings of the run that a model came from."""
    model = Path(model).expanduser()
    for run in (RunFolder(model), RunFolder(model.absolute().parent)):
        if run.started:
            return run.config()
    raise InputError(
        f"{model} is not inside its run, so its settings are unknown. Give `recipe=...`."
    )
