"""Build OSNet (Zhou et al., 2019), its IBN and AIN kinds (2021), and Intel's LCT kind.

Modules are named as in torchreid's OSNet-AIN. `names.py` maps its other checkpoints onto them.
"""

import math
from collections import OrderedDict
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

InstanceNorm = Literal["residual", "output"] | None

_CHANNELS = (64, 256, 384, 512)
_STREAMS = 4  # Stream t stacks t light convolutions, and so sees 2t + 1 pixels across.
_BOTTLENECK, _GATE_REDUCTION, _GATE_GROUPS = 4, 16, 16
_PLACES = (16, 8)  # Of the last map, for an image of 256x128.
# Where each of the six blocks has instance normalisation. AIN's places were found by search.
_INSTANCE_NORMS: dict[str, tuple[InstanceNorm, ...]] = {
    "osnet": (None,) * 6,
    "osnet-lct": (None,) * 6,
    "osnet-ibn": ("output", "output", None, None, None, None),
    "osnet-ain": ("residual", "residual", None, "residual", "residual", None),
}


def _named(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def _pointwise(inputs: int, outputs: int, norm: bool = True, relu: bool = True) -> nn.Sequential:
    return _named(
        conv=nn.Conv2d(inputs, outputs, 1, bias=False),
        bn=nn.BatchNorm2d(outputs) if norm else nn.Identity(),
        relu=nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def _light(channels: int) -> nn.Sequential:
    """Build the paper's Lite 3x3, which is pointwise first, and then depthwise."""
    return _named(
        conv1=nn.Conv2d(channels, channels, 1, bias=False),
        conv2=nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
        bn=nn.BatchNorm2d(channels),
        relu=nn.ReLU(inplace=True),
    )


class StemInstanceNorm(nn.InstanceNorm2d):
    """This gives its maps back channels-last, in which the next pooling is eight times as fast."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps).contiguous(memory_format=torch.channels_last)


class AggregationGate(nn.Module):
    """Weighs a stream's channels by their means. A block's streams share one gate."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(channels, channels // _GATE_REDUCTION, 1)
        self.fc2 = nn.Conv2d(channels // _GATE_REDUCTION, channels, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.fc2(self.fc1(F.adaptive_avg_pool2d(maps, 1)).relu()).sigmoid()


class ContextGate(nn.Module):
    """This weighs a stream's channels by a linear context transform (LCT; Ruan et al., 2020)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gn = nn.GroupNorm(math.gcd(_GATE_GROUPS, channels), channels)

    def forward(self, maps: Tensor) -> Tensor:
        # A group may hold two close means, whose order half precision would lose.
        means = maps.mean(dim=(2, 3), dtype=torch.float32)
        return maps * self.gn(means).sigmoid()[:, :, None, None].to(maps.dtype)


class PlaceWeights(nn.Module):
    """This scales each place of each channel, so that the map's mean is a learned pooling.

    Intel pools by a depthwise convolution over the whole map. In this form the result is still
    a map, so it works at any size and with stripes.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels, 1, *_PLACES), 1 / math.prod(_PLACES)))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, maps: Tensor) -> Tensor:
        weight = math.prod(_PLACES) * self.weight.transpose(0, 1)
        if maps.shape[2:] != _PLACES:
            weight = F.interpolate(weight, maps.shape[2:], mode="bilinear")
        return maps * weight + self.bias[:, None, None]


class OmniScaleBlock(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        instance_norm: InstanceNorm,
        gate: type[AggregationGate | ContextGate] = AggregationGate,
    ) -> None:
        super().__init__()
        narrow, self.instance_norm = outputs // _BOTTLENECK, instance_norm
        self.conv1 = _pointwise(inputs, narrow)
        self.conv2 = nn.ModuleList(
            _named(layers=nn.Sequential(*(_light(narrow) for _ in range(depth + 1))))
            for depth in range(_STREAMS)
        )
        self.gate = gate(narrow)
        self.conv3 = _pointwise(narrow, outputs, norm=instance_norm != "residual", relu=False)
        self.downsample = (
            nn.Identity() if inputs == outputs else _pointwise(inputs, outputs, relu=False)
        )
        self.IN = nn.InstanceNorm2d(outputs, affine=True) if instance_norm else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        narrow = self.conv1(maps)
        first, *others = (self.gate(stream(narrow)) for stream in self.conv2)
        residual = self.conv3(sum(others, first))
        if self.instance_norm == "residual":
            return (self.IN(residual) + self.downsample(maps)).relu()
        return self.IN(residual + self.downsample(maps)).relu()


class OSNet(nn.Module):
    """An OSNet has up to `last` of its four stages. Its `fc` is the network's projection.

    Returns the maps of the last two stages.
    """

    def __init__(self, width: float, kind: str, last: int = 3) -> None:
        super().__init__()
        channels = [round(width * count) for count in _CHANNELS]
        stem_norm = nn.BatchNorm2d if kind == "osnet" else StemInstanceNorm
        intel = kind == "osnet-lct"
        self.conv1 = _named(
            input_norm=nn.InstanceNorm2d(3, affine=True) if intel else nn.Identity(),
            conv=nn.Conv2d(3, channels[0], 7, stride=2, padding=3, bias=False),
            bn=stem_norm(channels[0], affine=True),
            relu=nn.ReLU(),
            pool=nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.stages = [["conv1"]]
        for stage in range(1, last + 1):
            inputs, outputs = channels[stage - 1 : stage + 1]
            first, second = _INSTANCE_NORMS[kind][2 * stage - 2 : 2 * stage]
            gate = ContextGate if intel else AggregationGate
            parts = {
                f"conv{stage + 1}": nn.Sequential(
                    OmniScaleBlock(inputs, outputs, first),
                    OmniScaleBlock(outputs, outputs, second, gate),
                )
            }
            if stage < 3:
                transition = nn.Sequential(_pointwise(outputs, outputs), nn.AvgPool2d(2))
                parts[f"pool{stage + 1}"] = transition
            else:
                parts["conv5"] = _pointwise(outputs, outputs)
                if intel:
                    parts["conv5"].add_module("places", PlaceWeights(outputs))
            for name, part in parts.items():
                self.add_module(name, part)
            self.stages.append(list(parts))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, maps: Tensor) -> list[Tensor]:
        outputs = []
        for stage in self.stages:
            for name in stage:
                maps = self.get_submodule(name)(maps)
            outputs.append(maps)
        return outputs[-2:]
