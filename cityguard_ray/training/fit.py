"""Run one worker's whole job: epochs, validation, checkpoints and calibration."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.training.blending import blended
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.private import train_privately
from cityguard_ray.training.validation import raw_features, validate

State = dict[str, Any]


@dataclass(frozen=True)
class Fitted:
    model: Model
    epochs: list[dict[str, Any]]
    margins: list[float]


def fit(
    plan: Plan,
    device: torch.device,
    *,
    resume_from: State | None = None,
    on_epoch: Callable[[State], None] | None = None,
    on_progress: OnProgress = silent,
) -> Fitted:
    """Train in this process, alone or as one of a torch.distributed group.

    `on_epoch` receives the state from which `resume_from` continues.
    """
    config = plan.config
    for location in plan.data:
        location.fetch()
    model = Model(plan.network(), plan.card)
    if config.private.epsilon is not None:
        encoder = Encoder(model, device)
        return Fitted(train_privately(encoder, plan.train, config.private, on_progress), [], [])

    loop = plan.loop(model.network, device)
    history = []
    if resume_from:
        loop.load_state_dict(resume_from["loop"])
        history = list(resume_from["epochs"])
    for epoch in range(len(history), config.epochs):
        started = time.monotonic()
        record: dict[str, Any] = {"epoch": epoch + 1, "losses": loop.run_epoch(epoch, on_progress)}
        record |= loop.facts() | {"seconds": time.monotonic() - started}
        if (epoch + 1) % config.validate_every == 0 or epoch + 1 == config.epochs:
            encoder = Encoder(model, device)
            held = encoder.from_raw(*raw_features(encoder, plan.held_out), tracks=False)
            record["validation"] = validate(held)
        history.append(record)
        if on_epoch:
            on_epoch({"loop": loop.state_dict(), "epochs": list(history)})
        on_progress(Progress(_describe(record, config.epochs)))

    margins = []
    if config.loss.act.enabled and loop.learner.loss is None:
        everyone = torch.arange(len(loop.learner.prototypes), device=device)
        margins = sorted(loop.learner.margins(everyone).tolist())
    if config.blend < 1:
        network = model.network
        network.load_state_dict(blended(plan.weights, network.state_dict(), config.blend))
    model = plan.calibrated(Encoder(model, device), bool(history), on_progress)
    return Fitted(model, history, margins)


def _describe(record: dict[str, Any], epochs: int) -> str:
    line = f"Epoch {record['epoch']}/{epochs}: loss {sum(record['losses'].values()):.3f}"
    if scores := record.get("validation"):
        line += f", held-out Rank-1 {scores['rank1']:.1%}, mAP {scores['mAP']:.1%}"
    return line + (f", {record['pairs']} pairs" if "pairs" in record else "")
