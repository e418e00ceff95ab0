"""Build the network that a federation starts from, and the card that says its origin."""

from dataclasses import dataclass
from functools import cached_property

import torch

from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.synth.scenes import drawn_crops
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.transport.messages import Tensors
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.loop import freeze
from cityguard_ray.training.plan import check_parts, origin_of

_DRAWN_PEOPLE = 32


@dataclass(frozen=True)
class Start:
    """`config` holds the parent's architecture, and names the modules to freeze as that does."""

    config: FederationConfig
    parent: Model | None = None

    @classmethod
    def of(cls, config: FederationConfig, parent: Model | None) -> "Start":
        if parent:
            parent.require_trainable()
        else:
            check_parts(config)
        model = (parent.card if parent else config).model
        model = model.updated(
            {
                "camera_attention.enabled": False,
                "restitution": model.restitution or config.method == "snr",
            }
        )
        frozen = model.backbone.own_modules(config.optimizer.freeze)
        changes = {"model": model.model_dump(), "optimizer.freeze": frozen}
        return cls(config.updated(changes), parent)

    @property
    def fingerprint(self) -> str | None:
        return self.parent.fingerprint if self.parent else None

    @cached_property
    def card(self) -> ModelCard:
        """It keeps whose data the parent has seen, and nothing that was fitted to a site."""
        if not self.parent:
            return ModelCard(model=self.config.model, origin=origin_of(self.config.model.backbone))
        card = self.parent.card
        return ModelCard(
            model=self.config.model,
            origin=card.origin,
            sources=card.sources,
            earlier_adaptations=card.earlier_adaptations + card.adaptations,
        )

    @cached_property
    def weights(self) -> Tensors:
        config, parent = self.config, self.parent
        torch.manual_seed(config.seed)
        download = config.model.backbone.pretrained and not parent
        network = ReidNetwork(config.model, download=download)
        freeze(network, config.optimizer.freeze)
        if parent:
            own, given = network.state_dict(), parent.for_cameras((), None).network.state_dict()
            network.load_state_dict({name: given.get(name, own[name]) for name in own})
        if config.model.restitution and not (parent and parent.card.model.restitution):
            _match_restitution(network)
        return network.state_dict()

    def warnings(self, targets: set[str]) -> list[str]:
        if not self.parent:
            return []
        seen = {each.name for each in self.card.sources}
        seen |= {each.site for each in self.card.earlier_adaptations}
        lines = [
            f"Warning: the first model has seen data named {name!r}, so that may not be unseen."
            for name in sorted(targets & seen)
        ]
        if self.parent.card.model.camera_attention.enabled:
            lines.append("A shared model knows no cameras, so the camera attention is left out.")
        return lines


@torch.no_grad()
def _match_restitution(network: ReidNetwork) -> None:
    """Match the statistics on drawn people, since the server has no site's images."""
    for layer in network.restitution:
        layer.register_forward_pre_hook(lambda layer, inputs: layer.match(*inputs))
    pixels = drawn_crops(_DRAWN_PEOPLE, network.config.size)
    network.eval().backbone(to_images(torch.from_numpy(pixels)))
