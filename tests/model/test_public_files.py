"""Intel's OSNets, and downloads from a publisher. Some of these need the real file."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import constants

from cityguard_ray.cli.models.long_jobs import start_of
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.errors import InputError
from cityguard_ray.files import write_json
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import import_model, start_folder
from cityguard_ray.model.backbones.osnet import ContextGate, PlaceWeights
from cityguard_ray.model.backbones.public import READY_MODELS
from cityguard_ray.model.downloads import Download
from cityguard_ray.model.importing import intel
from cityguard_ray.training.config import load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from tests.builders import REAL_DATA

FILE = REAL_DATA.with_name("models") / "person-reidentification-retail-0267.onnx"
needs_the_file = pytest.mark.skipif(not FILE.is_file(), reason="../shared/models is absent")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a local server offers in place of every publisher, and an empty cache."""
    (folder := tmp_path / "mirror").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("CITYGUARD_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield folder
        server.shutdown()


def test_a_download_is_checked_kept_and_never_made_offline(mirror, tmp_path, monkeypatch):
    download = Download(
        "https://publisher.invalid/v1/a.onnx", f"sha384:{hashlib.sha384(b'a').hexdigest()}"
    )
    (mirror / "a.onnx").write_bytes(b"b")
    with pytest.raises(InputError, match=r"a.onnx \(its checksum is wrong\). Fetch it"):
        download.fetch("Fetch it.")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    (mirror / "a.onnx").write_bytes(b"a")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set"):
        download.fetch("")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    file = download.fetch("")
    (mirror / "a.onnx").unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download.fetch("") == file and file.read_bytes() == b"a"


def test_place_weights_then_a_mean_are_a_depthwise_convolution():
    places, maps = PlaceWeights(4), torch.randn(2, 4, 16, 8)
    for parameter in places.parameters():
        torch.nn.init.normal_(parameter)
    wanted = F.conv2d(maps, places.weight, places.bias, groups=4).flatten(1)
    assert torch.allclose(places(maps).mean(dim=(2, 3)), wanted, atol=1e-4)


def test_the_context_gate_compares_the_channels_of_a_group():
    maps = torch.tensor([1.0, 3.0] * 16).view(1, 32, 1, 1)
    wanted = [0.26894, 3 * 0.73106]  # The sigmoids of -1 and 1.
    assert ContextGate(32)(maps).flatten()[:2].tolist() == pytest.approx(wanted, abs=1e-4)
    assert ContextGate(72).gn.num_groups == 8


@needs_the_file
def test_intels_file_is_known_by_its_checksum_and_equals_the_mended_graph(tmp_path, monkeypatch):
    (renamed := tmp_path / "download (1)").symlink_to(FILE)
    model = import_model(renamed)
    assert model.trainable and model.card.origin.trained_on == "undisclosed"
    assert intel.largest_error(model.network, FILE, drawn_crops(8, (256, 128))) < 1e-4
    monkeypatch.setattr(intel, "_EPSILON", 1.0)
    with pytest.raises(InputError, match="computes other features"):
        import_model(FILE)


@needs_the_file
def test_the_default_start_is_downloaded_runs_fast_and_trains(mirror, city_folder, tmp_path):
    (mirror / FILE.name).symlink_to(FILE)
    encoder = Encoder(folder := start_folder(load_config("accurate").start), "cpu")
    assert encoder.model.card.origin.source == READY_MODELS["intel-0287"].file.url
    crops = list(drawn_crops(3, encoder.size))
    exact, fast = (Encoder(folder, "cpu", name).encode(crops) for name in ("torch", "float32"))
    assert np.allclose(exact, fast, atol=1e-4)
    for parent, start in (("fingerprint", folder), (None, None)):
        write_json(record := tmp_path / "run.json", {"parent": parent})
        assert start_of(None, record) == start
    small = import_model(FILE, height=64, width=32)
    short = {"epochs": 1, "sampler.steps": 2, "sampler.identities": 4, "calibration.images": 16}
    config = load_config("fine-tune", overrides=short | {"calibration.release_dims": []})
    trained = fit(make_plan([city_folder], config, start_from=small), torch.device("cpu")).model
    before, after = (each.network.backbone.trunk.conv5.places.weight for each in (small, trained))
    assert after.isfinite().all() and not torch.equal(before, after)
