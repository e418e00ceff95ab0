"""Go from an image to its embedding."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.backbone import Backbone
from cityguard_ray.model.backbones.config import CUSTOM, BackboneConfig
from cityguard_ray.model.backbones.custom import CustomBackbone, ModuleSource
from cityguard_ray.model.backbones.onnx_backbone import OnnxBackbone
from cityguard_ray.model.backbones.timm_backbone import TimmBackbone
from cityguard_ray.model.layers.camera_attention import (
    CameraAttention,
    CameraAttentionConfig,
    camera_bias,
)
from cityguard_ray.model.layers.channel_mix import ChannelMix
from cityguard_ray.model.layers.fusion import Fusion
from cityguard_ray.model.layers.pooling import GeneralizedMean, stripe_maxima, stripe_means
from cityguard_ray.model.layers.restitution import add_restitution
from cityguard_ray.model.layers.temporal import TemporalConfig, TemporalGraph
from cityguard_ray.settings import Settings


class ModelConfig(Settings):
    backbone: BackboneConfig = BackboneConfig()
    height: int = Field(256, ge=32, le=1024)
    width: int = Field(128, ge=16, le=1024)
    stripes: int = Field(1, ge=1, le=32, description="Horizontal bands that are pooled apart")
    pooling: Literal["mean", "mean+max", "gem"] = "mean"
    dim: int | None = Field(None, ge=8, le=8192, description="Project to this size, if given")
    projection: Literal["norm-linear", "linear", "linear-norm-relu", "linear-norm-prelu"] = Field(
        "norm-linear", description="The layers that give `dim`. The last two are for imported heads"
    )
    neck: Literal["batch-norm", "channel-mix", "none"] = Field(
        "batch-norm", description="channel-mix is for private training"
    )
    fusion: bool = False
    restitution: bool = Field(False, description="SNR's layers, after three stages")
    camera_attention: CameraAttentionConfig = CameraAttentionConfig()
    temporal: TemporalConfig = TemporalConfig()

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width


def _backbone(config: ModelConfig, download: bool, custom: ModuleSource | None) -> Any:
    backbone = config.backbone
    if backbone.custom and custom is None:
        name = backbone.name.removeprefix(CUSTOM)
        raise InputError(
            f"The backbone is its author's own class, {name!r}, and CityGuard never imports one. "
            "Pass it as `backbone` to `load_model` or `train` in Python; commands cannot take it."
        )
    if custom is not None:
        if not backbone.custom:
            raise InputError(f"The model's backbone is {backbone.name}. Leave out `backbone`.")
        return CustomBackbone(custom, config.size)
    if backbone.onnx:
        return OnnxBackbone(backbone.onnx)
    return (TimmBackbone if backbone.timm_name else Backbone)(backbone, config.size, download)


def _projection(config: ModelConfig, pooled: int) -> nn.Sequential:
    if not config.dim:
        return nn.Sequential()
    linear = nn.Linear(pooled, config.dim, bias=config.projection.startswith("linear-norm"))
    match config.projection:
        case "norm-linear":
            return nn.Sequential(nn.BatchNorm1d(pooled), linear)
        case "linear-norm-relu":
            return nn.Sequential(linear, nn.BatchNorm1d(config.dim), nn.ReLU())
        case "linear-norm-prelu":
            return nn.Sequential(linear, nn.BatchNorm1d(config.dim), nn.PReLU())
    return nn.Sequential(linear)


class ReidNetwork(nn.Module):
    """In evaluation mode an embedding depends on its own image and camera, and nothing else."""

    centres: Tensor
    whitening: Tensor | None  # (dim, dim), which adaptation fits to a site.

    def __init__(
        self,
        config: ModelConfig,
        cameras: Sequence[str] = (),
        camera_map: CameraMap | None = None,
        *,
        download: bool = False,
        backbone: ModuleSource | None = None,
    ) -> None:
        super().__init__()
        self.config, self.cameras, self.camera_map = config, tuple(cameras), camera_map
        self.backbone: Any = _backbone(config, download, backbone)
        self.restitution: Any = ()
        if config.restitution:
            self.restitution = add_restitution(self.backbone, config.backbone, config.size)
        fine, coarse = self.backbone.channels
        self.fusion = Fusion(fine, coarse) if config.fusion else None
        self.gem = GeneralizedMean() if config.pooling == "gem" else None
        pooled = config.stripes * (coarse + fine * config.fusion)
        self.dim = config.dim or pooled
        self.projection = _projection(config, pooled)
        self.neck: nn.Module = nn.Identity()
        if config.neck == "channel-mix":
            self.neck = ChannelMix(pooled // config.stripes, config.stripes)
        elif config.neck == "batch-norm":
            self.neck = nn.BatchNorm1d(self.dim)
            self.neck.bias.requires_grad_(False)  # Keeps embeddings centred on the origin.
        self.camera_attention = None
        if config.camera_attention.enabled:
            graph = self.bias([*self.cameras, ""])
            self.camera_attention = CameraAttention(self.dim, graph, config.camera_attention)
        self.temporal = (
            TemporalGraph(self.dim, config.temporal) if config.temporal.enabled else None
        )
        self.register_buffer("centres", torch.zeros(len(self.cameras) + 1, self.dim))
        self.register_buffer("whitening", None)

    @classmethod
    def with_weights(cls, config: ModelConfig, weights: Mapping[str, Tensor]) -> Self:
        """Return a network that knows no cameras, filled from a state dict."""
        network = cls(config)
        network.load_state_dict(weights)
        return network

    @property
    def custom_backbone(self) -> nn.Module | None:
        """Return the user's own module, where the network has one."""
        return self.backbone.trunk if self.config.backbone.custom else None

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels-last is faster, but breaks a `view` in code that was not written for it."""
        return torch.contiguous_format if self.config.backbone.custom else torch.channels_last

    def for_inference(self, device: torch.device) -> Self:
        """Return a copy in evaluation mode on `device`. This network stays as it is.

        The backbone's parameters are nearly all of its memory, so the two share those that need
        no other device or layout. After more training, make a new copy.
        """
        shared = {
            id(own): nn.Parameter(own.detach(), own.requires_grad)
            for own in self.backbone.parameters()
        }
        return copy.deepcopy(self, shared).to(device, memory_format=self.memory_format).eval()  # type: ignore[call-overload]

    def bias(self, cameras: Sequence[str], camera_map: CameraMap | None = None) -> Tensor:
        """Return each camera's row for the camera attention, by its own map unless one is given."""
        positions = camera_map or self.camera_map
        return camera_bias(cameras, self.cameras, positions, self.config.camera_attention)

    def forward(self, images: Tensor, bias: Tensor) -> Tensor:
        """Turn images (B, 3, H, W) in [0, 1] and their `bias` rows into raw features (B, dim)."""
        return self.head(self.backbone(images), bias)

    def head(self, maps: Sequence[Tensor], bias: Tensor) -> Tensor:
        return self.with_camera(self.projection(self.pool(maps)), bias)

    def appearance(self, images: Tensor) -> Tensor:
        """Do the part of `forward` that needs no camera, which is nearly all of its work."""
        return self.projection(self.pool(self.backbone(images)))

    def with_camera(self, features: Tensor, bias: Tensor) -> Tensor:
        """Do the rest of `forward`."""
        if self.camera_attention is not None:
            features = self.camera_attention(features, bias)
        return self.neck(features)

    def pool(self, maps: Sequence[Tensor]) -> Tensor:
        scales = [maps[1]] if self.fusion is None else [maps[1], self.fusion(*maps)]
        return torch.cat([self._stripes(scale).flatten(1) for scale in scales], dim=1)

    def _stripes(self, maps: Tensor) -> Tensor:
        stripes = self.config.stripes
        if self.gem is not None:
            return self.gem(maps, stripes)
        means = stripe_means(maps, stripes)
        return means + stripe_maxima(maps, stripes) if self.config.pooling == "mean+max" else means

    def pool_tracks(self, features: Tensor, times: Tensor, membership: Tensor) -> Tensor:
        """Pool raw frames (T, dim), by their times and Boolean (tracks, T), to (tracks, dim)."""
        frames = F.normalize(features)
        if self.temporal is not None:
            return self.temporal(frames, times, membership)
        return F.normalize(membership.to(frames.dtype), p=1) @ frames

    def finish(self, features: Tensor, cameras: Sequence[str]) -> Tensor:
        """Turn raw features into unit embeddings, around the centres that calibration found."""
        rows = [self.cameras.index(name) if name in self.cameras else -1 for name in cameras]
        return self.centred(features, rows)

    def centred(self, features: Tensor, rows: Tensor | list[int]) -> Tensor:
        centred = F.normalize(features) - self.centres[rows]
        return F.normalize(centred if self.whitening is None else centred @ self.whitening)
