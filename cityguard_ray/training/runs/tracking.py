"""Log to MLflow or Weights & Biases through Ray's integrations, and only when asked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Literal, get_args

from cityguard_ray.errors import InputError
from cityguard_ray.settings import Settings, flatten
from cityguard_ray.training.runs.history import Callback

Tracker = Literal["mlflow", "wandb"]
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
# By default W&B also sends the terminal's output, the command line and the code's state.
_BARE = {"console": "off", "disable_git": True, "x_disable_meta": True, "x_disable_stats": True}


def require_tracker(tracker: Tracker) -> None:
    """Refuse a tracker that is not installed, and keep it from reporting to its makers."""
    if tracker not in get_args(Tracker):
        raise InputError(f"`log_to=...` is {tracker!r}. Use mlflow or wandb.")
    if not find_spec(tracker):
        raise InputError(f"Logging to {tracker} needs CityGuard's `{tracker}` extra. Install it.")
    if tracker == "mlflow" and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError("Say where MLflow's store is, in MLFLOW_TRACKING_URI.")
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


@contextmanager
def tracked_run(tracker: Tracker | None, name: str, config: Settings) -> Iterator[list[Callback]]:
    """Yield the callbacks that log a run's settings and epochs. Nothing else of it is sent."""
    settings = dict(flatten(config.model_dump(mode="json")))
    if tracker == "mlflow":
        from ray.air.integrations.mlflow import setup_mlflow

        mlflow: Any = setup_mlflow(
            settings,
            experiment_name=_project(tracker),
            run_name=name,
            create_experiment_if_not_exists=True,
        )
        with mlflow.active_run():
            yield [lambda epoch: mlflow.log_metrics(epoch.scalars(), step=epoch.number)]
    elif tracker == "wandb":
        from ray.air.integrations.wandb import setup_wandb

        with setup_wandb(
            settings, project=_project(tracker), trial_name=name, settings=_BARE
        ) as run:
            yield [lambda epoch: run.log(epoch.scalars(), step=epoch.number)]
    else:
        yield []


def tune_callbacks(tracker: Tracker | None, name: str) -> list[Any]:
    """Return the callbacks that log each of a sweep's trials as a run."""
    if tracker == "mlflow":
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        return [MLflowLoggerCallback(experiment_name=_project(tracker), tags={"sweep": name})]
    if tracker == "wandb":
        from ray.air.integrations.wandb import WandbLoggerCallback

        return [WandbLoggerCallback(project=_project(tracker), group=name, settings=_BARE)]
    return []


def _project(tracker: Tracker) -> str:
    variable = "MLFLOW_EXPERIMENT_NAME" if tracker == "mlflow" else "WANDB_PROJECT"
    return os.environ.get(variable) or "cityguard"
