"""Implement `sweep`: from data and a space to a table, a Pareto front and `best.yaml`."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.reading import site_rows, site_tracks
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.load import Data, load_data
from cityguard_ray.data.splits import hold_out
from cityguard_ray.errors import CityGuardError, InputError, some_of
from cityguard_ray.evaluation.open_set import OpenSet
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import start_folder
from cityguard_ray.model.backbones.public import DEFAULT_START
from cityguard_ray.model.cpu.allocator import ONE_ARENA
from cityguard_ray.model.folder import load_model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime import capacity, cluster, storage
from cityguard_ray.sweeps.folder import SweepFolder, SweepRecord
from cityguard_ray.sweeps.results import summarise
from cityguard_ray.sweeps.space import SearchConfig, Space
from cityguard_ray.sweeps.trials import Trial, known_trials, trial_count
from cityguard_ray.sweeps.work import Adapting, Training, Work
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.plan import Plan, data_sets, make_plan, rows_digest
from cityguard_ray.training.runs.run_folder import description_of
from cityguard_ray.training.runs.tracking import Tracker, require_tracker
from cityguard_ray.training.validation import validate

_PARALLEL = 4  # More would leave Optuna and ASHA few results to decide by.


def sweep(
    data: Data | Sequence[Data],
    out: storage.Place,
    config: TrainConfig | AdaptConfig,
    space: Space,
    *,
    cameras: Path | str | None = None,
    levels: str | Sequence[str] | None = None,
    start_from: Path | str | None = None,
    log_to: Tracker | None = None,
    resume: bool = False,
    address: str | None = None,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    """Search `space` around `config` with Ray Tune. Only the train split of the data is read.

    Args:
        data: As for `train`, or one site for a space whose job is `adapt`.
        out: The sweep's folder or URI.
        config: The settings that all trials start from.
        space: What is varied, from `load_space`.
        cameras: A camera map, if it is not beside the data.
        levels: What each level of the data's folders is.
        start_from: A model to train on from, or to adapt.
        log_to: "mlflow" or "wandb", to log each trial there too.
        resume: Whether to continue the sweep in `out`.
        address: A Ray cluster to join.
        on_progress: Is told of each trial's epochs and its end.

    Returns:
        What `cityguard sweep --json` prints.

    Raises:
        InputError: The data or the space cannot be used, or `out` is taken.
        CityGuardError: Every trial failed.
    """
    started, total = time.monotonic(), trial_count(space)
    folder = SweepFolder(storage.for_output(out))
    folder.require_usable(resume)
    if log_to:
        require_tracker(log_to)
    if isinstance(config, AdaptConfig) != (space.options.job == "adapt"):
        raise InputError(f"This space varies `{space.options.job}`. Give that job's settings.")
    workers = max(each.workers for each in (config, *space.extremes(config)))
    shapes = [name for name in space.names if name.startswith("model.")]
    if shapes and (start_from or getattr(config, "start", None)):
        raise InputError(f"The model to start from is fixed, so {some_of(shapes)} cannot vary.")

    with capacity.survey(address) as nodes:
        need = capacity.worker_resources(nodes, workers, config.device)
        parallel = min(space.options.parallel or _default_parallel(nodes, need, workers), total)
        resources = capacity.worker_resources(nodes, workers * parallel, config.device)
        work: Work
        if isinstance(config, AdaptConfig):
            work, new = _adapting(data, config, space, cameras, levels, start_from, on_progress)
        else:
            parent = load_model(storage.fetch(start_from)) if start_from else None
            plan = make_plan(
                data,
                config,
                cameras=cameras,
                levels=levels,
                start_from=parent,
                on_progress=on_progress,
            )
            work, new = _training(with_held_out(plan), space, workers)
        with folder.claim(new) as record:

            def on_change(trial: Trial) -> None:
                folder.write(record)
                on_progress(Progress(_describe(trial, space.options)))
                ended = sum(each.status != "running" for each in record.trials)
                on_progress(Progress("Trials", ended, max(total, len(record.trials))))

            if known_trials(space, record.base, record.trials) or len(record.trials) < total:
                # Tune takes no environment for its trials, but they inherit a private cluster's.
                with cluster.environment(ONE_ARENA), cluster.connect(address):
                    from cityguard_ray.sweeps.tuning import Experiment

                    Experiment(work, folder, record, resources, parallel, on_change, log_to).run()
            return _conclude(folder, record) | {"seconds": time.monotonic() - started}


def _training(plan: Plan, space: Space, workers: int) -> tuple[Training, SweepRecord]:
    if space.options.metric == "matched" and not OpenSet.of(_blank(plan)):
        raise InputError("No held-out person has two tracks to match. Choose another `metric`.")
    origin = description_of(plan)
    people = len(plan.held_out.distinct("identity"))
    return Training(plan, distributed=workers > 1), SweepRecord(origin, people, space, [])


def _adapting(
    data: Data | Sequence[Data],
    config: AdaptConfig,
    space: Space,
    cameras: Path | str | None,
    levels: str | Sequence[str] | None,
    start_from: Path | str | None,
    on_progress: OnProgress,
) -> tuple[Adapting, SweepRecord]:
    if len(sets := data_sets(data)) > 1 or config.workers > 1:
        raise InputError("A sweep of `adapt` takes one site, and one worker for each trial.")
    rows = site_rows(load_data(sets[0], cameras, config.fold, levels=levels))
    parent = load_model(start_folder(start_from or DEFAULT_START))
    rows = replace(rows, root=rows.root.absolute())  # Trials run in another folder.
    tracks = site_tracks(Encoder(parent, config.encoder_device), rows, config.frames, on_progress)
    origin = {
        "data": [str(rows.location or rows.root)],
        "data_digest": rows_digest(rows),
        "parent": parent.fingerprint,
        "config": config.model_dump(mode="json"),
    }
    work = Adapting(replace(parent, folder=None), tracks, config)
    return work, SweepRecord(origin, len(tracks), space, [])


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
    (trial,) = (each for each in record.trials if each.number == best["trial"])
    folder.write_best(trial.config(record.base), trial.number, record.space.options.job)
    best = best | {"config": folder.best, "model": folder.trial(best["trial"]).model}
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
