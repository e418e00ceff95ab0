"""Normalise style after a stage, and restore what is useful (SNR; Jin et al., 2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.config import SPECS, BackboneConfig

_STAGES = {"resnet": ("layer1", "layer2", "layer3"), "osnet": ("pool2", "pool3", "conv4")}
_REDUCTION = 16
_FIRST_GATE = 2.0  # 88% is given back at first, so that trained stages still know their input.


class Restitution(nn.Module):
    """This normalises each instance, and gates the useful part of what it removed back in."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        narrow = max(4, channels // _REDUCTION)
        last = nn.Linear(narrow, channels)
        nn.init.constant_(last.bias, _FIRST_GATE)
        self.gate = nn.Sequential(nn.Linear(channels, narrow), nn.ReLU(), last, nn.Sigmoid())

    def forward(self, maps: Tensor) -> Tensor:
        means = maps.float().mean(dim=(2, 3), keepdim=True)
        centred = maps - means
        scale = (centred.square().mean(dim=(2, 3), keepdim=True) + 1e-5).rsqrt()
        normalised = centred * (scale * self.gain[:, None, None]) + self.bias[:, None, None]
        useful = self.gate(means.flatten(1) - self.bias)[..., None, None]
        return (normalised + useful * (maps - normalised)).to(maps.dtype)

    def pooled_parts(self, maps: Tensor) -> Tensor:
        """Return (3, B, channels): the useful, the normalised and the useless part's means."""
        removed = maps.float().mean(dim=(2, 3)) - self.bias
        useful = self.gate(removed) * removed
        return self.bias + torch.stack([useful, torch.zeros_like(removed), removed - useful])

    def match(self, maps: Tensor) -> None:
        """Normalise to these maps' usual means and deviations, which later stages expect."""
        self.gain.detach().copy_(maps.var(dim=(2, 3), correction=0).mean(dim=0).sqrt())
        self.bias.detach().copy_(maps.mean(dim=(0, 2, 3)))

    def after_stage(self, _: nn.Module, __: object, maps: Tensor) -> Tensor:
        return self(maps)


def add_restitution(backbone: Any, config: BackboneConfig, size: tuple[int, int]) -> nn.ModuleList:
    """They are hooked on, so that the backbone's weights keep their names."""
    if config.name not in SPECS or SPECS[config.name].family not in _STAGES:
        raise InputError(f"SNR needs a built-in ResNet or OSNet, and {config.name} is neither.")
    children = dict(backbone.trunk.named_children())
    stages = [children[name] for name in _STAGES[SPECS[config.name].family] if name in children]
    widths: list[int] = []
    probes = [
        stage.register_forward_hook(lambda _, __, maps: widths.append(maps.shape[1]))
        for stage in stages
    ]
    with torch.no_grad():
        backbone.eval()(torch.zeros(1, 3, *size))
    backbone.train()
    layers = [Restitution(width) for width in widths]
    for probe, stage, layer in zip(probes, stages, layers, strict=True):
        probe.remove()
        stage.register_forward_hook(layer.after_stage)
    return nn.ModuleList(layers)
