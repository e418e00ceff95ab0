"""List the backbones, and define their settings."""

import difflib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from cityguard_ray.model.backbones.onnx_backbone import OnnxConfig
from cityguard_ray.model.backbones.public import IMAGENET_TERMS
from cityguard_ray.settings import Settings

if TYPE_CHECKING:  # Importing timm takes seconds, which an OSNet does without.
    from timm.models import PretrainedCfg

BackboneName = Literal[
    "resnet18", "resnet50", "densenet161", "swin-t", "hrnet-w48", "vit-b16", "dinov2-s", "clip-b16",
    "osnet-x0.25", "osnet-x0.5", "osnet-x0.75", "osnet-x1.0", "osnet-ibn-x1.0",
    "osnet-ain-x0.25", "osnet-ain-x0.5", "osnet-ain-x0.75", "osnet-ain-x1.0",
    "osnet-lct-x0.5", "osnet-lct-x0.75", "osnet-lct-x1.0",
]  # fmt: skip
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TIMM, CUSTOM = "timm:", "custom:"  # How the names of all other backbones start.


@dataclass(frozen=True)
class Spec:
    family: Literal["resnet", "convnet", "osnet", "swin", "vit", "clip"]
    source: str  # Its name in timm or OpenCLIP.
    stages: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    trained_on: str = "ImageNet-1k"
    terms: str = f"Apache-2.0; {IMAGENET_TERMS}"


_MIT = f"MIT; {IMAGENET_TERMS}"
SPECS: dict[str, Spec] = {
    "resnet18": Spec("resnet", "resnet18.a1_in1k", 5),
    "resnet50": Spec("resnet", "resnet50.a1_in1k", 5),
    "densenet161": Spec("convnet", "densenet161.tv_in1k", 5),
    "hrnet-w48": Spec("convnet", "hrnet_w48.ms_in1k", 5, terms=_MIT),
    "swin-t": Spec("swin", "swin_tiny_patch4_window7_224.ms_in1k", 4, terms=_MIT),
    "vit-b16": Spec(
        "vit",
        "vit_base_patch16_224.orig_in21k_ft_in1k",
        12,
        (0.5,) * 3,
        (0.5,) * 3,
        "ImageNet-21k and -1k",
    ),
    "dinov2-s": Spec("vit", "vit_small_patch14_dinov2.lvd142m", 12),
    "clip-b16": Spec(
        "clip",
        "ViT-B-16-quickgelu",
        12,
        (0.48145466, 0.4578275, 0.40821073),
        (0.26862954, 0.26130258, 0.27577711),
        "images and captions from the web",
        "Apache-2.0; its model card puts any deployed use out of scope, and surveillance always",
    ),
}
for _name in (name for name in get_args(BackboneName) if name.startswith("osnet")):
    _pixels = ((0.0,) * 3, (1 / 255,) * 3) if "lct" in _name else ()  # It normalises for itself.
    SPECS[_name] = Spec("osnet", _name, 4, *_pixels)

# Recipes name the modules to freeze as a ResNet has them. These do the same jobs elsewhere.
RESNET_MODULES = frozenset({"conv1", "bn1", "layer1", "layer2"})
_LIKE_RESNET: dict[str, dict[str, tuple[str, ...]]] = {
    "osnet": {"bn1": (), "layer1": ("conv2", "pool2"), "layer2": ("conv3", "pool3")},
    "vit": {
        "conv1": ("patch_embed", "pos_embed", "cls_token"),
        "bn1": (),
        "layer1": ("blocks.0", "blocks.1", "blocks.2"),
        "layer2": ("blocks.3", "blocks.4", "blocks.5"),
    },
}


class BackboneConfig(Settings):
    name: str = Field("resnet50", description="A BackboneName, or timm:NAME")
    pretrained: bool = Field(True, description="Start from public weights")
    weights: str | None = Field(None, description="A local file to take those weights from")
    drop_stages: int = Field(0, ge=0, description="Final stages or blocks to leave out")
    last_stride: Literal[1, 2] = Field(1, description="Of a ResNet's fourth stage")
    padded_pooling: bool = Field(True, description="In a ResNet's stem. fast-reid's has none")
    ibn: bool = Field(False, description="Instance normalisation in a ResNet, as IBN-a")
    non_local: bool = Field(False, description="fast-reid's non-local blocks in a ResNet-50")
    class_token: bool = Field(False, description="A ViT's last map is its class token")
    drop_path: float = Field(0.0, ge=0, lt=1, description="Stochastic depth of a ViT's last block")
    onnx: OnnxConfig | None = None  # Set by `model import`.

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        """timm would fetch what `hf-hub:` or `local-dir:` names, so only its registry counts."""
        if name in (*SPECS, "onnx") or name.startswith(CUSTOM):
            return name
        import timm

        tagged = timm.models.get_arch_pretrained_cfgs(name.removeprefix(TIMM).partition(".")[0])
        known = [TIMM + each for each in (*timm.list_models(), *tagged)]
        if name in known:
            return name
        near = difflib.get_close_matches(name, [*SPECS, *known], n=1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise ValueError(
            f"model.backbone.name cannot be {name!r}. {hint}"
            f"It takes {', '.join(SPECS)}, or timm:NAME with a name from timm.list_models()."
        )

    @model_validator(mode="after")
    def _fits_its_name(self) -> Self:
        if (self.name == "onnx") != (self.onnx is not None):
            raise ValueError("An ONNX file becomes a model through `cityguard model import`.")
        for setting, names in (
            ("ibn", ("resnet18", "resnet50")),
            ("non_local", ("resnet50",)),
            ("class_token", ("vit-b16", "dinov2-s")),
            ("drop_path", ("vit-b16", "dinov2-s")),
        ):
            if getattr(self, setting) and self.name not in names:
                raise ValueError(f"model.backbone.{setting} is for {' and '.join(names)} only.")
        return self

    @property
    def timm_name(self) -> str:
        """Empty unless the name is `timm:NAME`."""
        return self.name.removeprefix(TIMM) if self.name.startswith(TIMM) else ""

    @property
    def custom(self) -> bool:
        return self.name.startswith(CUSTOM)

    def timm_weights(self) -> "PretrainedCfg":
        """Give what timm knows of them: their source, their licence and the size that they take."""
        import timm

        return timm.get_pretrained_cfg(self.timm_name) or timm.models.PretrainedCfg()

    def own_modules(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Translate `optimizer.freeze` for this backbone.

        Names that are not a ResNet's pass through.
        """
        alike = _LIKE_RESNET.get(SPECS[self.name].family, {}) if self.name in SPECS else {}
        return tuple(own for name in names for own in alike.get(name, (name,)))
