import copy

import torch
from torch import nn

from cityguard_ray.training.optimizer import OptimizerConfig, make_optimizer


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
