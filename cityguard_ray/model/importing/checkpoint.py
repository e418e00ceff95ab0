"""A torchreid checkpoint as a model."""

from pathlib import Path

from safetensors.torch import load_file

from cityguard_ray.model.backbones.names import osnet_names
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ModelConfig, ReidNetwork


def from_checkpoint(file: Path, architecture: str) -> Model:
    weights = osnet_names(load_file(file))
    config = ModelConfig.checked(
        backbone={"name": architecture}, dim=512, projection="linear-norm-relu", neck="none"
    )
    network = ReidNetwork(config)
    head = {name[3:]: weights.pop(name) for name in list(weights) if name.startswith("fc.")}
    network.projection.load_state_dict(head)
    network.backbone.trunk.load_state_dict(weights)
    return Model(network.eval(), ModelCard(model=config))
