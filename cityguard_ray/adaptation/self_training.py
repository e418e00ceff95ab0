"""Self-training through the one loop: pair the tracks, train on the pairs, and pair again."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cityguard_ray.adaptation.config import AdaptConfig, SelfTrainingConfig
from cityguard_ray.adaptation.matching import Matching, match_site
from cityguard_ray.adaptation.memory_loss import MemoryLoss
from cityguard_ray.adaptation.pairing import Pairs
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.sampler import SamplerConfig
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.settings import flatten
from cityguard_ray.training.blending import blended
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.fit import Fitted, State
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.optimizer import OptimizerConfig
from cityguard_ray.training.plan import Plan

# A small site would make the network forget much and learn little, so less of the change is kept.
_LEAST_BLEND, _HALF_BLEND_TRACKS = 0.3, 300
_MIN_HELD_OUT = 10  # People, or a third of a smaller site's.


@dataclass(frozen=True)
class SelfTrainingPlan(Plan):
    tracks: Tracks = field(kw_only=True)
    matching: Matching = field(kw_only=True)  # For the first epoch.
    settings: SelfTrainingConfig = field(kw_only=True)
    whitening: float = field(kw_only=True)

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
        tracks=tracks,
        matching=matching,
        settings=settings,
        whitening=config.whitening,
    )


def self_train(
    plan: SelfTrainingPlan,
    device: torch.device,
    *,
    resume_from: State | None = None,
    on_epoch: Callable[[State], None] | None = None,
    on_progress: OnProgress = silent,
) -> Fitted:
    """As `training.fit.fit`. The model that comes out is not yet fitted to the site's cameras."""
    for location in plan.data:
        location.fetch()
    tracks, settings, network = plan.tracks, plan.settings, plan.network()
    _freeze(network, settings.freeze_early)
    loss = MemoryLoss(
        torch.from_numpy(tracks.means).to(device),
        torch.from_numpy(tracks.cameras),
        settings.temperature,
        settings.remembered,
    )
    rows = with_people(tracks.manifest, plan.matching.people)
    loop = Loop(network, rows, plan.config, device, loss=loss)
    history: list[dict[str, Any]] = []
    matching = plan.matching
    evidence = matching.evidence
    if resume_from:
        loop.load_state_dict(resume_from["loop"])
        history = list(resume_from["epochs"])
        if "evidence" in resume_from:
            evidence = Pairs(*(column.numpy() for column in resume_from["evidence"]))
    for epoch in range(len(history), plan.config.epochs):
        started = time.monotonic()
        if epoch:
            matching = _match_again(plan, loss.latest.cpu().numpy(), evidence)
            evidence = matching.evidence
        loss.chances.copy_(torch.from_numpy(matching.chances))
        loss.people.copy_(torch.from_numpy(matching.people))
        loop.relabel(with_people(tracks.manifest, matching.people))
        losses = loop.run_epoch(epoch, on_progress)
        pairs, seconds = len(matching.pairs), time.monotonic() - started
        history.append({"epoch": epoch + 1, "losses": losses, "pairs": pairs, "seconds": seconds})
        if on_epoch:
            columns = [torch.from_numpy(column) for column in astuple(evidence)]
            on_epoch({"loop": loop.state_dict(), "epochs": list(history), "evidence": columns})
        total = sum(losses.values())
        on_progress(
            Progress(f"Epoch {epoch + 1}/{plan.config.epochs}: loss {total:.3f}, {pairs} pairs")
        )
    network.load_state_dict(blended(plan.weights, network.state_dict(), plan.config.blend))
    return Fitted(Model(network.eval(), plan.card), history, [])


def _match_again(plan: SelfTrainingPlan, latest: np.ndarray, earlier: Pairs) -> Matching:
    """From the memory, which spares embedding the site again."""
    count, remembered, dim = latest.shape
    frames, owners = latest.reshape(-1, dim), np.arange(count).repeat(remembered)
    tracks = replace(plan.tracks, means=latest.mean(axis=1), frames=frames, frame_tracks=owners)
    return match_site(tracks, plan.whitening, earlier, plan.settings.least_chance)


def with_people(rows: Manifest, people: np.ndarray) -> Manifest:
    """Numbered tracks' people as identities. Half of each batch goes to those with several."""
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
