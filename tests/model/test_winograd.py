import pytest
import torch
from torch import nn

from cityguard_ray.model.cpu.winograd import Winograd
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import plan_for
from tests.builders import tiny_config


@pytest.mark.parametrize("shape", [(64, 64, 4, 4), (32, 64, 8, 4), (11, 128, 12, 8)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_gradients_are_those_of_torch(shape, layout):
    torch.manual_seed(0)
    layer = nn.Conv2d(shape[1], 24, 3, padding=1, bias=False)
    maps = torch.randn(shape).to(memory_format=layout).requires_grad_()
    upstream = torch.randn(shape[0], 24, *shape[2:])
    with Winograd():
        inside = layer(maps)
    direct, fast = (
        (result, *torch.autograd.grad(result, (maps, layer.weight), upstream))
        for result in (layer(maps), inside)
    )
    for wanted, found in zip(direct, fast, strict=True):
        assert 0 < (wanted - found).abs().max() < 1e-4 * wanted.abs().max()


@pytest.mark.parametrize(
    ("options", "height"),
    [
        ({"stride": 2}, 8),
        ({"groups": 2}, 8),
        ({"dilation": 2}, 8),
        ({"bias": True}, 8),
        ({"kernel_size": 1}, 8),
        ({"padding_mode": "reflect"}, 8),
        ({}, 6),
    ],
)
def test_other_convolutions_are_untouched(options, height):
    layer = nn.Conv2d(64, 24, **{"kernel_size": 3, "padding": 1, "bias": False} | options)
    maps = torch.randn(64, 64, height, 4)
    with Winograd():
        inside = layer(maps)
    assert torch.equal(inside, layer(maps))


def test_the_setting_changes_only_rounding_and_no_module(city):
    terms = []
    for winograd in (False, True):
        config = tiny_config(
            {"winograd": winograd, "sampler.steps": 3, "model.height": 64, "precision": "float32"}
        )
        plan = plan_for(city.split("train"), config)
        loop = Loop(network := plan.network(), plan.train, plan.config, torch.device("cpu"))
        terms.append(loop.run_epoch(0))
        assert {type(m) for m in network.modules() if isinstance(m, nn.Conv2d)} == {nn.Conv2d}
    assert terms[0] != terms[1]
    assert terms[0] == pytest.approx(terms[1], rel=1e-3)
