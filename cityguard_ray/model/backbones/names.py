"""Other libraries' parameter names, as this package's backbones have them."""

import re
from collections.abc import Sequence

import torch

from cityguard_ray.model.backbones.resnet import NON_LOCAL_BLOCKS
from cityguard_ray.model.backbones.weights import Weights

Renames = Sequence[tuple[str, str]]

_PREFIX = r"^(backbone\.trunk|backbone|base)\."
_RENAMES: dict[str, Renames] = {
    # torchreid's first OSNet letters its streams, and keeps each transition inside its stage.
    "osnet": (
        (r"\.conv2a\.", ".conv2.0.layers.0."),
        (r"\.conv2b\.", ".conv2.1.layers."),
        (r"\.conv2c\.", ".conv2.2.layers."),
        (r"\.conv2d\.", ".conv2.3.layers."),
        (r"^conv([23])\.2\.0\.", r"pool\1.0."),
        (r"^in_first\.", "conv1.input_norm."),  # Intel's.
        (r"^global_avgpool\.", "conv5.places."),
    ),
    # fast-reid lists a stage's non-local blocks apart from it.
    "resnet": [
        (rf"^NL_{stage}\.{number}\.", f"layer{stage}.{block}.act3.1.")
        for stage, blocks in NON_LOCAL_BLOCKS.items()
        for number, block in enumerate(blocks)
    ],
    "convnet": ((r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2."),),  # Early torchvision.
    # transformers' DINOv2.
    "vit": (
        (r"^embeddings\.cls_token", "cls_token"),
        (r"^embeddings\.position_embeddings", "pos_embed"),
        (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
        (r"^encoder\.layer\.", "blocks."),
        (r"\.attention\.attention\.", ".attn."),
        (r"\.attention\.output\.dense", ".attn.proj"),
        (r"\.layer_scale(\d)\.lambda1", r".ls\1.gamma"),
        (r"^layernorm\.", "norm."),
    ),
}


def renamed(weights: Weights, renames: Renames) -> Weights:
    for pattern, replacement in renames:
        weights = {re.sub(pattern, replacement, name): t for name, t in weights.items()}
    return weights


def backbone_names(weights: Weights, family: str) -> Weights:
    """Names that belong to no backbone stay as they are."""
    weights = renamed(weights, [(_PREFIX, ""), *_RENAMES.get(family, ())])
    for name in [name for name in weights if ".attn.query." in name]:
        parts = [name.replace("query", part) for part in ("query", "key", "value")]
        if all(part in weights for part in parts):
            weights[name.replace("query", "qkv")] = torch.cat([weights.pop(p) for p in parts])
    return weights
