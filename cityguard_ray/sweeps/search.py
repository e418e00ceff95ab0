"""Which trial comes next. It follows from the trials so far, so a sweep resumes from its record."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import optuna
from optuna import distributions
from optuna.trial import TrialState

from cityguard_ray.settings import flatten
from cityguard_ray.sweeps.space import Range, Space
from cityguard_ray.training.config import TrainConfig

_RANDOM_POINTS = 5  # Before Optuna's model of the scores takes over.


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

    def config(self, base: TrainConfig) -> TrainConfig:
        return base.updated(self.settings | {"seed": self.seed})


def by_point(trials: list[Trial]) -> list[list[Trial]]:
    points: dict[int, list[Trial]] = {}
    for trial in trials:
        points.setdefault(trial.point, []).append(trial)
    return list(points.values())


def trial_count(space: Space) -> int:
    return space.size * max(1, len(space.options.seeds))


def waiting_trials(space: Space, trials: list[Trial]) -> list[Trial]:
    """Interrupted and failed trials run again. Without early stopping, so do the stopped ones."""
    ended = ("finished", "stopped") if space.stops_early else ("finished",)
    return [trial for trial in trials if trial.status not in ended]


def next_trial(space: Space, base: TrainConfig, trials: list[Trial]) -> Trial:
    seeds = space.options.seeds or (base.seed,)
    point, turn = divmod(len(trials), len(seeds))
    own = dict(flatten(base.model_dump(mode="json")))
    settings = {name: own[name] for name in space.names}
    if turn:
        settings = trials[-1].settings
    elif space.is_grid:
        settings |= space.grid()[point]
    elif point:  # The first trial is the recipe itself, for the others to beat.
        settings = _ask_optuna(space, base, trials)
    return Trial(len(trials) + 1, point, settings, seeds[turn])


def _ask_optuna(space: Space, base: TrainConfig, trials: list[Trial]) -> dict[str, Any]:
    (block,) = space.blocks
    domains = {name: _domain(name, values, base) for name, values in block.items()}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=_RANDOM_POINTS, seed=(base.seed * 10_007 + len(trials)) % 2**32
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for runs in by_point(trials):
        outcome: dict[str, Any] = {"state": TrialState.FAIL}
        if all(run.result for run in runs):
            outcome = {"value": fmean(r.result[space.options.metric] for r in runs if r.result)}
        elif runs[0].status == "stopped":
            curve = dict(enumerate(runs[0].scores))
            outcome = {"state": TrialState.PRUNED, "intermediate_values": curve}
        try:
            params = {
                name: value if isinstance(values := block[name], Range) else values.index(value)
                for name, value in runs[0].settings.items()
            }
            study.add_trial(optuna.create_trial(params=params, distributions=domains, **outcome))
        except (ValueError, TypeError):
            continue  # The recipe's own values may lie outside the space.
    for _ in range(100):  # Among lists alone, Optuna often proposes what has been run.
        settings = {
            name: _rounded(value, values)
            if isinstance(values := block[name], Range)
            else values[value]
            for name, value in study.ask(domains).params.items()
        }
        if all(settings != trial.settings for trial in trials):
            break
        study.sampler = optuna.samplers.RandomSampler(len(study.trials))
    return settings


def _domain(name: str, values: list[Any] | Range, base: TrainConfig) -> Any:
    if not isinstance(values, Range):  # By position, since a value may itself be a list.
        return distributions.CategoricalDistribution(range(len(values)))
    if isinstance(dict(flatten(base.updated({name: values.high}).model_dump()))[name], int):
        return distributions.IntDistribution(int(values.low), int(values.high), values.log)
    return distributions.FloatDistribution(values.low, values.high, values.log)


def _rounded(value: float, within: Range) -> float:
    """Three digits read well in a recipe."""
    if isinstance(value, int):
        return value
    return min(max(float(f"{value:.3g}"), within.low), within.high)
