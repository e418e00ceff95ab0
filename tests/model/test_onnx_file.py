import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper

from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.diagnostics import cost, saliency
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import import_model
from cityguard_ray.model.folder import load_model, save_model
from tests.model.checkpoints import FILTERS, onnx_file

PIXELS = np.random.default_rng(1).integers(0, 256, (7, 32, 16, 3), np.uint8)
IMAGENET = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
FLAGS = {"pixel_range": 255, "mean": (100, 110, 120), "std": (50, 60, 70), "bgr": True}


def by_hand(values):
    images = torch.tensor(values, dtype=torch.float32).permute(0, 3, 1, 2)
    return F.conv2d(images, torch.from_numpy(FILTERS), stride=(8, 16)).flatten(1).numpy()


@pytest.mark.parametrize(
    ("graph", "options", "values"),
    [
        ({}, {"preset": "torchreid"}, IMAGENET),
        ({"batch": 1}, {"preset": "fast-reid"}, PIXELS),
        ({"batch": 4}, FLAGS, (PIXELS[..., ::-1] - FLAGS["mean"]) / FLAGS["std"]),
        ({"batch": 16, "channels_last": True}, {"pixel_range": 1}, PIXELS / 255),
        ({"outputs": ("maps", "flat")}, {"preset": "fast-reid", "output": "flat"}, PIXELS),
    ],
)
def test_the_stored_model_gives_the_graphs_features(graph, options, values, tmp_path):
    import_model(file := onnx_file(tmp_path, **graph), tmp_path / "model", **options)
    file.unlink()
    encoder, wanted = Encoder(tmp_path / "model"), by_hand(values)
    found = encoder.features(PIXELS, [""] * 7)
    assert found == pytest.approx(wanted, abs=1e-5 * abs(wanted).max().item())
    assert cost(encoder) == {"parameters": FILTERS.size, "flops": 2 * 4 * FILTERS.size}


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ({}, {"preset": None}, "does not say how its pixels are prepared"),
        ({}, {"mean": (123, 116, 103)}, "does not suit pixels from 0 to 1"),
        ({}, {"height": 64}, "fixed height of 32"),
        ({}, {"architecture": "resnet50"}, "does not take 'architecture'"),
        ({"outputs": ("maps", "flat")}, {}, "outputs 'maps', 'flat'"),
        ({"outputs": ("maps",)}, {}, "one vector for each image"),
        ({"last": helper.make_node("Log", ["flat"], ["features"])}, {}, "NaN"),
        ({"last": helper.make_node("Softmax", ["flat"], ["features"], axis=0)}, {}, "its batch"),
        ({"last": helper.make_node("Unknown", ["flat"], ["features"])}, {}, "cannot run"),
    ],
)
def test_a_graph_that_would_give_wrong_vectors_is_refused(graph, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        import_model(onnx_file(tmp_path, **graph), **{"preset": "torchreid"} | options)


def test_external_data_is_never_read_on_import_or_from_a_model_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = import_model(file := onnx_file(tmp_path), preset="torchreid")
    graph = onnx.load(file)
    filters = numpy_helper.to_array(graph.graph.initializer.pop())
    constant = helper.make_node("Constant", [], ["filters"], value=numpy_helper.from_array(filters))
    graph.graph.node.insert(0, constant)
    onnx.save(graph, file, save_as_external_data=True, convert_attribute=True, location="data")
    with pytest.raises(InputError, match="weights in other files"):
        import_model(file, preset="torchreid")
    model.network.backbone.graph = file.read_bytes()
    save_model(model, "edited")
    with pytest.raises(InputError, match="weights in other files"):
        Encoder("edited").encode(PIXELS)


def test_the_graph_is_in_the_fingerprint_and_takes_a_linear_adaptation(tmp_path):
    first, second = (
        import_model(onnx_file(tmp_path), tmp_path / name, preset="torchreid") for name in "ab"
    )
    second.network.backbone.graph = onnx_file(tmp_path, batch="N").read_bytes()
    assert first.fingerprint == second.fingerprint != save_model(second, tmp_path / "c").fingerprint
    site = first.for_cameras(["gate"], None)
    site.network.centres[0] = 0.1
    site.network.whitening = torch.eye(48).flip(0)
    save_model(site, tmp_path / "site")
    encoder = Encoder(load_model(tmp_path / "site"))
    wanted = F.normalize(F.normalize(torch.from_numpy(by_hand(IMAGENET))) - 0.1).flip(1).numpy()
    assert encoder.encode(PIXELS, "gate") == pytest.approx(wanted, abs=1e-5)
    assert not first.network.centres.any() and not encoder.model.trainable


def test_saliency_without_gradients_finds_the_band_that_carries_the_match(tmp_path):
    encoder = Encoder(import_model(onnx_file(tmp_path), preset="torchreid"))
    target = encoder.encode(PIXELS[:1]) * (np.arange(48) % 4 == 2)
    heat = saliency(encoder, PIXELS[:1], [""], target)[0]
    assert heat.reshape(4, -1).mean(axis=1).argmax() == 2
