from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cityguard_ray.data.cameras import Camera, CameraMap
from cityguard_ray.model.backbones.config import BackboneConfig, BackboneName
from cityguard_ray.model.downloads import WeightsUnavailableError
from cityguard_ray.model.layers.camera_attention import CameraAttention, CameraAttentionConfig
from cityguard_ray.model.layers.pooling import stripe_maxima
from cityguard_ray.model.layers.temporal import TemporalConfig, TemporalGraph
from cityguard_ray.model.network import ModelConfig, ReidNetwork
from cityguard_ray.model.transit import TransitPrior
from tests.builders import manifest_of, moved


@pytest.mark.parametrize("name", get_args(BackboneName))
def test_every_backbone_keeps_the_contract(name):
    config = ModelConfig(
        backbone=BackboneConfig(name=name),
        height=64,
        width=32,
        stripes=2,
        dim=32,
        fusion=True,
        camera_attention=CameraAttentionConfig(enabled=True),
    )
    network = ReidNetwork(config, ["a", "b"])
    images, bias = torch.rand(3, 3, 64, 32), network.bias(["a", "b", "new"])
    network(images, bias).square().sum().backward()
    unused = [n for n, p in network.named_parameters() if p.requires_grad and p.grad is None]
    assert not unused, "DDP would wait for these for ever"
    with torch.no_grad():
        together, alone = network.eval()(images, bias), network(images[:1], bias[:1])
    assert together.shape == (3, 32)
    torch.testing.assert_close(F.normalize(together[:1]), F.normalize(alone), atol=1e-4, rtol=0)


@pytest.mark.parametrize("stripes", [2, 3, 8])
def test_stripe_maxima_are_adaptive_max_pooling(stripes):
    maps = torch.randn(2, 3, 4, 2)
    assert torch.equal(stripe_maxima(maps, stripes), F.adaptive_max_pool2d(maps, (stripes, 1)))


def test_missing_weights_are_an_error_with_a_remedy(tmp_path):
    backbone = BackboneConfig(name="resnet18", weights=str(tmp_path / "absent.safetensors"))
    with pytest.raises(WeightsUnavailableError, match="pretrained=false"):
        ReidNetwork(ModelConfig(backbone=backbone), download=True)


def test_a_trained_embedding_is_the_same_alone_and_in_any_batch(encoder, city):
    rows = np.arange(0, 300, 7)
    together = encoder.embed(city.take(rows)).vectors
    assert encoder.embed(city.take(rows[::-1])).vectors[::-1] == pytest.approx(together, abs=1e-5)
    assert encoder.embed(city.take(rows[5:6])).vectors[0] == pytest.approx(together[5], abs=1e-5)


def test_moving_the_map_changes_no_embedding_but_stretching_it_does(encoder, city):
    sample = replace(city.take(np.arange(12)), camera_map=None)
    before = encoder.embed(sample).vectors
    encoder.network.camera_map = moved(city.camera_map, 1e4, -300, 123)
    assert encoder.embed(sample).vectors == pytest.approx(before, abs=1e-5)
    stretched = {n: Camera(x=9 * c.x, y=c.y) for n, c in city.camera_map.cameras.items()}
    encoder.network.camera_map = CameraMap(cameras=stretched)
    assert encoder.embed(sample).vectors != pytest.approx(before, abs=1e-5)


def test_an_unknown_camera_works_and_a_mapped_one_borrows_from_its_neighbours(encoder, city):
    sample = city.take(np.arange(12))
    known = encoder.embed(sample).vectors
    unknown = encoder.embed(sample.with_text("camera", ["new"] * 12)).vectors
    assert 0.7 < (known * unknown).sum(axis=1).mean() < 0.99999
    assert encoder.network.bias(["new"])[0].argmax() == 4
    cameras = city.camera_map.cameras
    encoder.adopt_map(CameraMap(cameras=cameras | {"new": cameras["cam03"]}))
    torch.testing.assert_close(encoder.network.bias(["new"]), encoder.network.bias(["cam03"]))


def test_sparse_attention_is_dense_attention_over_the_nearest_cameras():
    graph, features = -torch.rand(7, 7), torch.randn(7, 16)
    attention = CameraAttention(16, graph, CameraAttentionConfig(top_k=3))
    tokens, weights = attention.attend(features, graph)
    assert (tokens == graph.topk(3).indices).all()
    attention.config = CameraAttentionConfig()
    dense = attention.attend(features, graph)[1].gather(1, tokens)
    torch.testing.assert_close(weights, dense / dense.sum(dim=1, keepdim=True))


@torch.no_grad()
def test_messages_stay_within_a_track_and_a_single_frame_passes_through():
    graph = TemporalGraph(8, TemporalConfig())
    torch.nn.init.normal_(graph.update.weight)
    frames, times = F.normalize(torch.randn(4, 8)), 1.7e9 + torch.tensor([0, 0.5, 3, 0]).double()
    membership = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 1]]).bool()
    pooled = graph(frames, times, membership)
    torch.testing.assert_close(pooled[1], frames[3])
    torch.testing.assert_close(pooled[:1], graph(frames[:3], times[:3], membership[:1, :3]))
    assert not torch.allclose(pooled[0], graph(frames, times * 3, membership)[0])


def test_the_transit_prior_learns_a_gap_and_is_silent_without_times():
    gaps = np.random.default_rng(0).normal(60, 5, 50)
    manifest = manifest_of(
        identity=list(map(str, range(50))) * 2,
        camera=["a"] * 50 + ["b"] * 50,
        time=[0] * 50 + [*gaps],
    )
    odds = TransitPrior.fit(manifest).log_odds(
        "b", 0, [*"aaaa", "c"], np.array([-60, 2, 3000, np.nan, 60])
    )
    assert odds[0] > 3
    assert odds[1:].tolist() == pytest.approx([np.log(0.02)] * 2 + [0, 0], abs=1e-3)


def test_the_transit_prior_starts_from_the_map():
    camera_map = CameraMap(cameras={"a": Camera(x=0, y=0), "b": Camera(x=100, y=0)})
    prior = TransitPrior.fit(replace(manifest_of(identity=["1"]), camera_map=camera_map))
    too_fast, walking, too_slow = prior.log_odds("a", 0, ["b"] * 3, np.array([3, 80, 3000]))
    assert too_fast < 0 < walking
    assert too_slow < 0
