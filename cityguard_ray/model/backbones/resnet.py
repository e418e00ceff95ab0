"""The changes that re-identification makes to timm's ResNets, under fast-reid's parameter names."""

from typing import Any

import torch
from torch import Tensor, nn

NON_LOCAL_BLOCKS = {2: (2, 3), 3: (3, 4, 5)}  # By stage, the blocks of a ResNet-50 that have one.


class InstanceBatchNorm(nn.Module):
    """IBN-a (Pan et al., 2018) normalises half of the channels within each image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.IN = nn.InstanceNorm2d(channels // 2, affine=True)
        self.BN = nn.BatchNorm2d(channels // 2)

    def forward(self, maps: Tensor) -> Tensor:
        first, second = maps.chunk(2, dim=1)
        return torch.cat([self.IN(first), self.BN(second)], dim=1)


class NonLocal(nn.Module):
    """The dot-product block of Wang et al. (2018) has fast-reid's one inner channel here."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.theta, self.phi, self.g = (nn.Conv2d(channels, 1, 1) for _ in range(3))
        norm = nn.BatchNorm2d(channels)
        nn.init.zeros_(norm.weight)  # A new block changes nothing.
        self.W = nn.Sequential(nn.Conv2d(1, channels, 1), norm)

    def forward(self, maps: Tensor) -> Tensor:
        # The product is associative, so no matrix of all pairs of positions is needed.
        context = (self.phi(maps) * self.g(maps)).mean(dim=(2, 3), keepdim=True)
        return maps + self.W(self.theta(maps) * context)


def keep_last_resolution(trunk: Any) -> None:
    for module in trunk.layer4[0].modules():
        if isinstance(module, nn.Conv2d):
            module.stride = (1, 1)


def use_unpadded_pooling(trunk: Any) -> None:
    trunk.maxpool = nn.MaxPool2d(3, stride=2, ceil_mode=True)


def add_instance_norm(trunk: Any) -> None:
    for stage in (1, 2, 3):
        for block in getattr(trunk, f"layer{stage}", ()):
            block.bn1 = InstanceBatchNorm(block.bn1.num_features)


def add_non_local(trunk: Any) -> None:
    for stage, numbers in NON_LOCAL_BLOCKS.items():
        for number, block in enumerate(getattr(trunk, f"layer{stage}", ())):
            if number in numbers:
                block.act3 = nn.Sequential(block.act3, NonLocal(block.bn3.num_features))
