"""The Ray Train job: a thin shell around `fit`."""

import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cityguard_ray import cluster
from cityguard_ray.data.manifest import Skipped
from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.files import atomic
from cityguard_ray.model.folder import load_model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.plan import Plan, make_plan
from cityguard_ray.training.run_folder import RunFolder


@dataclass(frozen=True)
class TrainResult:
    model: Path
    seconds: float
    epochs: list[dict[str, Any]]
    skipped: tuple[Skipped, ...]


def train(
    data: Sequence[Path | str],
    out: Path,
    config: TrainConfig,
    *,
    cameras: Path | None = None,
    start_from: Path | None = None,
    resume: bool = False,
    address: str | None = None,
    on_progress: OnProgress = silent,
) -> TrainResult:
    """Train on one or more data sets, and write the model folder to `out/model`."""
    started = time.monotonic()
    run = RunFolder(out.expanduser().absolute())
    run.require_usable(resume)
    parent = load_model(start_from) if start_from else None
    plan = make_plan(data, config, cameras=cameras, start_from=parent, on_progress=on_progress)
    with run.claim(plan, data):
        if not run.model.exists():
            with cluster.connect(address, cpus=config.workers):
                _run_on_cluster(plan, run, on_progress)
    seconds = time.monotonic() - started
    return TrainResult(run.model, seconds, run.history()["epochs"], plan.train.skipped)


def _run_on_cluster(plan: Plan, run: RunFolder, on_progress: OnProgress) -> None:
    import ray
    from ray.train import CheckpointConfig, FailureConfig, RunConfig
    from ray.train.torch import TorchTrainer
    from ray.util.queue import Queue

    from cityguard_ray.training.rendezvous import torch_config
    from cityguard_ray.training.worker import work

    events = Queue(actor_options={"num_cpus": 0})
    trainer = TorchTrainer(
        work,
        train_loop_config={"plan": ray.put(plan), "events": events},
        torch_config=torch_config(),
        scaling_config=_scaling(plan.config.workers),
        run_config=RunConfig(
            name="checkpoints",
            storage_path=str(run.path),
            checkpoint_config=CheckpointConfig(num_to_keep=2),
            failure_config=FailureConfig(plan.config.max_failures, controller_failure_limit=3),  # type: ignore[call-arg]
        ),
    )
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
        time.sleep(0 if finished else 1)
    if error := outcome.exception():
        raise CityGuardError(f"Training failed; --resume continues from its last epoch. {error}")
    with outcome.result().checkpoint.as_directory() as folder, atomic(run.model) as scratch:
        shutil.copytree(Path(folder, "model"), scratch)
    events.shutdown()


def _scaling(workers: int) -> Any:
    """One GPU each where the cluster has GPUs; otherwise equal shares of its CPUs."""
    import ray
    from ray.train import ScalingConfig

    gpus = int(ray.cluster_resources().get("GPU", 0))
    if 0 < gpus < workers:
        raise InputError(f"{workers} workers need a GPU each; the cluster has {gpus}. Use fewer.")
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    fitting = (n for n in range(max(nodes), 0, -1) if sum(cpus // n for cpus in nodes) >= workers)
    share = 1 if gpus else next(fitting, 1)
    return ScalingConfig(num_workers=workers, use_gpu=gpus > 0, resources_per_worker={"CPU": share})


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
