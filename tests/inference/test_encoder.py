from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model


def test_images_of_any_kind_embed_as_their_manifest_does(run_folder, city):
    encoder, rows = Encoder(str(run_folder), "cpu"), city.take(np.arange(0, 280, 7))
    paths, cameras = [city.root / path for path in rows.text("path")], rows.text("camera")
    wanted = encoder.embed(rows).vectors
    kinds = [str, lambda path: path.read_bytes(), Image.open, lambda p: np.asarray(Image.open(p))]
    images = (kinds[number % 4](path) for number, path in enumerate(paths))
    assert encoder.encode(images, cameras) == pytest.approx(wanted, abs=1e-5)
    assert encoder.encode(paths[0], cameras[0]) == pytest.approx(wanted[0], abs=1e-5)
    assert encoder.encode([]).shape == (0, wanted.shape[1])


def test_mistakes_are_named(encoder, city, tmp_path, caplog):
    path = city.source(0)[0]
    with pytest.raises(InputError, match="1 names for 2 images"):
        encoder.encode([path, path], ["cam01"])
    with pytest.raises(InputError, match="`encode` takes images"):
        encoder.embed([path])
    with pytest.raises(InputError, match="neither a model folder nor a listed name"):
        Encoder(tmp_path / "absent")
    with pytest.raises(InputError, match="model import"):
        Encoder(path)
    encoder.encode(path, "cam1")
    assert "has not seen camera 'cam1'" in caplog.text


def test_the_given_model_is_left_as_it_was_and_shares_its_backbone(model_folder, city):
    model = load_model(model_folder)
    network = model.network.train()
    before = {name: (t.clone(), t.stride()) for name, t in network.state_dict().items()}
    encoder, cameras = Encoder(model, "cpu"), city.camera_map.cameras
    encoder.adopt_map(CameraMap(cameras=cameras | {"new": cameras["cam03"]}))
    encoder.network.centres.zero_()
    encoder.embed(city.take(np.arange(4)))
    assert all(module.training for module in network.modules())
    assert network.camera_map == model.card.camera_map
    for name, tensor in network.state_dict().items():
        assert torch.equal(tensor, before[name][0]) and tensor.stride() == before[name][1]
    again = Encoder(encoder.model, "cpu").network
    pairs = zip(again.backbone.parameters(), encoder.network.backbone.parameters(), strict=True)
    assert all(a.data_ptr() == b.data_ptr() for a, b in pairs)


def test_a_manifests_wider_map_holds_for_that_manifest_only(encoder, city):
    cameras = city.camera_map.cameras
    unmapped = city.take(np.arange(4)).with_text("camera", ["new"] * 4)
    mapped = replace(unmapped, camera_map=CameraMap(cameras=cameras | {"new": cameras["cam03"]}))
    before = encoder.embed(unmapped).vectors
    assert encoder.embed(mapped).vectors != pytest.approx(before, abs=1e-5)
    assert np.array_equal(encoder.embed(unmapped).vectors, before)
