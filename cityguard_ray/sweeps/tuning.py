"""The Ray Tune shell. Tune places, retries and stops trials; the sweep's record is the truth."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from cityguard_ray.errors import CityGuardError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.model.folder import load_model
from cityguard_ray.runtime import cluster, storage
from cityguard_ray.runtime.capacity import Resources
from cityguard_ray.sweeps.folder import SweepRecord
from cityguard_ray.sweeps.search import Trial, next_trial, trial_count, waiting_trials
from cityguard_ray.sweeps.space import SearchConfig
from cityguard_ray.sweeps.trial import assess, train_here
from cityguard_ray.training.job import run_on_cluster
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.run_folder import RunFolder

_QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
_COORDINATOR = {"memory": float(1 << 26)}  # Takes no CPU from the Train workers that it starts.


@dataclass(frozen=True)
class Work:
    """What all trials share. With `distributed`, each is a Ray Train run."""

    plan: Plan
    options: SearchConfig
    trials: storage.Location
    resources: Resources
    distributed: bool


def run_trials(
    work: Work, record: SweepRecord, parallel: int, on_change: Callable[[Trial], None]
) -> None:
    """Run the record's unfinished trials, then new ones until it has enough."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # Failures go to the record.
    trainable = tune.with_parameters(_trial, work=work)
    bundle = _COORDINATOR if work.distributed else work.resources
    with tempfile.TemporaryDirectory() as scratch, cluster.environment(_QUIET):
        tune.run(
            tune.with_resources(trainable, tune.PlacementGroupFactory([dict(bundle)])),
            search_alg=_Proposals(record, on_change),
            scheduler=EarlyStopping(record, on_change),
            callbacks=[_Failures(record, on_change)],
            num_samples=-1,
            max_concurrent_trials=parallel,
            max_failures=record.base.max_failures,
            reuse_actors=not work.distributed,  # A Train run ends with the actor that began it.
            raise_on_failed_trial=False,
            storage_path=scratch,
            verbose=0,
        )


def _trial(given: dict[str, Any], work: Work) -> dict[str, Any]:
    def scores(epochs: list[dict[str, Any]]) -> list[float]:
        return [epoch["validation"][work.options.epoch_metric] for epoch in epochs]

    def on_history(epochs: list[dict[str, Any]]) -> None:
        if 0 < len(epochs) < plan.config.epochs:  # Stopping after the last would gain nothing.
            tune.report({"scores": scores(epochs)})

    torch.set_num_threads(int(work.resources["CPU"]))
    keep_freed_memory()
    device = torch.device("cuda" if "GPU" in work.resources and not work.distributed else "cpu")
    try:
        changes = dict(given["settings"]) | {"validate_every": 1}
        plan = work.plan.variant(work.plan.config.updated(changes))
        run = RunFolder((work.trials / str(given["number"])).fetch())
        if not run.finished and work.distributed:
            run_on_cluster(plan, run, work.resources, on_history=on_history)
        elif not run.finished:
            train_here(plan, run, device, on_history)
        for location in plan.data:
            location.fetch()
        found = assess(Encoder(load_model(run.model), device), plan.held_out, work.options)
        storage.remove(run.path / storage.CHECKPOINTS)
    except CityGuardError as error:  # Raising would make Tune retry what can only fail again.
        return {"outcome": [{"status": "failed", "error": str(error)}]}
    return {"outcome": [found | {"status": "finished", "scores": scores(run.history()["epochs"])}]}


class _Proposals(Searcher):
    def __init__(self, record: SweepRecord, on_change: Callable[[Trial], None]) -> None:
        super().__init__(metric="scores", mode="max")
        self.record, self.on_change = record, on_change
        self.waiting = waiting_trials(record.space, record.trials)

    def suggest(self, trial_id: str) -> Any:
        record = self.record
        if self.waiting:
            trial = self.waiting.pop(0)
            trial.status, trial.error = "running", None
        elif len(record.trials) < trial_count(record.space):
            record.trials.append(trial := next_trial(record.space, record.base, record.trials))
        else:
            return Searcher.FINISHED
        self.on_change(trial)
        settings = trial.settings | {"seed": trial.seed}
        return {"number": trial.number, "settings": list(settings.items())}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The next proposal reads the record."""


class EarlyStopping(FIFOScheduler):
    """Records each report, and asks ASHA about it under a name that outlasts an interruption."""

    def __init__(self, record: SweepRecord, on_change: Callable[[Trial], None]) -> None:
        super().__init__()
        self.record, self.on_change = record, on_change
        options = record.space.options
        longest = max(c.epochs for c in (record.base, *record.space.extremes(record.base)))
        self.asha = ASHAScheduler(
            time_attr="epoch",
            metric="score",
            mode="max",
            max_t=max(longest, options.grace),
            grace_period=options.grace,
            reduction_factor=options.reduction,
            stop_last_trials=False,
        )
        for trial in record.trials:
            for epoch, score in enumerate(trial.scores, 1):
                self._ask(trial, epoch, score)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        own = self.record.trials[trial.config["number"] - 1]
        self.hear(own, result)
        return self.CONTINUE if own.status == "running" else self.STOP

    def hear(self, own: Trial, result: dict[str, Any]) -> None:
        if "outcome" in result:
            vars(own).update(*result["outcome"])  # In a list, which Tune does not flatten.
            own.error = own.error and storage.named(own.error)
        else:
            own.scores = result["scores"]
            verdict = self._ask(own, len(own.scores), own.scores[-1])
            if verdict == self.STOP and self.record.space.stops_early:
                own.status = "stopped"
        self.on_change(own)

    def _ask(self, trial: Trial, epoch: int, score: float) -> str:
        known_as: Any = SimpleNamespace(trial_id=trial.number)
        no_controller: Any = None
        self.asha.on_trial_add(no_controller, known_as)
        return self.asha.on_trial_result(no_controller, known_as, {"epoch": epoch, "score": score})


class _Failures(tune.Callback):
    def __init__(self, record: SweepRecord, on_change: Callable[[Trial], None]) -> None:
        self.record, self.on_change = record, on_change

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        own = self.record.trials[trial.config["number"] - 1]
        lines = str(trial.get_pickled_error() or trial.get_error() or "").strip().splitlines()
        own.status, own.error = "failed", lines[-1] if lines else "Its process was lost."
        self.on_change(own)
