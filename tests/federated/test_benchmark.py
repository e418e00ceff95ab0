"""The benchmark's figures are only worth having if its cache changes no result."""

import copy

import pytest
import torch

from benchmarks.federation.frozen import Memory, remembering
from cityguard_ray.model.backbones.osnet import OSNet


def maps_and_gradient(trunk, images):
    trunk.zero_grad()
    maps = trunk(images)
    maps[1].square().mean().backward()
    return *maps, trunk.conv5.conv.weight.grad.clone()


@pytest.mark.parametrize("depth", [2, 3])
def test_a_remembered_front_gives_the_same_maps_and_gradients(depth):
    torch.manual_seed(0)
    trunk, images, fronts = OSNet(0.25, "osnet").eval(), torch.rand(3, 3, 64, 32), Memory()
    for stage in trunk.stages[:depth]:
        for name in stage:
            trunk.get_submodule(name).requires_grad_(False)
    changed = copy.deepcopy(trunk)
    changed.conv1.bn.running_mean += 1
    expected = [maps_and_gradient(each, images) for each in (trunk, changed)]
    with remembering(copy.deepcopy(trunk), fronts, Memory()):
        trunk(images[1:].flip(0))
        found = [maps_and_gradient(each, images) for each in (trunk, changed)]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert len(fronts.results) == 3
