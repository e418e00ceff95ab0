import copy

import pytest
import torch
from torch import nn

from cityguard_ray.model.backbones.config import BackboneConfig
from cityguard_ray.model.network import ModelConfig, ReidNetwork
from cityguard_ray.training.step.optimizer import (
    OptimizerConfig,
    make_optimizer,
    merged_groups,
    set_rate,
)


def test_channels_last_filters_take_the_steps_of_plain_adamw():
    torch.manual_seed(0)
    plain = nn.Conv2d(3, 5, (3, 2), bias=False)
    ours = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    optimizer = make_optimizer(ours, OptimizerConfig(weight_decay=0.01))
    reference = torch.optim.AdamW(plain.parameters(), foreach=False)
    for images in torch.randn(3, 2, 3, 6, 6):
        for layer, stepping in ((plain, reference), (ours, optimizer)):
            stepping.zero_grad()
            layer(images).square().sum().backward()
            stepping.step()
    torch.testing.assert_close(ours.weight, plain.weight)
    torch.testing.assert_close(optimizer.state[ours.weight], reference.state[plain.weight])
    assert ours.weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    ("name", "dropped", "shares"),
    [
        ("resnet18", 2, {"layer2.1.bn2.bias": 1, "layer1.0.bn1.bias": 0.5, "bn1.bias": 0.25}),
        (
            "dinov2-s",
            9,
            {
                "norm.bias": 1,
                "blocks.2.attn.qkv.weight": 0.5,
                "blocks.1.mlp.fc1.weight": 0.25,
                "blocks.0.norm1.bias": 0.125,
                "patch_embed.proj.bias": 0.0625,
            },
        ),
    ],
)
def test_the_rate_halves_with_each_block_from_the_head(name, dropped, shares):
    backbone = BackboneConfig(name=name, drop_stages=dropped)
    network = ReidNetwork(ModelConfig(backbone=backbone, height=56, width=28, dim=8))
    config = OptimizerConfig(lr=1, head_lr=3, layer_decay=0.5)
    optimizer = make_optimizer(nn.ModuleDict({"network": network}), config)
    peaks = {group["params"][0]: group["peak"] for group in optimizer.param_groups}
    trunk = network.backbone.trunk
    assert {name: peaks[trunk.get_parameter(name)] for name in shares} == shares
    assert peaks[network.projection[1].weight] == 3


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_merged_groups_take_the_same_steps_and_leave_the_same_state(name):
    config = OptimizerConfig(name=name, norm_lr=0.01)
    apart = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))
    together = copy.deepcopy(apart)
    reference, optimizer = (make_optimizer(layers, config) for layers in (apart, together))
    with merged_groups(optimizer):
        assert [len(group["params"]) for group in optimizer.param_groups] == [3, 3]
        for inputs in torch.randn(3, 2, 4):
            for layers, stepping in ((apart, reference), (together, optimizer)):
                set_rate(stepping, config, 0.5)
                stepping.zero_grad()
                layers(inputs).square().sum().backward()
                stepping.step()
    torch.testing.assert_close(together.state_dict(), apart.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"])
    assert len(optimizer.param_groups) == 6
