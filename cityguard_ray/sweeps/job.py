"""`sweep`: from data and a space to a table, a Pareto front and `best.yaml`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.load import Data
from cityguard_ray.data.splits import hold_out
from cityguard_ray.errors import CityGuardError, InputError, some_of
from cityguard_ray.evaluation.open_set import OpenSet
from cityguard_ray.model.folder import load_model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime import capacity, cluster, storage
from cityguard_ray.sweeps.folder import SweepFolder, SweepRecord
from cityguard_ray.sweeps.results import summarise
from cityguard_ray.sweeps.search import Trial, trial_count, waiting_trials
from cityguard_ray.sweeps.space import SearchConfig, Space
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.plan import Plan, make_plan
from cityguard_ray.training.run_folder import require_new_or_resumed
from cityguard_ray.training.validation import validate

_PARALLEL = 4  # More would leave Optuna and ASHA few results to decide by.


def sweep(
    data: Data | Sequence[Data],
    out: Path | str,
    config: TrainConfig,
    space: Space,
    *,
    cameras: Path | str | None = None,
    levels: str | Sequence[str] | None = None,
    start_from: Path | str | None = None,
    resume: bool = False,
    address: str | None = None,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    """Search `space` around `config`. Only the train split of the data is read."""
    started, total = time.monotonic(), trial_count(space)
    folder = SweepFolder(storage.locate(out, writable=True).fetch())
    require_new_or_resumed(folder.path, folder.started, resume)
    workers = max(each.workers for each in (config, *space.extremes(config)))
    if start_from and (shapes := [name for name in space.names if name.startswith("model.")]):
        raise InputError(f"`start_from=...` fixes the architecture: {some_of(shapes)} cannot vary.")

    with capacity.survey(address) as nodes:
        need = capacity.worker_resources(nodes, workers, config.device)
        parallel = space.options.parallel or _default_parallel(nodes, need, workers)
        parallel = min(parallel, total)
        resources = capacity.worker_resources(nodes, workers * parallel, config.device)
        parent = load_model(storage.fetch(start_from)) if start_from else None
        plan = make_plan(
            data, config, cameras=cameras, levels=levels, start_from=parent, on_progress=on_progress
        )
        plan = with_held_out(plan)
        if space.options.metric == "matched" and not OpenSet.of(_blank(plan)):
            raise InputError("No held-out person has two tracks to match. Choose another `metric`.")
        with folder.claim(plan, space) as record:

            def on_change(trial: Trial) -> None:
                folder.write(record)
                on_progress(Progress(_describe(trial, space.options)))
                ended = sum(each.status != "running" for each in record.trials)
                on_progress(Progress("Trials", ended, max(total, len(record.trials))))

            if waiting_trials(space, record.trials) or len(record.trials) < total:
                with cluster.connect(address):
                    from cityguard_ray.sweeps.tuning import Work, run_trials

                    trials = storage.locate(folder.path) / "trials"
                    work = Work(plan, space.options, trials, resources, distributed=workers > 1)
                    run_trials(work, record, parallel, on_change)
            return _conclude(folder, record) | {"seconds": time.monotonic() - started}


def _default_parallel(nodes: capacity.Nodes, need: capacity.Resources, workers: int) -> int:
    room = nodes.room_for(need) if "GPU" in need else nodes.cores or nodes.room_for({"CPU": 1})
    room = min(room, nodes.room_for({"CPU": 1}))
    return max(1, min(_PARALLEL, room // workers))


def with_held_out(plan: Plan) -> Plan:
    if plan.config.private.epsilon is not None:  # An ordinary private run holds nobody out.
        train, held_out = hold_out(plan.train, plan.config.validation, 2 * plan.config.workers)
        plan = replace(plan, train=train, held_out=held_out)
    if not validate(_blank(plan)):
        raise InputError(
            "A sweep chooses by held-out training people, and none of them has a true match. "
            "Raise `validation`, or add people who appear in two cameras."
        )
    return plan


def _blank(plan: Plan) -> Embeddings:
    return Embeddings(plan.held_out, np.ones((len(plan.held_out), 1), np.float32))


def _conclude(folder: SweepFolder, record: SweepRecord) -> dict[str, Any]:
    summary = summarise(record)
    if not (best := summary["best"]):
        errors = (f"Trial {t.number} failed: {t.error}" for t in record.trials if t.error)
        raise CityGuardError(f"No setting was run to its end. {next(errors, '')}")
    folder.write_best(record.trials[best["trial"] - 1].config(record.base), best["trial"])
    best = best | {"config": folder.best, "model": folder.trial(best["trial"]) / "model"}
    return summary | {"best": best}


def _describe(trial: Trial, options: SearchConfig) -> str:
    name, metric = f"Trial {trial.number}", options.metric
    if trial.result:
        return f"{name} finished: held-out {metric} {trial.result[metric]:.1%}"
    if trial.error:
        return f"{name} failed: {trial.error}"
    if not trial.scores:
        settings = trial.settings | {"seed": trial.seed}
        return f"{name}: " + ", ".join(f"{key}={value}" for key, value in settings.items())
    ending = ", and stopped early" if trial.status == "stopped" else ""
    score = f"{options.epoch_metric} {trial.scores[-1]:.1%}"
    return f"{name}, epoch {len(trial.scores)}: held-out {score}{ending}"
