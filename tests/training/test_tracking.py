import subprocess
import sys

import pytest

from cityguard_ray.training.runs.history import Epoch
from cityguard_ray.training.runs.tracking import require_tracker, tracked_run
from tests.builders import tiny_config

EPOCHS = [Epoch(n, {"identity": 3.0 - n}, {"mAP": n / 4}, 0.1, 1.0) for n in (1, 2)]


def log(tracker):
    require_tracker(tracker)
    with tracked_run(tracker, "first", tiny_config()) as (callback,):
        for epoch in EPOCHS:
            callback(epoch)


def test_a_run_s_settings_and_scores_reach_mlflow(mlflow_runs):
    log("mlflow")
    (run,) = mlflow_runs()
    assert (run.info.run_name, run.info.status) == ("first", "FINISHED")
    assert run.data.params["model.height"] == "32"
    assert (run.data.metrics["loss"], run.data.metrics["validation/mAP"]) == (1, 0.5)


@pytest.mark.system
def test_they_reach_an_offline_wandb_store_without_the_command_line(tmp_path, monkeypatch):
    for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    script = "from tests.training.test_tracking import log; log('wandb')"
    subprocess.run([sys.executable, "-c", script, "a-private-path"], check=True)
    (stored,) = (file.read_bytes() for file in tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert b"validation/mAP" in stored and b"model.height" in stored
    assert b"a-private-path" not in stored


def test_mlflow_needs_to_be_told_where(cli, city_folder, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    flags = ["--out", tmp_path / "run", "--recipe", "demo", "--log-to", "mlflow"]
    assert "MLFLOW_TRACKING_URI" in cli("train", city_folder, *flags, status=2)["error"]
