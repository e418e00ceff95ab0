"""Number a sweep's trials, and find those that are still to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cityguard_ray.settings import Settings, flatten
from cityguard_ray.sweeps.space import Config, Space


@dataclass
class Trial:
    """One training run. Trials of one `point` share their settings, and differ in their seed."""

    number: int
    point: int
    settings: dict[str, Any]
    seed: int
    status: Literal["running", "finished", "stopped", "failed"] = "running"
    scores: list[float] = field(default_factory=list)  # After each epoch, before calibration.
    result: dict[str, float] | None = None
    release: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None

    def config(self, base: Config) -> Config:
        return base.updated(self.settings | {"seed": self.seed})


def trials_at(point: int, changes: Mapping[str, Any], space: Space, base: Settings) -> list[Trial]:
    """Return a point's trials, one for each seed. What `changes` leaves out is as in `base`."""
    own = dict(flatten(base.model_dump(mode="json")))
    settings = {name: changes.get(name, own[name]) for name in space.names}
    seeds = space.options.seeds or (own["seed"],)
    return [Trial(point * len(seeds) + n, point, settings, seed) for n, seed in enumerate(seeds, 1)]


def by_point(trials: list[Trial]) -> list[list[Trial]]:
    points: dict[int, list[Trial]] = {}
    for trial in trials:
        points.setdefault(trial.point, []).append(trial)
    return list(points.values())


def trial_count(space: Space) -> int:
    return space.size * max(1, len(space.options.seeds))


def known_trials(space: Space, base: Settings, trials: list[Trial]) -> list[Trial]:
    """Return the trials still to run that need no search: a grid's, and those that were proposed.

    Optuna's first point is the recipe itself, for the others to beat. Interrupted and failed trials
    run again, and without early stopping so do the stopped ones.
    """
    proposed = [runs[0].settings for runs in by_point(trials)]
    points = space.grid() if space.is_grid else proposed or [{}]
    ended = ("finished", "stopped") if space.stops_early else ("finished",)
    done = {trial.number for trial in trials if trial.status in ended}
    every = (t for point, each in enumerate(points) for t in trials_at(point, each, space, base))
    return [trial for trial in every if trial.number not in done]
