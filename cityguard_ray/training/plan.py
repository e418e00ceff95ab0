"""Everything that is checked and prepared before a cluster starts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from cityguard_ray.data.load import combine, load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.pixels import drop_unreadable
from cityguard_ray.data.sampler import IdentitySampler
from cityguard_ray.data.splits import hold_out
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.metrics import JUNK
from cityguard_ray.model.card import ModelCard, Source
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.loop import freeze
from cityguard_ray.training.private import check_private

_SITE_SPECIFIC = ("camera_attention.graph", "centres")


@dataclass(frozen=True)
class Plan:
    """What a worker needs. It carries the first weights, so no worker downloads anything."""

    config: TrainConfig
    train: Manifest
    held_out: Manifest
    card: ModelCard
    weights: dict[str, torch.Tensor]
    parent: str | None = None  # The fingerprint of the model that is adapted.

    def network(self) -> ReidNetwork:
        network = ReidNetwork(self.card.model, self.card.cameras, self.card.camera_map)
        network.load_state_dict(self.weights)
        return network

    def data_digest(self) -> str:
        rows = [
            self.train.table.drop_columns("path").to_pylist(),
            [Path(path).name for path in self.train.text("path")],
            self.held_out.distinct("identity"),
            self.card.camera_map and self.card.camera_map.model_dump(),
        ]
        return hashlib.sha256(repr(rows).encode()).hexdigest()


def make_plan(
    data: Sequence[Path | str],
    config: TrainConfig,
    *,
    cameras: Path | None = None,
    start_from: Model | None = None,
    on_progress: OnProgress = silent,
) -> Plan:
    if start_from:
        config = config.model_copy(update={"model": start_from.card.model})
    sets = [_training_rows(path, cameras, config.fold) for path in data]
    sources = [Source(name=s.root.name, layout=s.layout, fold=config.fold) for s in sets]
    return plan_for(drop_unreadable(combine(sets), on_progress), config, sources, start_from)


def plan_for(
    manifest: Manifest,
    config: TrainConfig,
    sources: Sequence[Source] = (),
    start_from: Model | None = None,
) -> Plan:
    private = config.private.epsilon is not None
    if private:
        check_private(config.model, config.private, adapting=start_from is not None)
    share = 0 if private else config.validation
    train, held_out = hold_out(manifest, share, keep=2 * config.workers)
    IdentitySampler(train, config.sampler, config.seed, workers=config.workers)
    _check_parts(config)
    # Which cameras saw anybody depends on the data, so a private model does not list them.
    cameras = () if private else tuple(manifest.distinct("camera"))
    card = ModelCard(
        model=config.model, cameras=cameras, camera_map=manifest.camera_map, sources=tuple(sources)
    )
    torch.manual_seed(config.seed)
    download = config.model.backbone.pretrained and start_from is None
    network = ReidNetwork(config.model, cameras, card.camera_map, download=download)
    freeze(network, config.optimizer.freeze)
    if start_from:
        _inherit(network, start_from.network)
    return Plan(
        config,
        train,
        held_out,
        card,
        network.state_dict(),
        start_from.fingerprint if start_from else None,
    )


def _training_rows(data: Path | str, cameras: Path | None, fold: int) -> Manifest:
    manifest = load_data(data, cameras, fold).split("train")
    identities = manifest.text("identity")
    manifest = manifest.without(
        dict.fromkeys((identities == "").nonzero()[0], "it has no identity")
    )
    manifest = manifest.take(manifest.text("identity") != JUNK)
    if (people := len(manifest.distinct("identity"))) < 2:
        raise InputError(
            f"Training needs at least two identities, and the train split of {data} has {people}. "
            "Give one folder per person, or a manifest with an identity column."
        )
    return manifest


def _check_parts(config: TrainConfig) -> None:
    if config.model.neck == "channel-mix" and config.model.dim:
        raise InputError("The channel-mix neck takes no projection. Set model.dim=null.")
    if config.model.temporal.enabled and config.sampler.clip < 2 and config.epochs:
        raise InputError("The temporal graph learns from clips. Set sampler.clip to 2 or more.")


def _inherit(network: ReidNetwork, parent: ReidNetwork) -> None:
    """Take the parent's weights. Cameras keep their tokens by name, and new ones start unknown."""
    weights = {name: t for name, t in parent.state_dict().items() if name not in _SITE_SPECIFIC}
    if (tokens := weights.get("camera_attention.tokens")) is not None:
        rows = [parent.cameras.index(c) if c in parent.cameras else -1 for c in network.cameras]
        weights["camera_attention.tokens"] = tokens[[*rows, -1]]
    network.load_state_dict(network.state_dict() | weights)
