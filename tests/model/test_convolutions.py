import copy

import pytest
import torch
from torch import nn

from cityguard_ray.model.cpu.convolutions import use_fast_convolutions


def pair(*arguments, **options):
    torch.manual_seed(0)
    direct = nn.Conv2d(*arguments, bias=False, **options)
    use_fast_convolutions(fast := copy.deepcopy(direct))
    return direct, fast


@pytest.mark.parametrize("shape", [(64, 64, 4, 4), (32, 64, 8, 4), (11, 128, 12, 8)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_gradients_are_those_of_the_direct_sum(shape, layout):
    layers = pair(shape[1], 24, 3, padding=1)
    maps = torch.randn(shape).to(memory_format=layout).requires_grad_()
    upstream = torch.randn(shape[0], 24, *shape[2:])
    direct, fast = (
        (result := layer(maps), *torch.autograd.grad(result, (maps, layer.weight), upstream))
        for layer in layers
    )
    for wanted, found in zip(direct, fast, strict=True):
        assert 0 < (wanted - found).abs().max() < 1e-4 * wanted.abs().max()


@pytest.mark.parametrize(
    ("options", "height", "training"),
    [({"stride": 2}, 8, True), ({"groups": 2}, 8, True), ({}, 6, True), ({}, 8, False)],
)
def test_other_convolutions_and_inference_are_untouched(options, height, training):
    direct, fast = pair(64, 24, 3, padding=1, **options)
    maps = torch.randn(64, 64, height, 4)
    assert torch.equal(direct(maps), fast.train(training)(maps))


@pytest.mark.parametrize(("size", "stride"), [((4, 2), 1), ((1, 1), 1), ((8, 4), 2), ((5, 3), 2)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_small_maps_in_bfloat16_give_the_direct_sum_to_its_precision(size, stride, layout):
    direct, fast = (layer.to(memory_format=layout) for layer in pair(16, 256, 3, stride, 1))
    maps = torch.randn(5, 16, *size).to(memory_format=layout).requires_grad_()
    wanted = direct(maps)
    with torch.autocast("cpu"):
        found = fast(maps.bfloat16())
    assert "unfolded" in found.grad_fn._forward_cls.__module__
    upstream = torch.randn_like(wanted)
    exact, rounded = (
        (result, *torch.autograd.grad(result.relu_(), (maps, layer.weight), upstream * away))
        for away in [wanted.detach().abs() > 0.05]  # Near zero, rounding may flip the ReLU.
        for result, layer in ((wanted, direct), (found, fast))
    )
    for one, other in zip(exact, rounded, strict=True):
        assert (one - other).abs().max() < 0.02 * one.abs().max()
