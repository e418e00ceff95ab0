"""These run only where there is a GPU."""

import copy

import numpy as np
import pytest
import torch
import yaml

from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.training.fit import fit
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import make_plan
from tests.builders import TINY, tiny_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = torch.device("cuda")


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_mixed_precision_learns(city_folder, precision):
    plan = make_plan([city_folder], tiny_config({"epochs": 8, "precision": precision}))
    epochs = fit(plan, GPU).epochs
    assert epochs[-1]["losses"]["identity"] < epochs[0]["losses"]["identity"]


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_a_step_never_waits_for_the_gpu(city_folder, precision):
    plan = make_plan([city_folder], tiny_config({"precision": precision, "adversarial": 0.25}))
    loop = Loop(plan.network(), plan.train, plan.config, GPU)
    loop.run_epoch(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        steps = [loop.step(batch, 0.5) for batch in loop.loader.batches(loop.sampler.epoch(1), 2)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(term.isfinite() for terms in steps for term in terms.values())


def test_a_run_from_a_cpu_resumes_on_a_gpu_in_float16(city_folder):
    plan, states = make_plan([city_folder], tiny_config({"epochs": 6})), []
    fit(plan, torch.device("cpu"), on_epoch=lambda state: states.append(copy.deepcopy(state)))
    in_half = plan.variant(plan.config.updated({"precision": "float16"}))
    epochs = fit(in_half, GPU, resume_from=states[0]).epochs
    assert epochs[-1]["losses"]["identity"] < epochs[0]["losses"]["identity"]


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.999), ("auto", 0.99)])
@pytest.mark.parametrize("tracks", [False, True])
def test_embeddings_agree_with_those_of_a_cpu(
    model_folder, encoder, city, precision, least, tracks
):
    on_gpu = Encoder(model_folder, GPU, precision=precision)
    found, wanted = (each.embed(city, tracks=tracks).vectors for each in (on_gpu, encoder))
    assert np.sum(found * wanted, axis=1).min() > least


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
