"""An imported model in each of the commands that take a model."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from cityguard_ray.errors import CityGuardError
from cityguard_ray.inference import export
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import import_model
from cityguard_ray.inference.runtimes import read_exported
from cityguard_ray.model.folder import load_model
from cityguard_ray.model.importing.sources import weak_start_warning
from cityguard_ray.model.site import Adaptation
from cityguard_ray.training.config import load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from tests.model.checkpoints import onnx_file, torchreid_file


@pytest.fixture(scope="module")
def osnet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("osnet")
    options = {"architecture": "osnet_x0_25", "height": 32, "width": 16, "terms": "MIT"}
    import_model(torchreid_file(folder), folder / "model", **options)
    return folder / "model"


@pytest.fixture
def graph(cli, tmp_path):
    flags = ["--mean", "0.5,0.5,0.5", "--std", "0.25, 0.25, 0.25", "--out", tmp_path / "graph"]
    assert cli("model", "import", onnx_file(tmp_path, batch=8), *flags)["dim"] == 48
    return tmp_path / "graph"


def test_an_onnx_model_is_scored_audited_and_stored_in_a_gallery(graph, cli, city_folder, tmp_path):
    scores = cli("evaluate", city_folder, "--model", graph, "--under", "blur")
    assert scores["runtime"] == "onnx" and scores["conditions"]["blur"]["mAP"] > 0.1
    audit = cli("privacy", "audit", city_folder, "--model", graph)
    assert audit["membership"] is None and not audit["linkage"]["violated"]
    cli("gallery", "create", tmp_path / "gallery", "--model", graph, "--epsilon", 50)
    crop = np.random.default_rng(0).integers(0, 256, (32, 16, 3), np.uint8)
    assert np.array_equal(Encoder(tmp_path / "gallery").encode(crop), Encoder(graph).encode(crop))


def test_an_onnx_model_says_what_it_cannot_do(graph, cli, city_folder, tmp_path):
    for refusal, *command in (
        ("be exported", "export", graph),
        ("be trained", "train", city_folder, "--from", graph, "--out", tmp_path / "run"),
        ("be trained", "sweep", city_folder, "--from", graph, "--out", tmp_path / "sweep"),
        ("be attacked", "evaluate", city_folder, "--model", graph, "--under", "fgsm"),
    ):
        assert f"only an ONNX file, so it cannot {refusal}" in cli(*command, status=2)["error"]


def test_the_default_recipe_trains_an_osnet_and_the_card_keeps_its_past(osnet, city_folder):
    parent = load_model(osnet)
    site = Adaptation(site="station", layout="manifest", tracks=9, pairs=4, kept=("centring",))
    parent = replace(parent, card=parent.card.model_copy(update={"adaptations": (site,)}))
    short = {"epochs": 1, "sampler.steps": 2, "sampler.identities": 4, "calibration.images": 16}
    config = load_config(overrides=short | {"calibration.release_dims": []})
    plan = make_plan([city_folder], config, start_from=parent)
    assert plan.variant(plan.config).config == plan.config
    model = fit(plan, torch.device("cpu")).model
    before = dict(parent.network.backbone.trunk.named_parameters())
    after = model.network.backbone.trunk.named_parameters()
    moved = {name.partition(".")[0] for name, t in after if not torch.equal(t, before[name])}
    assert moved == {"conv3", "pool3", "conv4", "conv5"}
    assert model.card.origin == parent.card.origin and model.card.origin.terms == "MIT"
    assert model.card.earlier_adaptations == (site,) and not model.card.imported


def test_an_imported_model_has_a_checked_runtime_that_export_may_replace(
    osnet, tmp_path, monkeypatch
):
    checks = read_exported(load_model(osnet)).checks
    assert [(check.runtime, check.refusal) for check in checks] == [
        ("torch", None),
        ("float32", None),
    ]
    assert Encoder(osnet, "cpu", "float32").runtime == "float32" and checks[1].min_cosine > 0.9999
    monkeypatch.setattr(export, "write_float32", lambda *_, **__: 1 / 0)
    with pytest.raises(CityGuardError, match="cannot be exported"):  # And not "already exists".
        export.export_model(osnet)
    import_model(torchreid_file(tmp_path), tmp_path / "model", architecture="osnet-x0.25")
    assert Encoder(tmp_path / "model").runtime == "torch"


def test_a_start_that_never_matched_people_is_warned_of(
    cli, osnet, city_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("CITYGUARD_RUNTIME", "torch")
    assert weak_start_warning(load_model(osnet).card) is None
    torch.save(timm.create_model("resnet18").state_dict(), file := tmp_path / "imagenet.pth")
    flags = ["--architecture", "resnet18", "--height", 32, "--width", 16, "--out", tmp_path / "m"]
    (warning,) = cli("model", "import", file, *flags)["warnings"]
    assert "never trained to match people" in warning
    adapting = ["--model", tmp_path / "m", "--recipe", "demo", "--out", tmp_path / "site"]
    assert warning in cli("adapt", city_folder, *adapting)["notes"]
