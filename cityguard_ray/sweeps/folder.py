"""A sweep's folder holds `sweep.json`, `trials/N/` and, at the end, `best.yaml`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.files import atomic
from cityguard_ray.settings import Settings
from cityguard_ray.sweeps.space import Space
from cityguard_ray.sweeps.trials import Trial
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.runs.job_folder import JobFolder
from cityguard_ray.training.runs.run_folder import RunFolder, changes_since

OUTSIDE_EPSILON = (
    "Tuning on private data is outside the ε. These scores carry no noise, so they and the "
    "settings chosen by them can reveal something about the people in the data."
)
_MAY_CHANGE = ("trials", "parallel", "early_stopping")


@dataclass
class SweepRecord:
    """The record is what `sweep.json` holds."""

    origin: dict[str, Any]  # The data and the settings that all trials start from.
    people: int  # Held out, or in adapting the tracks.
    space: Space
    trials: list[Trial]

    @property
    def base(self) -> TrainConfig | AdaptConfig:
        kind = AdaptConfig if self.space.options.job == "adapt" else TrainConfig
        return kind.checked(**self.origin["config"])


class SweepFolder(JobFolder):
    KIND, VERSION = "sweep", 1

    @property
    def best(self) -> Path:
        return self.path / "best.yaml"

    def trial(self, number: int) -> RunFolder:
        return RunFolder(self.location / "trials" / str(number))

    def read(self) -> SweepRecord:
        document = self.description()
        trials = [Trial(**trial) for trial in document["trials"]]
        space = Space.parse(document["space"])
        return SweepRecord(document["origin"], document["people"], space, trials)

    def write(self, record: SweepRecord) -> None:
        document = {
            "origin": record.origin,
            "people": record.people,
            "space": record.space.document(),
            "trials": [asdict(trial) for trial in record.trials],
        }
        self.describe(document)

    @contextmanager
    def claim(self, record: SweepRecord) -> Iterator[SweepRecord]:
        """Begin a record, or check that the old one is of the same sweep, and keep others out."""
        space = record.space
        if not self.started:
            self.write(record)
        with self.locked():
            old = self.read()
            before, now = old.space.document(), space.document()
            changed = [n for n in now if now[n] != before[n] and n not in _MAY_CHANGE]
            changed += ["search"] * (old.space.is_grid != space.is_grid)
            self.require_unchanged(
                changed or changes_since(old.origin, record.origin, type(record.base))
            )
            record.trials = old.trials
            yield record

    def write_best(self, config: Settings, number: int, job: str) -> None:
        """Every setting is written out, so that a later change of a recipe cannot alter it."""
        with atomic(self.best) as scratch:
            scratch.write_text(
                f"# Trial {number} of a sweep, for `cityguard {job} --config`.\n"
                f"# {OUTSIDE_EPSILON}\n"
                + yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False),
                "utf-8",
            )
        self.location.at(self.best).upload()
