"""Search a space with Ray Tune's Optuna search, starting from a sweep's earlier trials."""

from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any

import optuna
from optuna import distributions
from ray.tune.search import Repeater, Searcher
from ray.tune.search.optuna import OptunaSearch

from cityguard_ray.settings import Settings, flatten
from cityguard_ray.sweeps.space import Range, Space
from cityguard_ray.sweeps.trials import Trial, by_point

SCORE, EPOCH = "score", "epoch"  # A trial reports both after each epoch, and at its end the first.
_RANDOM_POINTS = 5  # Before Optuna's model of the scores takes over.


def searcher(space: Space, base: Settings, trials: list[Trial]) -> Searcher:
    """Return a search whose proposals hold a `point` and its `settings`, once for each seed."""
    search, seeds = _SettingsSearch(space, base, trials), len(space.options.seeds)
    return Repeater(search, seeds) if seeds > 1 else search


class _SettingsSearch(OptunaSearch):
    """This numbers Optuna's proposals, and turns them into settings."""

    def __init__(self, space: Space, base: Settings, trials: list[Trial]) -> None:
        (self.block,), points = space.blocks, by_point(trials)
        self.next_point, own = len(points), dict(flatten(base.model_dump()))
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = (own["seed"] * 10_007 + len(trials)) % 2**32
        super().__init__(
            {name: _domain(name, values, base) for name, values in self.block.items()},
            metric=SCORE,
            mode="max",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_POINTS, seed=seed),
        )
        for runs in points:
            with suppress(ValueError, TypeError):  # The recipe's values may lie outside the space.
                self._remember(runs, space.options.metric)

    def suggest(self, trial_id: str) -> dict[str, Any]:
        settings = {
            name: _rounded(value, values) if isinstance(values, Range) else values[value]
            for name, value in (super().suggest(trial_id) or {}).items()
            for values in [self.block[name]]
        }
        self.next_point += 1
        return {"point": self.next_point - 1, "settings": settings}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if EPOCH in result:
            super().on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Count a trial that was stopped as pruned, since an epoch's score is not a final one."""
        super().on_trial_complete(trial_id, None if EPOCH in (result or {}) else result, error)

    def _remember(self, runs: list[Trial], metric: str) -> None:
        first, results = runs[0], [run.result[metric] for run in runs if run.result]
        if len(results) == len(runs):
            self.add_evaluated_point(self._parameters(first.settings), fmean(results))
        elif first.status == "stopped":
            self.add_evaluated_point(
                self._parameters(first.settings), first.scores[-1], False, True, first.scores
            )

    def _parameters(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value if isinstance(values := self.block[name], Range) else values.index(value)
            for name, value in settings.items()
        }


def _domain(name: str, values: list[Any] | Range, base: Settings) -> Any:
    if not isinstance(values, Range):  # By position, since a value may itself be a list.
        return distributions.CategoricalDistribution(range(len(values)))
    if isinstance(dict(flatten(base.updated({name: values.high}).model_dump()))[name], int):
        return distributions.IntDistribution(int(values.low), int(values.high), values.log)
    return distributions.FloatDistribution(values.low, values.high, values.log)


def _rounded(value: float, within: Range) -> float:
    """Keep three digits, which read well in a recipe."""
    if isinstance(value, int):
        return value
    return min(max(float(f"{value:.3g}"), within.low), within.high)
