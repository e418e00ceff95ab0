"""Every backbone takes images in [0, 1], and returns its last two feature maps as NCHW."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones import resnet
from cityguard_ray.model.backbones.config import SPECS, BackboneConfig, Spec
from cityguard_ray.model.backbones.names import backbone_names, renamed
from cityguard_ray.model.backbones.osnet import OSNet
from cityguard_ray.model.backbones.public import FIRST_WEIGHTS
from cityguard_ray.model.backbones.weights import Weights, graph_weights, load_fully, read_weights
from cityguard_ray.model.downloads import WeightsUnavailableError

WITHOUT_HUB = "Set model.backbone.weights to a local file, or model.backbone.pretrained=false."
# The first two stages or blocks, under the names that each architecture gives them.
_EARLY = re.compile(
    r"layer[12]|pool[23]|features_denseblock[12]|layers_[01]|(transformer\.res)?blocks\.[01]"
)


class Backbone(nn.Module):
    """A backbone has random weights unless `download`, since a stored model must load offline."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: BackboneConfig, size: tuple[int, int], download: bool) -> None:
        super().__init__()
        spec = SPECS[config.name]
        last = spec.stages - 1 - config.drop_stages
        if last < 1:
            raise InputError(f"{config.name} can drop at most {spec.stages - 2} stages.")
        self.config, self.size = config, size
        self.family, self.indices = spec.family, [last - 1, last]
        file = weights_file(config) if download else None
        by_library = download and file is None
        try:
            self.trunk = _build(spec, config, size, self.indices, by_library)
        except Exception as error:  # Hubs fail with errors of many unrelated types.
            if not by_library:
                raise
            raise WeightsUnavailableError(
                f"Cannot get pretrained weights for {config.name} ({type(error).__name__}). "
                f"{WITHOUT_HUB}"
            ) from error
        if file:
            remedy = "Set model.backbone to the architecture that it was saved from."
            weights = (graph_weights if file.suffix == ".onnx" else read_weights)(file)
            self.load(weights, f"For {config.name}, {file}", remedy)
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(spec.std).view(1, 3, 1, 1))
        with torch.no_grad():
            self.channels = [maps.shape[1] for maps in self.eval()(torch.zeros(1, 3, *size))]
        if config.name == "hrnet-w48":
            self._freeze_unused(size)
        self.train()

    def load(self, weights: Weights, source: str, remedy: str) -> Weights:
        """Take every weight from a checkpoint, or refuse. Returns the rest, such as its head."""
        weights = backbone_names(weights, self.family)
        try:
            weights = self._resized(weights)
        except Exception as error:  # These converters assume their own architecture.
            raise InputError(f"{source} does not fit: {error}. {remedy}") from error
        # The blocks that `drop_stages` leaves out are no surplus.
        blocks = range(self.indices[-1] + 1, SPECS[self.config.name].stages)
        dropped = tuple(f"{b}.{n}." for b in ("blocks", "transformer.resblocks") for n in blocks)
        kept = {name: t for name, t in weights.items() if not name.startswith(dropped)}
        return load_fully(self.trunk, kept, source, remedy)

    def _resized(self, weights: Weights) -> Weights:
        """Resize a transformer's position tables for this input size."""
        match self.family:
            case "vit":
                from timm.models import vision_transformer

                smooth = self.config.name != "dinov2-s"  # DINOv2 resizes them without a filter.
                return vision_transformer.checkpoint_filter_fn(
                    weights, self.trunk, antialias=smooth
                )
            case "swin":
                from timm.models import create_model, swin_transformer

                whole = create_model(SPECS[self.config.name].source, img_size=self.size)
                return swin_transformer.checkpoint_filter_fn(weights, whole)
            case "clip":
                from open_clip.model import resize_pos_embed

                resize_pos_embed(weights, nn.ModuleDict({"visual": self.trunk}))
                image_side = {n: t for n, t in weights.items() if n.startswith("visual.")}
                return renamed(image_side or weights, [(r"^visual\.", "")])
        return weights

    def _freeze_unused(self, size: tuple[int, int]) -> None:
        """HRNet computes branches that are not read, and DDP would wait for their gradients."""
        with torch.enable_grad():
            torch.stack([maps.sum() for maps in self(torch.zeros(1, 3, *size))]).sum().backward()
        for parameter in self.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        self.zero_grad()

    def early_stages(self) -> tuple[list[nn.Module], tuple[int, ...]]:
        """Return the modules whose output still carries an image's style, and its spatial axes."""
        stages = [module for name, module in self.trunk.named_modules() if _EARLY.fullmatch(name)]
        return stages, {"vit": (1,), "clip": (1,), "swin": (1, 2)}.get(self.family, (2, 3))

    def forward(self, images: Tensor) -> list[Tensor]:
        images = (images - self.mean) / self.std
        shared = {"indices": self.indices, "intermediates_only": True}
        if self.family == "vit":
            # On a CPU the fused kernel's backward pass takes a quarter of a training step.
            for block in self.trunk.blocks:
                block.attn.fused_attn = images.is_cuda or not torch.is_grad_enabled()
        match self.family:
            case "vit" if self.config.class_token:
                (patches, _), (_, tokens) = self.trunk.forward_intermediates(
                    images, norm=True, return_prefix_tokens=True, **shared
                )
                return [patches, tokens[:, 0, :, None, None]]
            case "vit":
                return self.trunk.forward_intermediates(images, norm=True, **shared)
            case "clip":
                return self.trunk.forward_intermediates(
                    images, normalize_intermediates=True, **shared
                )["image_intermediates"]
            case "swin":
                return [maps.permute(0, 3, 1, 2) for maps in self.trunk(images)]
        return self.trunk(images)


def weights_file(config: BackboneConfig) -> Path | None:
    """Return the weights' file, or None where timm or OpenCLIP fetches them."""
    if config.weights:
        if not (file := Path(config.weights).expanduser()).is_file():
            raise WeightsUnavailableError(f"{file} is not a file. {WITHOUT_HUB}")
        return file
    if config.ibn:
        raise WeightsUnavailableError(f"No IBN ResNet is downloaded. {WITHOUT_HUB}")
    public = FIRST_WEIGHTS.get(config.name)
    return public.file.fetch(WITHOUT_HUB) if public else None


def _build(
    spec: Spec, config: BackboneConfig, size: tuple[int, int], indices: list[int], download: bool
) -> Any:
    if spec.family == "clip":
        return _clip_tower(spec, size, indices, download)
    if spec.family == "osnet":
        kind, _, width = config.name.rpartition("-x")
        return OSNet(float(width), kind, indices[-1])
    import timm

    options: dict[str, Any] = {"pretrained": download}
    if spec.family in ("swin", "vit"):
        options["img_size"] = size
    if spec.family == "vit":
        options |= {"num_classes": 0, "drop_path_rate": config.drop_path}
        trunk: Any = timm.create_model(spec.source, **options)
        trunk.prune_intermediate_layers(indices, prune_norm=False)
        return trunk
    trunk = timm.create_model(spec.source, features_only=True, out_indices=indices, **options)
    if spec.family == "resnet":
        if config.last_stride == 1 and not config.drop_stages:
            resnet.keep_last_resolution(trunk)
        if not config.padded_pooling:
            resnet.use_unpadded_pooling(trunk)
        if config.ibn:
            resnet.add_instance_norm(trunk)
        if config.non_local:
            resnet.add_non_local(trunk)
    return trunk


def _clip_tower(spec: Spec, size: tuple[int, int], indices: list[int], download: bool) -> Any:
    import open_clip  # Takes seconds, and most users never need it.

    tower = open_clip.create_model(
        spec.source,
        pretrained="openai" if download else None,
        require_pretrained=download,
        force_image_size=size,
    ).visual
    tower.prune_intermediate_layers(indices, prune_norm=False, prune_head=True)
    return tower
