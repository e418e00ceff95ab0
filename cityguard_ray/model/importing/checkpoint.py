"""Turn a checkpoint of torchreid, fast-reid or DINOv2 into a network with its features."""

from pathlib import Path
from typing import Any

from torch import nn

from cityguard_ray.errors import InputError, some_of
from cityguard_ray.model.backbones.config import SPECS
from cityguard_ray.model.backbones.names import backbone_names, renamed
from cityguard_ray.model.backbones.public import LIKE_IMAGENET
from cityguard_ray.model.backbones.weights import Weights, load_fully, read_weights
from cityguard_ray.model.importing.options import ImportOptions
from cityguard_ray.model.network import ModelConfig, ReidNetwork

_OPTIONS = ("architecture", "preset", "trained_on", "terms", "last_stride", "pooling")
ARCHITECTURES = [
    *(n for n, spec in SPECS.items() if spec.family in ("osnet", "resnet") and "lct" not in n),
    "dinov2-s",
]
# What only training reads. A lone `fc` is the classifier of an ImageNet model.
_TRAINING_ONLY = (
    *("classifier.", "fc.weight", "fc.bias", "embeddings.mask_token"),
    *("heads.classifier.", "heads.cls_layer.", "heads.weight"),
)


def from_checkpoint(file: Path, options: ImportOptions) -> tuple[ReidNetwork, str | None]:
    """Return the network, and what its classifier reveals about its training data."""
    options.refuse_all_but(_OPTIONS, f"The checkpoint {file}")
    name = _architecture(file, options.architecture)
    weights = backbone_names(read_weights(file), SPECS[name].family)
    classes = {len(weights[n]) for n in ("classifier.weight", "fc.weight") if n in weights}
    weights = {n: t for n, t in weights.items() if not n.startswith(_TRAINING_ONLY)}
    has_heads = any(n.startswith("heads.") for n in weights)
    fast_reid = options.preset == "fast-reid" if options.preset else has_heads
    backbone, settings, weights = (_fast_reid if fast_reid else _torchreid)(weights)
    if SPECS[name].family == "resnet":
        backbone |= options.model_dump(include={"last_stride"}, exclude_none=True)
    elif options.last_stride:
        raise InputError(f"Only a ResNet has a last stride, and this is {name}. Leave it out.")
    elif name == "dinov2-s":
        backbone, settings = {"class_token": True}, settings | {"height": 224, "width": 112}
    else:
        backbone = {}
    settings |= options.model_dump(include={"height", "width", "pooling"}, exclude_none=True)
    network = ReidNetwork(ModelConfig.checked(backbone={"name": name, **backbone}, **settings))
    fill(network, weights, f"As {name}, {file}")
    return network.eval(), LIKE_IMAGENET if 1000 in classes else None


def _architecture(file: Path, given: str | None) -> str:
    """Recognise an architecture, also as torchreid spells it."""
    spellings = {n.replace("-", "_").replace(".", "_"): n for n in ARCHITECTURES}
    spellings["resnet50_fc512"] = "resnet50"
    if (name := spellings.get(given or "", given)) not in ARCHITECTURES:
        problem = f"{given!r} is unknown" if given else "is not given"
        raise InputError(
            f"{file} is a checkpoint, and its architecture {problem}. Choose one of "
            f"{', '.join(ARCHITECTURES)}, or export any other to ONNX and import that."
        )
    return str(name)


def _torchreid(weights: Weights) -> tuple[dict[str, Any], dict[str, Any], Weights]:
    """Give the backbone's settings, the model's, and the weights with the head under our names."""
    weights = renamed(weights, [(r"^fc\.", "projection.")])
    settings: dict[str, Any] = {"neck": "none"}
    if (linear := weights.get("projection.0.weight")) is not None:
        settings |= {"dim": len(linear), "projection": "linear-norm-relu"}
    # Its `resnet50` keeps the last stride, and `resnet50_fc512` does not.
    return {"last_stride": 2 if linear is None else 1}, settings, weights


def _fast_reid(weights: Weights) -> tuple[dict[str, Any], dict[str, Any], Weights]:
    """Return for fast-reid what `_torchreid` returns."""
    weights = renamed(weights, [(r"^heads\.pool_layer\.p$", "gem.p")])
    settings: dict[str, Any] = {}
    if (filters := weights.get("heads.bottleneck.0.weight")) is not None and filters.ndim == 4:
        del weights["heads.bottleneck.0.weight"]
        weights["projection.0.weight"] = filters.flatten(1)
        settings |= {"dim": len(filters), "projection": "linear"}
    weights = renamed(weights, [(r"^heads\.(bottleneck\.[01]|bnneck)\.", "neck.")])
    backbone = {
        "padded_pooling": False,
        "ibn": any(".bn1.IN." in name for name in weights),
        "non_local": any(".act3.1." in name for name in weights),
    }
    # Of its recipes, SBS learns the exponent at 384x128, and AGW fixes it and leaves no trace.
    settings |= {
        "pooling": "gem" if "gem.p" in weights or backbone["non_local"] else "mean",
        "height": 384 if "gem.p" in weights else 256,
        "neck": "batch-norm" if "neck.weight" in weights else "none",
    }
    return backbone, settings, weights


def fill(network: ReidNetwork, weights: Weights, source: str) -> None:
    """Give the network all of these weights, or refuse."""
    remedy = "Check the architecture and the preset, or export the model to ONNX and import that."
    head = network.backbone.load(weights, source, remedy)
    for name, own in (("pixel_mean", network.backbone.mean), ("pixel_std", network.backbone.std)):
        if name in head and head[name].numel() == 3:
            own.copy_(head.pop(name).view_as(own) / 255)
    fixed = {"gem.p": network.gem.p.detach()} if network.gem else {}
    layers = nn.ModuleDict({n: m for n, m in network.named_children() if n != "backbone"})
    if unused := load_fully(layers, fixed | head, source, remedy):
        raise InputError(f"{source} does not fit: it also has {some_of(unused, 3)}. {remedy}")
