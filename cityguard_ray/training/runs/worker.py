"""Each Ray Train worker runs this."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
import ray.train.torch
import torch
from ray import train

from cityguard_ray.errors import CityGuardError
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.model.folder import save_model
from cityguard_ray.progress import Progress
from cityguard_ray.runtime import capacity, cluster, leftovers
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.fit import State, fit

_STATE = "state.pt"
_SECONDS_BETWEEN_EVENTS = 3.0


class AnnounceRestarts(train.UserCallback):
    """This tells the driver, from Ray Train's controller, that the workers start again."""

    def __init__(self, events: Any, config: TrainConfig, resources: capacity.Resources) -> None:
        self._events, self._left = events, config.max_failures
        self._room = f"{config.workers} worker(s) with {capacity.described(resources)} each"

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        self._left -= 1
        if self._left >= 0:
            line = f"A worker failed. Training restarts once there is room for {self._room}."
            self._events.put(Progress(line))


def work(arguments: dict[str, Any]) -> None:
    """Send progress, history and failures to the driver as events, and checkpoint each epoch."""
    context, events = train.get_context(), arguments["events"]
    leads = context.get_world_rank() == 0
    # A small machine declares more CPUs than it has, so Ray's thread count can be too high.
    share = max(1, cluster.cores() // context.get_local_world_size())
    torch.set_num_threads(
        min(share, int(ray.get_runtime_context().get_assigned_resources().get("CPU", share)))
    )
    keep_freed_memory()
    last_sent = 0.0

    def on_progress(progress: Progress) -> None:
        nonlocal last_sent
        due = time.monotonic() - last_sent > _SECONDS_BETWEEN_EVENTS
        if leads and (due or progress.total in (None, progress.done)):
            events.put(progress)
            last_sent = time.monotonic()

    def checkpoint(write: Callable[[Path], object], history: dict[str, Any]) -> None:
        with leftovers.temporary_folder() as folder:
            if leads:
                write(folder)
            saved = train.Checkpoint.from_directory(folder) if leads else None
            train.report({"epoch": len(history["epochs"])}, checkpoint=saved)
        if leads:
            events.put(history)

    def on_epoch(state: State) -> None:
        checkpoint(lambda folder: torch.save(state, folder / _STATE), {"epochs": state["epochs"]})

    state = None
    if previous := train.get_checkpoint():
        with previous.as_directory() as folder:
            if Path(folder, "model").exists():
                return
            state = torch.load(Path(folder, _STATE), "cpu", weights_only=True)
        on_progress(Progress(f"Training goes on after epoch {len(state['epochs'])}."))
    try:
        fitted = fit(
            ray.get(arguments["plan"]),
            ray.train.torch.get_device(),
            resume_from=state,
            on_epoch=on_epoch,
            on_progress=on_progress,
        )
    except CityGuardError as error:
        events.put(error)  # Raising would make Ray Train retry what can only fail again.
        return
    history = {"epochs": fitted.epochs, "margins": fitted.margins}
    checkpoint(lambda folder: save_model(fitted.model, folder / "model"), history)
