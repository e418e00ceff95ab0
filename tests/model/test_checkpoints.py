import argparse
import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from benchmarks.imports import pin, probe_images, seeded
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import import_model
from cityguard_ray.model.backbones.backbone import Backbone
from cityguard_ray.model.backbones.config import SPECS, BackboneConfig
from cityguard_ray.model.backbones.names import renamed
from cityguard_ray.model.backbones.public import READY_MODELS
from cityguard_ray.model.backbones.weights import read_weights
from cityguard_ray.model.folder import load_model
from tests.model.checkpoints import fast_reid_weights, torchreid_file, torchreid_weights


def saved(folder, content, **how):
    torch.save(content, file := folder / "saved.pth", **how)
    return file


@torch.no_grad()
def pin_of(model):
    return pin(model.network(probe_images(64, 32), model.network.bias(["", ""])))


# The pins are the outputs of torchreid and fast-reid themselves, from `benchmarks.imports`.
@pytest.mark.parametrize(
    ("name", "dim", "wanted"),
    [
        ("osnet-x0.25", 512, [-0.0448697, 0.0672127]),
        ("osnet-ibn-x1.0", 512, [0.412115, 0.413034]),
        ("osnet-ain-x0.5", 512, [-3.91735, -3.85459]),
        ("resnet18", None, [30.9782, 32.6054]),
    ],
)
def test_a_torchreid_checkpoint_gives_torchreids_features(name, dim, wanted, tmp_path):
    model = import_model(saved(tmp_path, torchreid_weights(name, dim)), architecture=name)
    assert pin_of(model) == pytest.approx(wanted, abs=2e-3)


def test_a_fast_reid_checkpoint_with_all_its_parts_gives_fast_reids_features(tmp_path):
    backbone = {"name": "resnet50", "ibn": True, "non_local": True}
    file = saved(tmp_path, {"model": fast_reid_weights(backbone, pooling="gem"), "epoch": 59})
    model = import_model(file, architecture="resnet50")
    assert pin_of(model) == pytest.approx([12.5757, 11.6581], abs=2e-3)
    assert model.card.model.size == (384, 128)


def test_an_early_fast_reid_checkpoint_brings_its_pixel_statistics(tmp_path):
    weights = fast_reid_weights({"name": "resnet18"})
    early = renamed(weights, [(r"bottleneck\.0", "bnneck")])
    early["pixel_mean"] = torch.full((1, 3, 1, 1), 51.0)
    network = import_model(saved(tmp_path, early), architecture="resnet18").network
    assert network.backbone.mean.flatten().tolist() == pytest.approx([0.2] * 3)
    assert torch.equal(network.neck.running_mean, weights["heads.bottleneck.0.running_mean"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"architecture": None}, "architecture is not given"),
        ({}, {"architecture": "osnet_x0_5"}, "another shape"),
        ({}, {"architecture": "osnet-ain-x0.25"}, "lacks 'conv2.0.IN"),
        ({}, {"preset": "fast-reid"}, "also has 'fc.0"),
        ({}, {"bgr": True}, "does not take 'bgr'"),
        ({"conv4.0.se.weight": torch.ones(2)}, {}, "also has 'conv4.0.se"),
        ({"attention.weight": torch.ones(2)}, {}, "also has 'attention"),
        ({"fc.1.weight": None}, {}, "lacks 'projection.1.weight'"),
        ({"fc.1.bias": torch.full((512,), torch.nan)}, {}, "NaN"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(change, options, message, osnet, tmp_path):
    file = saved(tmp_path, osnet | change)
    with pytest.raises(InputError, match=message):
        import_model(file, tmp_path / "out", **{"architecture": "osnet-x0.25"} | options)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def osnet():
    return torchreid_weights()


def test_weights_are_read_however_they_were_saved(tmp_path):
    weights = {"conv.weight": torch.arange(4.0)}
    notes = {"rank1": np.float32(0.9), "cmc": np.ones(3), "args": argparse.Namespace(lr=1)}
    save_file(weights, tmp_path / "named.bin")
    assert read_weights(tmp_path / "named.bin").keys() == weights.keys()
    for content in (weights, {"state_dict": {"module.conv.weight": torch.arange(4.0)}, **notes}):
        for zipped in (True, False):
            file = saved(tmp_path, content, _use_new_zipfile_serialization=zipped)
            torch.testing.assert_close(read_weights(file), weights)
    # As Python 2 and NumPy 1 wrote a scalar: its bytes as text, which is not UTF-8.
    file = saved(tmp_path, weights | notes | {"x": "abc"}, _use_new_zipfile_serialization=False)
    old = file.read_bytes().replace(b"X\3\0\0\0abc", b"U\3\xff\xfe\xfd")
    file.write_bytes(old.replace(b"numpy._core", b"numpy.core"))
    torch.testing.assert_close(read_weights(file), weights)


def test_a_pickled_object_is_named_and_never_built(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for extra, name in ((MakesAFolder(), "mkdir"), (torch.nn.Linear(2, 2), "Linear")):
        with pytest.raises(InputError, match=f"Python object, .*{name}"):
            read_weights(saved(tmp_path, {"weight": torch.ones(1), "extra": extra}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\3\4", "cut short"),
        (b"", "cut short"),
    ],
)
def test_a_failed_download_is_named(content, message, tmp_path):
    (file := tmp_path / "model.pth").write_bytes(content)
    with pytest.raises(InputError, match=message):
        import_model(file, architecture="resnet18")


@pytest.mark.parametrize(
    ("name", "drop_stages", "tensor"),
    [
        ("resnet18", 1, "layer3.1.conv2.weight"),
        ("dinov2-s", 10, "blocks.1.mlp.fc1.weight"),
    ],
)
def test_a_backbone_takes_all_of_a_files_weights_or_none(name, drop_stages, tensor, tmp_path):
    small = {"depth": 3, "img_size": 28} if name == "dinov2-s" else {}
    weights = seeded(timm.create_model(SPECS[name].source, **small).state_dict())

    def backbone(content):
        file = str(saved(tmp_path, content))
        config = BackboneConfig(name=name, weights=file, drop_stages=drop_stages)
        return Backbone(config, (56, 28), download=True)

    loaded = backbone(renamed(weights, [("^", "backbone.")]))
    assert torch.equal(loaded.trunk.get_parameter(tensor), weights[tensor])
    with pytest.raises(InputError, match="does not fit: it lacks"):
        backbone(renamed(weights, [("^", "encoder_q.")]))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local server in place of huggingface.co, which has one of the listed files."""
    public, content = READY_MODELS["osnet-x0.25-msmt17"], torchreid_file(tmp_path).read_bytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = f"https://huggingface.co{self.path}" == public.file.url
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", public.file.url.split("/")[-2])
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content) * found))
            self.end_headers()
            return found

        def do_GET(self):
            self.wfile.write(content * self.do_HEAD())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield hashlib.sha256(content).hexdigest()
        server.shutdown()


def test_a_listed_name_is_downloaded_and_its_card_records_the_terms(hub, cli, tmp_path):
    (listed,) = (m for m in cli("model", "list")["models"] if m["name"] == "osnet-x0.25-msmt17")
    result = cli("model", "import", listed["name"], "--out", tmp_path / "ready")
    assert (result["model"], result["dim"]) == (str(tmp_path / "ready"), 512)
    model = load_model(str(tmp_path / "ready"))
    assert pin_of(model) == pytest.approx([-0.0448697, 0.0672127], abs=2e-3)
    origin = model.card.origin
    assert (origin.source, origin.sha256, origin.terms) == (listed["url"], hub, listed["terms"])
    crop = np.zeros((20, 10, 3), np.uint8)
    assert np.allclose(Encoder(listed["name"]).encode(crop), Encoder(model).encode(crop), atol=1e-5)
    for name, message in (
        ("osnet-x1.0-msmt17", "Cannot download https://huggingface.co/kaiyangzhou/osnet/"),
        ("osnet-x0.25", "Did you mean osnet-x0.25-msmt17?"),
    ):
        assert message in cli("model", "import", name, "--out", tmp_path / "no", status=2)["error"]
