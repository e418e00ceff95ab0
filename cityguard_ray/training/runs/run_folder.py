"""A run's folder: `run.json`, `history.json`, `tensorboard/`, `checkpoints/` and `model/`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cityguard_ray.errors import InputError
from cityguard_ray.files import read_json
from cityguard_ray.settings import Settings, flatten
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.runs.history import Epoch, write_curves
from cityguard_ray.training.runs.job_folder import JobFolder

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


class RunFolder(JobFolder):
    KIND, VERSION = "run", 1

    def config(self) -> TrainConfig:
        return TrainConfig.checked(**self.description()["config"])

    def history(self) -> dict[str, Any]:
        file = self.path / "history.json"
        return read_json(file) if file.is_file() else {"epochs": [], "margins": []}

    def save_history(self, epochs: list[dict[str, Any]], margins: Sequence[float] = ()) -> None:
        self.write_json("history.json", {"epochs": epochs, "margins": list(margins)})
        for file in write_curves(self.path / "tensorboard", [Epoch.of(each) for each in epochs]):
            self.location.at(file).upload()

    @contextmanager
    def claim(self, plan: Plan) -> Iterator[None]:
        """Describe a new run, or check that an old one is the same, and keep others out."""
        if self.started:
            self.require_unchanged(changes_since(self.description(), description_of(plan)))
        else:
            self.describe(description_of(plan))
        with self.locked():
            yield


def description_of(plan: Plan) -> dict[str, Any]:
    return {
        "data": [str(location.at(location.path.resolve())) for location in plan.data],
        "data_digest": plan.data_digest(),
        "levels": plan.levels,
        "parent": plan.parent,
        "code": plan.code_digests(),
        "config": plan.config.model_dump(mode="json"),
        "further": plan.further_settings(),
    }


def changed_settings(before: Settings, now: Settings) -> list[str]:
    """List the changed settings that bear on the result."""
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


def config_of_model(model: Path | str) -> TrainConfig:
    """The settings of the run that a model came from."""
    model = Path(model).expanduser()
    for run in (RunFolder(model), RunFolder(model.absolute().parent)):
        if run.started:
            return run.config()
    raise InputError(
        f"{model} is not inside its run, so its settings are unknown. Give `recipe=...`."
    )
