"""Run a sweep's trials with Ray Tune.

Tune's own state lasts only while a sweep is interrupted, and only for this version of Ray. Without
it a sweep goes on from its record, which is all that a released or a finished one has.
"""

import logging
import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.repeater import TRIAL_INDEX

from cityguard_ray.errors import CityGuardError
from cityguard_ray.files import read_json
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.runtime import cluster
from cityguard_ray.runtime.capacity import Resources
from cityguard_ray.runtime.storage import CHECKPOINTS, Location
from cityguard_ray.settings import Settings
from cityguard_ray.sweeps.folder import SweepFolder, SweepRecord
from cityguard_ray.sweeps.search import EPOCH, SCORE, searcher
from cityguard_ray.sweeps.space import Space
from cityguard_ray.sweeps.trials import Trial, known_trials, trial_count, trials_at
from cityguard_ray.sweeps.work import Work
from cityguard_ray.training.runs.tracking import Tracker, tune_callbacks

_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "2",
}
_EXPERIMENT = "tune"
_COORDINATOR = {"memory": float(1 << 26)}  # Takes no CPU from the Train workers that it starts.
_running: ContextVar["Experiment"] = ContextVar("experiment")


@dataclass
class Experiment:
    """An experiment is one command's share of a sweep. `on_change` hears of each change."""

    work: Work
    folder: SweepFolder
    record: SweepRecord
    resources: Resources
    parallel: int
    on_change: Callable[[Trial], None]
    log_to: Tracker | None = None
    ended: set[int] = field(default_factory=set)  # The trials that need not run again now.

    def run(self) -> None:
        """Finish what was interrupted, then run the known trials, and then search for more."""
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # Failures go to the record.
        space, base, trials = self.record.space, self.record.base, self.record.trials
        _running.set(self)
        with cluster.environment(_ENVIRONMENT):
            if restored := self._restored():
                self._fit(restored)
            if known := [
                t for t in known_trials(space, base, trials) if t.number not in self.ended
            ]:
                grid = tune.grid_search([_config_of(trial, space) for trial in known])
                self._fit(self._new({"known": grid}))
            if (left := trial_count(space) - len(trials)) > 0:
                self._fit(
                    self._new(None, search_alg=searcher(space, base, trials), num_samples=left)
                )

    def hear(self, config: Mapping[str, Any], **changes: Any) -> Trial:
        """Change the record of the trial that Tune knows by `config`."""
        trials, named = self.record.trials, _trial_of(config, self.record.space, self.record.base)
        if not (trial := next((each for each in trials if each.number == named.number), None)):
            trials.append(trial := named)
            trials.sort(key=lambda each: each.number)
        vars(trial).update(changes)
        if trial.status != "running":
            self.ended.add(trial.number)
        self.on_change(trial)
        return trial

    def _new(self, param_space: dict[str, Any] | None, **search: Any) -> tune.Tuner:
        space, base = self.record.space, self.record.base
        scheduler = ASHAScheduler(
            time_attr=EPOCH,
            metric=SCORE,
            mode="max",
            max_t=max(space.options.grace, *(c.epochs or 0 for c in (base, *space.extremes(base)))),
            grace_period=space.options.grace,
            reduction_factor=space.options.reduction,
            stop_last_trials=False,
        )
        filesystem, path = self.folder.checkpoints.filesystem()
        self._state.remove()
        self.folder.write_json(f"{CHECKPOINTS}/{_EXPERIMENT}/terms.json", self._terms)
        return tune.Tuner(
            self._trainable(),
            param_space=param_space,
            tune_config=tune.TuneConfig(
                scheduler=scheduler if space.stops_early else None,
                max_concurrent_trials=self.parallel,
                reuse_actors=not self.work.distributed,  # A Train run ends with its actor.
                **search,
            ),
            run_config=tune.RunConfig(
                name=_EXPERIMENT,
                storage_path=path,
                storage_filesystem=filesystem,
                callbacks=[_Recorder(), *tune_callbacks(self.log_to, self.folder.path.name)],
                failure_config=tune.FailureConfig(max_failures=base.max_failures),
                verbose=0,
            ),
        )

    def _restored(self) -> tune.Tuner | None:
        """Return the interrupted experiment, if it is of these terms and knows every trial."""
        filesystem, path = self._state.filesystem()
        terms = (self._state / "terms.json").fetch(missing_ok=True)
        if not (terms.is_file() and read_json(terms) == self._terms):
            return None
        try:
            tuner = tune.Tuner.restore(path, self._trainable(), storage_filesystem=filesystem)
            # The Tuner's results have no settings for a trial that has not yet reported.
            saved = tune.ExperimentAnalysis(path, storage_filesystem=filesystem)
        except Exception:  # It was interrupted before Tune had saved anything.
            return None
        space, base = self.record.space, self.record.base
        configs = saved.get_all_configs().values()
        newest = max((_trial_of(config, space, base).number for config in configs), default=0)
        return tuner if all(trial.number <= newest for trial in self.record.trials) else None

    def _fit(self, tuner: tune.Tuner) -> None:
        tuner.fit()
        self._state.remove()

    def _trainable(self) -> Any:
        work = self.work
        given = {"work": work, "space": self.record.space, "folder": self.folder}
        bundle = _COORDINATOR if work.distributed else self.resources
        return tune.with_resources(
            tune.with_parameters(_run_trial, **given, resources=self.resources),
            tune.PlacementGroupFactory([dict(bundle)]),
        )

    @property
    def _state(self) -> Location:
        return self.folder.checkpoints / _EXPERIMENT

    @property
    def _terms(self) -> dict[str, Any]:
        """Return what a restored experiment cannot change."""
        space, resources = self.record.space.document(), dict(self.resources)
        return {"ray": ray.__version__, "space": space, "log_to": self.log_to, "each": resources}


def _config_of(trial: Trial, space: Space) -> dict[str, Any]:
    turn = (trial.number - 1) % max(1, len(space.options.seeds))
    return {"point": trial.point, "settings": trial.settings, TRIAL_INDEX: turn}


def _trial_of(config: Mapping[str, Any], space: Space, base: Settings) -> Trial:
    given = config.get("known", config)
    return trials_at(given["point"], given["settings"], space, base)[given.get(TRIAL_INDEX, 0)]


def _run_trial(
    config: dict[str, Any], work: Work, space: Space, folder: SweepFolder, resources: Resources
) -> dict[str, Any]:
    def on_scores(scores: list[float]) -> None:
        tune.report({EPOCH: len(scores), SCORE: scores[-1], "scores": scores})

    torch.set_num_threads(int(resources["CPU"]))
    keep_freed_memory()
    trial = _trial_of(config, space, work.base)
    try:
        (run := folder.trial(trial.number)).location.fetch(missing_ok=True)
        outcome = work.run(trial, run, space.options, resources, on_scores)
    except CityGuardError as error:  # Raising would make Tune retry what can only fail again.
        return {SCORE: math.nan, "outcome": [{"status": "failed", "error": str(error)}]}
    # The outcome is in a list, which Tune does not flatten.
    return {
        SCORE: outcome["result"][space.options.metric],
        "outcome": [outcome | {"status": "finished"}],
    }


class _Recorder(tune.Callback):
    """This keeps the record.

    It has no state, since a restored experiment brings its old callbacks.
    """

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        _running.get().hear(trial.config, status="running", error=None)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        (changes,) = result.get("outcome") or [{"scores": result["scores"]}]
        _running.get().hear(trial.config, **changes)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if "outcome" not in trial.last_result:
            _running.get().hear(trial.config, status="stopped", scores=trial.last_result["scores"])

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        lines = str(trial.get_pickled_error() or trial.get_error() or "").strip().splitlines()
        cause = lines[-1] if lines else "Its process was lost."
        _running.get().hear(trial.config, status="failed", error=cause)
