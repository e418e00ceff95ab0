"""Check and prepare a run before any cluster starts."""

import copy
import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cityguard_ray.data.imaging.pixels import drop_unreadable
from cityguard_ray.data.load import Data, combine, load_data
from cityguard_ray.data.manifest import JUNK, Manifest
from cityguard_ray.data.sampler import IdentitySampler
from cityguard_ray.data.splits import hold_out
from cityguard_ray.data.summary import whole_frame_warning
from cityguard_ray.errors import InputError
from cityguard_ray.files import sha256_of
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.importing import start_folder
from cityguard_ray.model.backbones.config import SPECS, BackboneConfig
from cityguard_ray.model.backbones.custom import ModuleSource, own_copy
from cityguard_ray.model.backbones.public import FIRST_WEIGHTS
from cityguard_ray.model.card import ModelCard, Origin, Source
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.model.network import ModelConfig, ReidNetwork
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime.storage import Location, Place
from cityguard_ray.training import user_code
from cityguard_ray.training.calibration.labelled import calibrate
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.loop import Loop, freeze
from cityguard_ray.training.private import check_private, require_public
from cityguard_ray.training.step.objective import Loss

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A plan holds what a worker needs.

    It carries the first weights, so no worker downloads anything.
    """

    config: TrainConfig
    train: Manifest
    held_out: Manifest
    card: ModelCard
    weights: dict[str, torch.Tensor]
    parent: str | None = None  # The fingerprint of the model that is adapted.
    data: tuple[Location, ...] = ()  # For a worker on another node to fetch.
    levels: str | Sequence[str] | None = None  # As `data` was read.
    # The user's own. Ray sends a class from a script or a notebook by value.
    backbone: nn.Module | None = None
    loss: Loss | None = None

    def network(self) -> ReidNetwork:
        card = self.card
        network = ReidNetwork(card.model, card.cameras, card.camera_map, backbone=self.backbone)
        network.load_state_dict(self.weights)
        return network

    def loop(self, network: ReidNetwork, device: torch.device) -> Loop:
        return Loop(network, self.train, self.config, device, loss=copy.deepcopy(self.loss))

    def calibrated(self, encoder: Encoder, trained: bool, on_progress: OnProgress) -> Model:
        """Return the encoder's model with its projection heads and its threshold."""
        settings = self.config.calibration
        return calibrate(encoder, self.train, self.held_out, settings, on_progress, trained)

    def variant(self, config: TrainConfig) -> "Plan":
        """Plan other settings on the same people. Only another backbone needs another download."""
        config = _for_backbone(config)
        if self.parent and config.private.epsilon is not None:
            if self.config.private.epsilon is None:  # Then nothing checked that it is public.
                raise InputError(
                    "A private trial must start from a public backbone. To start from an imported "
                    "model, set private.epsilon in the settings that all trials share."
                )
            config = config.updated({"private.method": "whitening"})
        _check(self.train, config, adapting=self.parent is not None)
        if self.parent:
            return replace(self, config=config)
        own, theirs = self.config.model, config.model
        same = own.backbone.pretrained and (own.backbone, own.size) == (
            theirs.backbone,
            theirs.size,
        )
        card = _card(self.train, config, self.card.sources)
        weights = _first_network(
            card, config, download=theirs.backbone.pretrained and not same
        ).state_dict()
        if same:
            weights |= {n: t for n, t in self.weights.items() if n.startswith("backbone.")}
        return replace(self, config=config, card=card, weights=weights)

    def data_digest(self) -> str:
        camera_map = self.card.camera_map and self.card.camera_map.model_dump()
        return rows_digest(self.train, self.held_out.distinct("identity"), camera_map)

    def further_settings(self) -> dict[str, Any]:
        """Return the settings beyond `config` that a resumed run must keep, by their names."""
        return {}

    def code_digests(self) -> dict[str, str]:
        parts = {"backbone": self.backbone, "loss": self.loss}
        return {name: user_code.digest(part) for name, part in parts.items() if part is not None}


def rows_digest(rows: Manifest, *more: object) -> str:
    """Return a hash that changes with the rows, and not with the place of their folder."""
    names = [Path(path).name for path in rows.text("path")]
    parts = [rows.table.drop_columns("path").to_pylist(), names, *more]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def make_plan(
    data: Data | Sequence[Data],
    config: TrainConfig,
    *,
    cameras: Path | str | None = None,
    levels: str | Sequence[str] | None = None,
    start_from: Model | None = None,
    backbone: ModuleSource | None = None,
    loss: Loss | None = None,
    on_progress: OnProgress = silent,
) -> Plan:
    if start_from or backbone is not None:
        config = config.model_copy(update={"start": None})
    elif config.start:
        start_from = load_model(start_folder(config.start))
        if config.model not in (ModelConfig(), start_from.card.model):
            raise InputError(
                f"This recipe starts from {config.start}, which fixes the model's settings. For "
                'another model, use `recipe="cpu"` or `recipe="baseline"`.'
            )
    if start_from:
        start_from.require_trainable()
        config = config.model_copy(update={"model": start_from.card.model})
        module = start_from.network.custom_backbone
    else:
        torch.manual_seed(config.seed)
        module = None if backbone is None else own_copy(backbone)
    config = user_code.settings_for(config, module, loss)
    sets = [training_rows(each, cameras, config.fold, levels) for each in data_sets(data)]
    for warning in filter(None, map(whole_frame_warning, sets)):
        on_progress(Progress(warning))
    sources = [Source(name=s.root.name, layout=s.layout, fold=config.fold) for s in sets]
    manifest = drop_unreadable(combine(sets), on_progress)
    plan = plan_for(manifest, config, sources, start_from, module)
    locations = tuple(each.location for each in sets if each.location)
    return replace(plan, data=locations, levels=levels, loss=loss)


def data_sets(data: Any) -> Sequence[Data]:
    """A list holds several data sets, unless it holds the rows of one."""
    several = isinstance(data, list | tuple) and data and not isinstance(data[0], Mapping)
    return data if several else [data]


def plan_for(
    manifest: Manifest,
    config: TrainConfig,
    sources: Sequence[Source] = (),
    start_from: Model | None = None,
    custom: nn.Module | None = None,
) -> Plan:
    config = _for_backbone(config)
    if start_from and config.private.epsilon is not None:
        require_public(start_from.card)
        config = config.updated({"private.method": "whitening"})
    share = config.validation if config.private.epsilon is None else 0
    train, held_out = hold_out(manifest, share, keep=2 * config.workers)
    _check(train, config, adapting=start_from is not None)
    backbone = config.model.backbone
    if backbone.weights and not backbone.pretrained and not start_from:
        logger.warning(
            "model.backbone.pretrained is false, so %s is not read and training starts from "
            "random weights.",
            backbone.weights,
        )
    card = _card(manifest, config, sources)
    network = _first_network(card, config, backbone.pretrained and not start_from, custom)
    if backbone.timm_name and backbone.drop_stages and not network.backbone.indices:
        logger.warning("timm does not expose the stages of %s, so none is dropped.", backbone.name)
    if start_from:
        parent = start_from.for_cameras(card.cameras, card.camera_map)
        network.load_state_dict(parent.network.state_dict())
        sites = parent.card.earlier_adaptations + parent.card.adaptations
        card = card.model_copy(update={"origin": parent.card.origin, "earlier_adaptations": sites})
    return Plan(
        config,
        train,
        held_out,
        card,
        network.state_dict(),
        start_from.fingerprint if start_from else None,
        backbone=custom,
    )


def training_rows(
    data: Data, cameras: Place | None, fold: int, levels: str | Sequence[str] | None = None
) -> Manifest:
    manifest = load_data(data, cameras, fold, levels=levels).split("train")
    manifest = replace(manifest, root=manifest.root.absolute())  # Workers run in another folder.
    identities = manifest.text("identity")
    manifest = manifest.without(
        dict.fromkeys((identities == "").nonzero()[0], "it has no identity")
    )
    manifest = manifest.take(manifest.text("identity") != JUNK)
    if (people := len(manifest.distinct("identity"))) < 2:
        name = data if isinstance(data, Place) else "the manifest"
        raise InputError(
            f"Training needs at least two identities, and the train split of {name} has {people}. "
            "Give one folder per person, or a manifest with an identity column."
        )
    return manifest


def check_parts(config: TrainConfig) -> None:
    if config.model.neck == "channel-mix" and config.model.dim:
        raise InputError("The channel-mix neck takes no projection. Set model.dim=null.")
    if config.model.temporal.enabled and config.sampler.clip < 2 and config.epochs:
        raise InputError("The temporal graph learns from clips. Set sampler.clip to 2 or more.")


def _check(train: Manifest, config: TrainConfig, adapting: bool) -> None:
    if config.private.epsilon is not None:
        check_private(config.model, config.private, adapting)
    IdentitySampler(train, config.sampler, config.seed, workers=config.workers)
    check_parts(config)


def _card(manifest: Manifest, config: TrainConfig, sources: Sequence[Source]) -> ModelCard:
    # Which cameras saw anybody depends on the data, so a private model does not list them.
    cameras = tuple(manifest.distinct("camera")) if config.private.epsilon is None else ()
    return ModelCard(
        model=config.model,
        cameras=cameras,
        camera_map=manifest.camera_map,
        origin=origin_of(config.model.backbone),
        sources=tuple(sources),
    )


def _first_network(
    card: ModelCard, config: TrainConfig, download: bool, custom: nn.Module | None = None
) -> ReidNetwork:
    torch.manual_seed(config.seed)
    network = ReidNetwork(
        card.model, card.cameras, card.camera_map, download=download, backbone=custom
    )
    freeze(network, config.optimizer.freeze)
    return network


def _for_backbone(config: TrainConfig) -> TrainConfig:
    frozen = config.model.backbone.own_modules(config.optimizer.freeze)
    return config.updated({"optimizer.freeze": frozen})


def origin_of(backbone: BackboneConfig) -> Origin | None:
    if not backbone.pretrained or backbone.custom:
        return None
    if backbone.weights:
        file = Path(backbone.weights).expanduser()
        return Origin(source=file.name, sha256=sha256_of(file) if file.is_file() else None)
    if public := FIRST_WEIGHTS.get(backbone.name):
        return Origin(source=public.file.url, trained_on=public.trained_on, terms=public.terms)
    if backbone.timm_name:
        licence = backbone.timm_weights().license or "timm records no licence"
        return Origin(source=backbone.name, terms=f"{licence}; its data may have terms of its own")
    spec = SPECS[backbone.name]
    return Origin(source=spec.source, trained_on=spec.trained_on, terms=spec.terms)
