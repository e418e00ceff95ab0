import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from cityguard_ray.cli.main import run
from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.errors import InputError
from cityguard_ray.inference import export, runtimes
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.onnx_graph import write_float32
from cityguard_ray.inference.rounding import round_rows
from cityguard_ray.ingest.provision import open_encoder
from cityguard_ray.library.gallery import Gallery
from cityguard_ray.model.backbones.onnx_backbone import import_onnxruntime
from cityguard_ray.model.card import TrainingPrivacy
from cityguard_ray.model.folder import load_model
from cityguard_ray.model.network import ReidNetwork
from tests.builders import tiny_config

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def exported_once(run_folder, tmp_path_factory):
    folder = shutil.copytree(run_folder, tmp_path_factory.mktemp("exported") / "run")
    with pytest.raises(SystemExit, match="0"):
        run(["export", str(folder)])
    return folder / "model"


@pytest.fixture
def exported(exported_once, tmp_path):
    """A copy in which all pass and int8 is the fastest, whatever this machine measured."""
    folder = shutil.copytree(exported_once, tmp_path / "model")
    rewrite(folder, "int8", images_per_second=2e9, refusal=None)
    rewrite(folder, "float32", images_per_second=1e9)
    return folder


def rewrite(folder, runtime, **changes):
    record = json.loads((folder / runtimes.RECORD).read_text())
    next(check for check in record["checks"] if check["runtime"] == runtime).update(changes)
    (folder / runtimes.RECORD).write_text(json.dumps(record))


def test_export_checks_on_the_run_s_data_and_keeps_the_fingerprint(
    cli, exported_once, model_folder
):
    printed = cli("export", exported_once)
    assert printed["fingerprint"] == load_model(model_folder).fingerprint
    assert printed["checked_images"] == 180
    exact, float32, int8 = printed["checks"]
    assert float32["min_cosine"] > 0.99999 > int8["min_cosine"] > 0.9
    assert float32["mAP"] == pytest.approx(exact["mAP"], abs=1e-4)
    sizes = [(exported_once / f"{name}.onnx").stat().st_size for name in ("float32", "int8")]
    assert sizes[1] < sizes[0] / 2
    assert "--overwrite" in cli("export", exported_once, "--data", ".", status=2)["error"]


def test_the_file_alone_gives_finished_embeddings_at_any_batch_size(exported_once, encoder):
    file = exported_once / "float32.onnx"
    assert b"cityguard_ray" not in file.read_bytes(), "it holds no path of this machine"
    session = import_onnxruntime().InferenceSession(file)
    pixels = np.random.default_rng(0).integers(0, 256, (5, *encoder.size, 3), np.uint8)
    names = [*encoder.model.card.cameras, "unknown"]
    wanted = encoder.finish(encoder.features(pixels, names), names)
    for count in (1, 5):
        feed = {"pixels": pixels[:count], "cameras": np.array([0, 1, 2, 3, -1][:count])}
        assert session.run(["embedding"], feed)[0] == pytest.approx(wanted[:count], abs=1e-5)


def test_int8_is_chosen_and_depends_on_its_own_input_alone(exported, encoder, city):
    fast, rows = Encoder(load_model(exported), CPU), city.split("gallery")
    together = fast.embed(rows).vectors
    assert (fast.runtime, encoder.runtime) == ("int8", "torch")
    assert fast.onnx._session.get_session_options().intra_op_num_threads == torch.get_num_threads()
    assert fast.embed(rows.take([7])).vectors[0] == pytest.approx(together[7], abs=1e-5)
    assert 0.98 < (together * encoder.embed(rows).vectors).sum(axis=1).mean() < 0.999999


def test_a_gallery_takes_the_runtimes_along_and_holds_across_them(cli, exported, city, tmp_path):
    cli("gallery", "create", tmp_path / "gallery", "--model", exported, "--mechanism", "none")
    fast = open_encoder(Gallery.open(tmp_path / "gallery"))
    rows = city.split("gallery")
    stored, asked = fast.embed(rows), Encoder(fast.model, CPU, "torch").embed(rows)
    assert fast.runtime == "int8" or fast.device != CPU
    assert stored.fingerprint == asked.fingerprint
    assert ((asked.vectors @ stored.vectors.T).argmax(axis=1) == np.arange(len(rows))).all()


@pytest.mark.parametrize(
    ("harm", "left"),
    [
        (lambda folder: rewrite(folder, "int8", refusal="it is too coarse."), "float32"),
        (lambda folder: (folder / "int8.onnx").write_bytes(b"cut"), "float32"),
        (lambda folder: (folder / "int8.onnx").unlink(), "float32"),
        (lambda folder: rewrite(folder, "torch", images_per_second=3e9), "torch"),
        (lambda folder: (folder / runtimes.RECORD).write_text("{"), "torch"),
    ],
    ids=["refused", "damaged", "missing", "slower", "no record"],
)
def test_the_next_runtime_takes_over(harm, left, exported):
    harm(exported)
    assert Encoder(load_model(exported), CPU).runtime == left


def test_files_that_do_not_compute_this_model_are_not_used(exported, caplog):
    model = load_model(exported)
    assert Encoder(replace(model, fingerprint="another"), CPU).runtime == "torch"
    assert "belongs to another model" in caplog.text
    model.network.projection[1].weight.data.neg_()
    assert Encoder(model, CPU).runtime == "torch"
    assert "wrong results" in caplog.text


def test_a_runtime_can_be_asked_for(exported, model_folder, monkeypatch):
    monkeypatch.setenv("CITYGUARD_RUNTIME", "float32")
    assert Encoder(load_model(exported), CPU).runtime == "float32"
    with pytest.raises(InputError, match="cityguard export"):
        assert Encoder(load_model(model_folder), CPU).runtime
    with pytest.raises(InputError, match="Unknown runtime"):
        Encoder(load_model(exported), CPU, "fast")


@pytest.mark.parametrize(
    ("limits", "has_data", "refusal"),
    [
        ({"MIN_MEAN_COSINE": 0.999999}, True, "too far"),
        ({"MAX_MAP_LOSS": -1}, True, "mAP"),
        ({}, False, "drawn people"),
    ],
)
def test_int8_is_refused(limits, has_data, refusal, exported_once, city, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(export, name, limit)
    model = load_model(exported_once)
    sample = export.Sample.of(city if has_data else None, model.card.model.size)
    files = [exported_once / "float32.onnx", exported_once / "int8.onnx"]
    exact, _, int8 = export.check_runtimes(model, sample, files)
    assert exact.refusal is None
    assert refusal in int8.refusal


def test_rounding_stays_on_the_grid_and_spares_the_result():
    torch.manual_seed(0)
    weights, inputs = torch.randn(8, 300), torch.randn(300, 10) @ torch.randn(10, 500)
    weights[0] = 0
    rounded = round_rows(weights, inputs @ inputs.T)
    steps = weights[1:].abs().amax(dim=1, keepdim=True) / 64
    levels = (rounded[1:] / steps).numpy()
    assert levels == pytest.approx(levels.round(), abs=1e-3)
    assert np.abs(levels).max(axis=1) == pytest.approx(64)
    assert not rounded[0].any()
    nearest = (weights[1:] / steps).round() * steps
    ours, plain = (((each - weights[1:]) @ inputs).norm() for each in (rounded[1:], nearest))
    assert ours < plain / 2


def test_a_private_model_is_not_calibrated_on_its_training_data(model_folder, city_folder):
    model = load_model(model_folder)
    privacy = TrainingPrivacy(epsilon=8, delta=1e-5, noise_multiplier=1, sample_rate=0.1, steps=1)
    private = replace(model, card=model.card.model_copy(update={"privacy": privacy}))
    assert export.data_of_run(model).root == city_folder
    assert export.data_of_run(private) is None


@pytest.mark.parametrize(
    "changes", [{"pooling": "mean+max", "stripes": 2}, {"pooling": "gem", "stripes": 3}]
)
def test_a_stored_model_gets_its_runtime_with_fusion_and_any_stripes(changes, tmp_path, capfd):
    settings = {f"model.{name}": value for name, value in changes.items()}
    config = tiny_config(settings | {"model.fusion": True}).model
    network = ReidNetwork(config, ["a", "b"]).eval()
    write_float32(network, tmp_path / "f.onnx", traced=True)
    pixels = drawn_crops(3, config.size)
    session = import_onnxruntime().InferenceSession(tmp_path / "f.onnx")
    _, appearance = session.run(None, {"pixels": pixels, "cameras": np.full(3, -1)})
    expected = network.appearance(to_images(torch.from_numpy(pixels))).detach().numpy()
    assert appearance == pytest.approx(expected, abs=1e-3)
    assert not capfd.readouterr().out
