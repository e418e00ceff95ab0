"""Self-training pairs the tracks, trains on the pairs, and pairs them again."""

import math
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cityguard_ray.adaptation.config import AdaptConfig, SelfTrainingConfig
from cityguard_ray.adaptation.pairs.matching import Matching, match_site
from cityguard_ray.adaptation.pairs.pairing import Pairs
from cityguard_ray.adaptation.steps.memory_loss import MemoryLoss
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.sampler import SamplerConfig
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.settings import flatten
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.step.optimizer import OptimizerConfig

# A small site would make the network forget much and learn little, so less of the change is kept.
_LEAST_BLEND, _HALF_BLEND_TRACKS = 0.3, 300
_MIN_HELD_OUT = 10  # People, or a third of a smaller site's.


@dataclass(frozen=True)
class SelfTrainingPlan(Plan):
    tracks: Tracks = field(kw_only=True)
    matching: Matching = field(kw_only=True)  # For the first epoch.
    settings: SelfTrainingConfig = field(kw_only=True)
    whitening: float = field(kw_only=True)

    def loop(self, network: ReidNetwork, device: torch.device) -> Loop:
        return SelfTrainingLoop(self, network, device)

    def calibrated(self, encoder: Encoder, trained: bool, on_progress: OnProgress) -> Model:
        """Leave the model as it is, since `finish` fits it to the site's cameras."""
        return encoder.model

    def further_settings(self) -> dict[str, Any]:
        own = flatten(self.settings.model_dump(mode="json"), "self_training.")
        return {"whitening": self.whitening, **dict(own)}


def split_people(people: np.ndarray, config: AdaptConfig) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the tracks to train on and of those to hold out. Each person stays whole."""
    count, settings = people.max() + 1, config.self_training
    place = np.random.default_rng(config.seed).permutation(count)[people]
    share = settings.held_out * min(1, settings.max_tracks / len(people))
    held = place < max(round(share * count), min(_MIN_HELD_OUT, count // 3))
    # The check needs pairs, and at a small site those people may have none.
    paired = np.unique(place[np.bincount(people)[people] > 1])
    held |= np.isin(place, paired[: min(_MIN_HELD_OUT, len(paired) // 3)])
    return ~held & (place <= np.sort(place[~held])[: settings.max_tracks][-1]), held


def plan_self_training(
    model: Model, tracks: Tracks, matching: Matching, config: AdaptConfig, epochs: int
) -> SelfTrainingPlan:
    settings = config.self_training
    # The loop numbers tracks as they first appear, so rows go in the order of their tracks.
    manifest = tracks.manifest.take(np.argsort(tracks.row_tracks, kind="stable"))
    tracks = replace(
        tracks, manifest=manifest, frames=tracks.frames[:0], frame_tracks=tracks.frame_tracks[:0]
    )
    one_pass = math.ceil(len(manifest) / (2 * settings.people * config.workers))
    shared = {"seed", "workers", "device", "precision", "cache_mb", "max_failures"}
    train = TrainConfig(
        model=model.card.model,
        sampler=SamplerConfig(
            identities=settings.people,
            images=2,
            balance="paired",
            steps=min(settings.steps, one_pass),
        ),
        augment=settings.augment,
        optimizer=OptimizerConfig(
            lr=settings.lr, relative=True, weight_decay=0, warmup=0.05, decay="linear"
        ),
        winograd=True,
        epochs=epochs,
        blend=settings.blend or max(_LEAST_BLEND, len(tracks) / (len(tracks) + _HALF_BLEND_TRACKS)),
        **config.model_dump(include=shared),
    )
    return SelfTrainingPlan(
        train,
        manifest,
        manifest.take([]),
        model.card,
        model.network.state_dict(),
        data=(manifest.location,) if manifest.location else (),
        tracks=tracks,
        matching=matching,
        settings=settings,
        whitening=config.whitening,
    )


class SelfTrainingLoop(Loop):
    """This pairs the tracks again before each epoch. Its state holds the evidence for each pair."""

    def __init__(self, plan: SelfTrainingPlan, network: ReidNetwork, device: torch.device) -> None:
        tracks, settings = plan.tracks, plan.settings
        self.plan, self.matching, self.evidence = plan, plan.matching, plan.matching.evidence
        _freeze(network, settings.freeze_early)
        self.memory = MemoryLoss(
            torch.from_numpy(tracks.means).to(device),
            torch.from_numpy(tracks.cameras),
            settings.temperature,
            settings.remembered,
        )
        rows = with_people(tracks.manifest, plan.matching.people)
        super().__init__(network, rows, plan.config, device, loss=self.memory)

    def run_epoch(self, epoch: int, on_progress: OnProgress = silent) -> dict[str, float]:
        if epoch:
            self.matching = self._matched_again()
            self.evidence = self.matching.evidence
        self.memory.chances.copy_(torch.from_numpy(self.matching.chances))
        self.memory.people.copy_(torch.from_numpy(self.matching.people))
        self.relabel(with_people(self.plan.tracks.manifest, self.matching.people))
        return super().run_epoch(epoch, on_progress)

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"pairs": len(self.matching.pairs)}

    def state_dict(self) -> dict[str, Any]:
        columns = [torch.from_numpy(column) for column in astuple(self.evidence)]
        return super().state_dict() | {"evidence": columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.evidence = Pairs(*(column.numpy() for column in state["evidence"]))

    def _matched_again(self) -> Matching:
        """Pair the tracks by the memory, which spares embedding the site again."""
        plan, latest = self.plan, self.memory.latest.cpu().numpy()
        count, remembered, dim = latest.shape
        frames, owners = latest.reshape(-1, dim), np.arange(count).repeat(remembered)
        tracks = replace(plan.tracks, means=latest.mean(axis=1), frames=frames, frame_tracks=owners)
        return match_site(tracks, plan.whitening, self.evidence, plan.settings.least_chance)


def with_people(rows: Manifest, people: np.ndarray) -> Manifest:
    """Give numbered tracks their people as identities. Half of a batch goes to paired ones."""
    own = people[rows.text("track").astype(np.int64)]
    paired = np.bincount(people)[own] > 1
    rows = rows.with_text("identity", own.astype(str).tolist())
    return rows.with_text("paired", paired.astype(str).tolist())


def _freeze(network: ReidNetwork, early: bool) -> None:
    """The first stage has the largest maps: without its gradients a step takes half the time."""
    if network.temporal is not None:
        network.temporal.requires_grad_(False)  # It learns from clips, which are not drawn here.
    stages, _ = network.backbone.early_stages()
    if early and len(stages) > 1:
        modules = list(network.backbone.modules())
        for module in modules[: modules.index(stages[0])]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        stages[0].requires_grad_(False)
