"""The choice of device, runtime, precision and batch size, on a host that is said to have a GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cityguard_ray.adaptation.config import load_adapt_config
from cityguard_ray.adaptation.fit import fit_site
from cityguard_ray.data.embeddings import read_embeddings
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.execution import Execution
from cityguard_ray.model.folder import load_model
from cityguard_ray.model.precision import default_device

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def model(model_folder):
    return load_model(model_folder)


@pytest.fixture
def gpu_host(monkeypatch, model):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)


def test_a_gpu_is_taken_unless_the_cpu_or_one_of_its_runtimes_is_asked_for(
    model, gpu_host, monkeypatch
):
    assert Execution.choose(model) == Execution(GPU, "torch", torch.float32, 128)
    assert Execution.choose(model, "cpu") == Execution(CPU, "auto", torch.float32, 32)
    monkeypatch.setenv("CITYGUARD_RUNTIME", "int8")
    assert Execution.choose(model) == Execution(CPU, "int8", torch.float32, 32)
    in_training = replace(model, folder=None)
    assert Execution.choose(in_training, GPU).runtime == "torch"


def test_the_environment_sets_up_gpus_only_and_arguments_win(model, gpu_host, monkeypatch):
    monkeypatch.setenv("CITYGUARD_GPU_PRECISION", "auto")
    monkeypatch.setenv("CITYGUARD_GPU_BATCH_SIZE", "512")
    assert Execution.choose(model) == Execution(GPU, "torch", torch.bfloat16, 512)
    assert Execution.choose(model, "cpu") == Execution(CPU, "auto", torch.float32, 32)
    chosen = Execution.choose(model, "gpu", precision="float16", batch_size=8)
    assert chosen == Execution(GPU, "torch", torch.float16, 8)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"device": "gpu", "runtime": "int8"}, "runs on a CPU"),
        ({"precision": "bfloat16", "runtime": "float32"}, "in its own precision"),
        ({"device": "cuda:1"}, "has 1 GPU"),
        ({"device": "graphics"}, "Unknown device"),
        ({"precision": "half"}, "Use float32"),
        ({"batch_size": 0}, "from 1 to 4096"),
        ({"batch_size": 1.5}, "whole number"),
    ],
)
def test_a_choice_that_cannot_be_followed_is_refused(model, gpu_host, choice, message):
    with pytest.raises(InputError, match=message):
        Execution.choose(model, **choice)


def test_the_backbone_runs_in_the_precision_and_batches_asked_for(model, encoder, city):
    half, seen = Encoder(model, CPU, precision="bfloat16", batch_size=5), []
    half.network.backbone.trunk.conv1.register_forward_hook(
        lambda *call: seen.append((len(call[2]), call[2].dtype))
    )
    rows = city.take(np.arange(12))
    found = half.embed(rows).vectors
    assert seen == [(size, torch.bfloat16) for size in (5, 5, 2)]
    assert (found * encoder.embed(rows).vectors).sum(axis=1).min() > 0.99


def test_an_overflow_in_float16_never_becomes_an_embedding(model, city):
    model.network.backbone.trunk.conv1.weight.data.mul_(1e7)
    with pytest.raises(InputError, match="overflows in float16"):
        Encoder(model, CPU, precision="float16").encode(city.source(0)[0])


def test_the_commands_keep_to_the_cpu_when_asked(
    cli, model_folder, city_folder, gpu_host, tmp_path
):
    given = city_folder, "--model", model_folder, "--device", "cpu"
    cli("embed", *given, "--batch-size", 200, "--out", tmp_path / "all.parquet")
    assert np.isfinite(read_embeddings(tmp_path / "all.parquet").vectors).all()
    assert "--batch-size" in cli("evaluate", *given, "--batch-size", 0, status=2)["error"]


def test_a_run_whose_device_is_the_cpu_embeds_there_too(model, city, gpu_host):
    assert (default_device("auto"), default_device("cpu")) == (GPU, CPU)
    config = load_adapt_config("demo", overrides={"device": "cpu", "release_steps": 0})
    adapted = fit_site(model, city.split("train"), config)
    assert adapted.model.network.centres.device == CPU
