"""The Ray Train job is a thin shell around `fit`."""

import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cityguard_ray.data.load import Data
from cityguard_ray.data.manifest import Skipped
from cityguard_ray.errors import CityGuardError
from cityguard_ray.files import atomic
from cityguard_ray.model.backbones.custom import ModuleSource
from cityguard_ray.model.cpu.allocator import ONE_ARENA
from cityguard_ray.model.folder import load_model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime import capacity, cluster, storage
from cityguard_ray.runtime.storage import Place
from cityguard_ray.training.config import TrainConfig, default_config, load_config
from cityguard_ray.training.plan import Plan, make_plan
from cityguard_ray.training.runs.history import Callback, each_new_epoch
from cityguard_ray.training.runs.run_folder import RunFolder
from cityguard_ray.training.runs.tracking import Tracker, require_tracker, tracked_run
from cityguard_ray.training.step.objective import Loss

_PLACEMENT_TRIES = 30  # Of a minute each: a cloud takes many to deliver a GPU node.


@dataclass(frozen=True)
class TrainResult:
    """The result names the trained model, and gives its history.

    Attributes:
        model: The model folder.
        seconds: How long it took.
        epochs: Each epoch's losses and held-out scores.
        skipped: The files that could not be read.
    """

    model: Path
    seconds: float
    epochs: list[dict[str, Any]]
    skipped: tuple[Skipped, ...]


def train(
    data: Data | Sequence[Data],
    out: Place,
    config: TrainConfig | None = None,
    *,
    cameras: Path | str | None = None,
    levels: str | Sequence[str] | None = None,
    start_from: Path | str | None = None,
    backbone: ModuleSource | None = None,
    loss: Loss | None = None,
    callbacks: Sequence[Callback] = (),
    log_to: Tracker | None = None,
    resume: bool = False,
    address: str | None = None,
    on_progress: OnProgress = silent,
) -> TrainResult:
    """Train a model on identity labels with Ray Train, and write its folder to `out/model`.

    Args:
        data: Anything that `load_data` takes, or a list of data sets.
        out: The run's folder or URI.
        config: The settings. By default they are those of the run that is resumed, or else the
            `accurate` recipe, or the `cpu` recipe with a `backbone` of your own.
        cameras: A camera map, if it is not beside the data.
        levels: What each level of the data's folders is.
        start_from: A model to go on from. Its architecture takes the place of `config.model`.
        backbone: A module, or a class or function that makes one without arguments. It gets RGB
            images (B, 3, H, W) in [0, 1], and returns a map (B, C, h, w), a list of maps from fine
            to coarse, or vectors (B, C). It takes the place of `model.backbone`.
        loss: A function or a module that takes the features (B, `model.dim`) and a `Batch`, and
            returns a scalar or a dict of them. It takes the place of all `loss` settings, turns
            `sampler.similar` off, and rules out `adversarial` and the temporal graph.
        callbacks: Functions that take an `Epoch`. They run in this process, after its checkpoint.
        log_to: "mlflow" or "wandb", to log the curves there too.
        resume: Whether to continue the run in `out`. It needs the same `backbone` and `loss`.
        address: A Ray cluster to join, in place of a private one.
        on_progress: Is told of each epoch.

    Returns:
        The model's folder, and the run's scores.

    Raises:
        InputError: The data or the settings cannot be used, or `out` is taken.
        DivergedError: The loss is no longer finite. The last good checkpoint stays.
    """
    started, run = time.monotonic(), RunFolder(storage.for_output(out))
    run.require_usable(resume)
    if log_to:
        require_tracker(log_to)
    if config is None and (run.started or backbone is not None):
        config = run.config() if run.started else load_config("cpu")
    config = config or default_config({}, start_from is not None, on_progress)
    with capacity.survey(address) as nodes:
        resources = capacity.worker_resources(nodes, config.workers, config.device)
        parent = load_model(storage.fetch(start_from), backbone=backbone) if start_from else None
        plan = make_plan(
            data,
            config,
            cameras=cameras,
            levels=levels,
            start_from=parent,
            backbone=backbone,
            loss=loss,
            on_progress=on_progress,
        )
        with run.claim(plan):
            if not run.finished:
                with (
                    tracked_run(log_to, run.path.name, plan.config) as logging,
                    cluster.connect(address),
                ):
                    on_history = each_new_epoch(
                        [*callbacks, *logging], len(run.history()["epochs"])
                    )
                    run_on_cluster(plan, run, resources, on_progress, on_history)
    seconds = time.monotonic() - started
    return TrainResult(run.model, seconds, run.history()["epochs"], plan.train.skipped)


def run_on_cluster(
    plan: Plan,
    run: RunFolder,
    resources: capacity.Resources,
    on_progress: OnProgress = silent,
    on_history: Callable[[list[dict[str, Any]]], None] | None = None,
) -> None:
    """Train from the run's last checkpoint, on workers that each get `resources`."""
    import ray
    from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer
    from ray.util.queue import Queue

    from cityguard_ray.runtime.rendezvous import torch_config
    from cityguard_ray.training.runs.worker import AnnounceRestarts, work

    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}  # A worker's may be lost.
    events = Queue(actor_options={"num_cpus": 0, "label_selector": here})
    # Ray would write the checkpoints there for anybody to read.
    run.checkpoints.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    filesystem, folder = run.location.filesystem()
    tries = 3 if cluster.private_folder() else _PLACEMENT_TRIES
    trainer = TorchTrainer(
        work,
        train_loop_config={"plan": ray.put(plan), "events": events},
        torch_config=torch_config(),
        scaling_config=ScalingConfig(
            num_workers=plan.config.workers,
            use_gpu="GPU" in resources,
            resources_per_worker=dict(resources),
        ),
        run_config=RunConfig(
            name=storage.CHECKPOINTS,
            storage_path=folder,
            storage_filesystem=filesystem,
            callbacks=[AnnounceRestarts(events, plan.config, resources)],  # type: ignore[list-item]
            worker_runtime_env={"env_vars": ONE_ARENA},  # type: ignore[call-arg]
            checkpoint_config=CheckpointConfig(num_to_keep=2),
            failure_config=FailureConfig(plan.config.max_failures, controller_failure_limit=tries),  # type: ignore[call-arg]
        ),
    )
    if not cluster.private_folder() and (
        wait := capacity.waiting_for(resources, plan.config.workers)
    ):
        on_progress(Progress(wait))
    outcome = _in_background(trainer.fit)
    finished = False
    while not finished:
        finished = outcome.done()
        waiting = events.size()
        for event in events.get_nowait_batch(waiting) if waiting else ():
            match event:
                case Progress():
                    on_progress(event)
                case CityGuardError():
                    raise event
                case dict():
                    run.save_history(**event)
                    if on_history:
                        on_history(event["epochs"])
        time.sleep(0 if finished else 1)
    if error := outcome.exception():
        raise CityGuardError(f"Training failed; `resume=True` goes on from its last epoch. {error}")
    run.write_model(partial(_copy_model, outcome.result().checkpoint))
    events.shutdown()


def _copy_model(checkpoint: Any, model: Path) -> None:
    with checkpoint.as_directory() as folder, atomic(model) as scratch:
        shutil.copytree(Path(folder, "model"), scratch)


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """On the main thread, Ray Train would take over Ctrl-C and exit with status 0."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome
