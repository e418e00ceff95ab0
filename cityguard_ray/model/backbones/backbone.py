"""Backbones under one contract: images in [0, 1] to the last two feature maps, as NCHW."""

import re
from dataclasses import dataclass
from typing import Any, Literal, get_args

import timm
import torch
from pydantic import Field
from timm import data as presets
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.osnet import OSNet
from cityguard_ray.settings import Settings

BackboneName = Literal[
    "resnet18", "resnet50", "densenet161", "swin-t", "hrnet-w48", "vit-b16", "dinov2-s", "clip-b16",
    "osnet-x0.25", "osnet-x0.5", "osnet-x0.75", "osnet-x1.0", "osnet-ibn-x1.0",
    "osnet-ain-x0.25", "osnet-ain-x0.5", "osnet-ain-x0.75", "osnet-ain-x1.0",
]  # fmt: skip


class BackboneConfig(Settings):
    name: BackboneName = "resnet50"
    pretrained: bool = Field(True, description="Start from public weights")
    weights: str | None = Field(None, description="A local file to take those weights from")
    drop_stages: int = Field(0, ge=0, description="Final stages or blocks to leave out")
    last_stride: Literal[1, 2] = Field(1, description="Of a ResNet's fourth stage")


class WeightsUnavailableError(InputError):
    pass


@dataclass(frozen=True)
class _Spec:
    family: Literal["resnet", "convnet", "osnet", "swin", "vit", "clip"]
    source: str
    stages: int
    mean: tuple[float, ...] = presets.IMAGENET_DEFAULT_MEAN
    std: tuple[float, ...] = presets.IMAGENET_DEFAULT_STD


_SPECS: dict[str, _Spec] = {
    "resnet18": _Spec("resnet", "resnet18.a1_in1k", 5),
    "resnet50": _Spec("resnet", "resnet50.a1_in1k", 5),
    "densenet161": _Spec("convnet", "densenet161.tv_in1k", 5),
    "hrnet-w48": _Spec("convnet", "hrnet_w48.ms_in1k", 5),
    "swin-t": _Spec("swin", "swin_tiny_patch4_window7_224.ms_in1k", 4),
    "vit-b16": _Spec("vit", "vit_base_patch16_224.orig_in21k_ft_in1k", 12, (0.5,) * 3, (0.5,) * 3),
    "dinov2-s": _Spec("vit", "vit_small_patch14_dinov2.lvd142m", 12),
    "clip-b16": _Spec(
        "clip", "ViT-B-16-quickgelu", 12, presets.OPENAI_CLIP_MEAN, presets.OPENAI_CLIP_STD
    ),
} | {name: _Spec("osnet", name, 4) for name in get_args(BackboneName) if "osnet" in name}

# The first two stages or blocks, under the names that each architecture gives them.
_EARLY = re.compile(
    r"layer[12]|features_denseblock[12]|layers_[01]|(transformer\.res)?blocks\.[01]"
)


class Backbone(nn.Module):
    """Random weights unless `download`: a stored model must load without the network."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: BackboneConfig, size: tuple[int, int], download: bool) -> None:
        super().__init__()
        spec = _SPECS[config.name]
        last = spec.stages - 1 - config.drop_stages
        if last < 1:
            raise InputError(f"{config.name} can drop at most {spec.stages - 2} stages.")
        self.family, self.indices = spec.family, [last - 1, last]
        try:
            self.trunk = _build(spec, config, size, self.indices, download)
        except Exception as error:  # Hubs fail with errors of many unrelated types.
            if not download:
                raise
            raise WeightsUnavailableError(
                f"Cannot get pretrained weights for {config.name} ({type(error).__name__}). Set "
                "model.backbone.weights to a local file, or model.backbone.pretrained=false."
            ) from error
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(1, 3, 1, 1))
        with torch.no_grad():
            self.channels = [maps.shape[1] for maps in self.eval()(torch.zeros(1, 3, *size))]
        if config.name == "hrnet-w48":
            self._freeze_unused(size)
        self.train()

    def _freeze_unused(self, size: tuple[int, int]) -> None:
        """HRNet computes branches that are not read, and DDP would wait for their gradients."""
        with torch.enable_grad():
            torch.stack([maps.sum() for maps in self(torch.zeros(1, 3, *size))]).sum().backward()
        for parameter in self.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        self.zero_grad()

    def early_stages(self) -> tuple[list[nn.Module], tuple[int, ...]]:
        """The modules whose output still carries an image's style, and its spatial axes."""
        stages = [module for name, module in self.trunk.named_modules() if _EARLY.fullmatch(name)]
        return stages, {"vit": (1,), "clip": (1,), "swin": (1, 2)}.get(self.family, (2, 3))

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.std
        shared = {"indices": self.indices, "intermediates_only": True}
        match self.family:
            case "vit":
                return self.trunk.forward_intermediates(images, norm=True, **shared)
            case "clip":
                return self.trunk.forward_intermediates(
                    images, normalize_intermediates=True, **shared
                )["image_intermediates"]
            case "swin":
                return [maps.permute(0, 3, 1, 2) for maps in self.trunk(images)]
        return self.trunk(images)


def _build(
    spec: _Spec, config: BackboneConfig, size: tuple[int, int], indices: list[int], download: bool
) -> Any:
    if spec.family == "clip":
        return _clip_tower(spec, config, size, indices, download)
    if spec.family == "osnet":
        kind, _, width = config.name.rpartition("-x")
        return OSNet(float(width), kind.partition("-")[2] or "plain", indices[-1])  # type: ignore[arg-type]
    options: dict[str, Any] = {"pretrained": download}
    if download and config.weights:
        options["pretrained_cfg_overlay"] = {"file": config.weights}
    if spec.family in ("swin", "vit"):
        options["img_size"] = size
    if spec.family == "vit":
        trunk: Any = timm.create_model(spec.source, num_classes=0, **options)
        trunk.prune_intermediate_layers(indices, prune_norm=False)
        return trunk
    trunk = timm.create_model(spec.source, features_only=True, out_indices=indices, **options)
    if spec.family == "resnet" and config.last_stride == 1 and not config.drop_stages:
        for module in trunk.layer4[0].modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
    return trunk


def _clip_tower(
    spec: _Spec, config: BackboneConfig, size: tuple[int, int], indices: list[int], download: bool
) -> Any:
    import open_clip  # Takes seconds, and most users never need it.

    tower = open_clip.create_model(
        spec.source,
        pretrained=(config.weights or "openai") if download else None,
        require_pretrained=download,
        force_image_size=size,
    ).visual
    tower.prune_intermediate_layers(indices, prune_norm=False, prune_head=True)
    return tower
