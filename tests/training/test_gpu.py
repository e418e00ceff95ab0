"""These run only where there is a GPU."""

import pytest
import torch
import yaml

from cityguard_ray.model.folder import load_model
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from tests.builders import TINY, tiny_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_mixed_precision_learns(city_folder, precision):
    plan = make_plan([city_folder], tiny_config({"epochs": 8, "precision": precision}))
    epochs = fit(plan, torch.device("cuda")).epochs
    assert epochs[-1]["losses"]["identity"] < epochs[0]["losses"]["identity"]


@pytest.mark.system
@pytest.mark.parametrize("workers", [1, 2])
def test_workers_train_over_nccl(cli, city_folder, tmp_path, monkeypatch, workers):
    if torch.cuda.device_count() < workers:
        pytest.skip("NCCL between workers needs two GPUs")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    monkeypatch.setenv("NCCL_DEBUG_FILE", str(tmp_path / "nccl-%p.log"))
    settings = {"recipe": "demo", **TINY, "epochs": 8, "device": "gpu", "workers": workers}
    (config := tmp_path / "tiny.yaml").write_text(yaml.safe_dump(settings))
    result = cli("train", city_folder, "--out", tmp_path / "run", "--config", config)
    first, *_, last = (epoch["losses"]["identity"] for epoch in result["epochs"])
    assert last < first
    assert workers == 1 or len(list(tmp_path.glob("nccl-*.log"))) >= workers
    load_model(result["model"])
