"""The whole adaptation as plain code: from a model and a site's rows to the site's model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cityguard_ray.adaptation.calibration import fit_heads, score_histograms
from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.matching import match_site
from cityguard_ray.adaptation.reading import own_transform, site_tracks
from cityguard_ray.adaptation.selection import (
    MIN_GAIN,
    Decision,
    Selection,
    Site,
    select_after_training,
    select_linear,
)
from cityguard_ray.adaptation.self_training import (
    SelfTrainingPlan,
    plan_self_training,
    split_people,
)
from cityguard_ray.adaptation.tracks import Tracks, embed_tracks
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.model.importing.sources import weak_start_warning
from cityguard_ray.model.site import Adaptation
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.training.fit import Fitted

DEFAULT_EPOCHS = 8
MIN_PAIRS_TO_TRAIN = 16


@dataclass(frozen=True)
class Adapted:
    model: Model
    start: Selection  # The site as the first model saw it.
    chosen: Selection
    epochs: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def fit_site(
    parent: Model,
    manifest: Manifest,
    config: AdaptConfig,
    train: Callable[[SelfTrainingPlan], Fitted],
    on_progress: OnProgress = silent,
) -> Adapted:
    """`train` runs `self_train`, here or on a cluster."""
    encoder = Encoder(parent, config.encoder_device)
    tracks = site_tracks(encoder, manifest, config.frames, on_progress)
    return fit_tracks(parent, tracks, config, train, on_progress)


def fit_tracks(
    parent: Model,
    tracks: Tracks,
    config: AdaptConfig,
    train: Callable[[SelfTrainingPlan], Fitted],
    on_progress: OnProgress = silent,
) -> Adapted:
    notes = [warning] if (warning := weak_start_warning(parent.card)) else []
    for note in notes:  # Also now, since self-training is long.
        on_progress(Progress(f"Warning: {note}"))
    on_progress(Progress(f"Pairing {len(tracks):,} tracks"))
    matching = match_site(tracks, config.whitening)
    own = own_transform(parent, tracks)
    start = Selection.of(Site.of(tracks, matching), lambda *_: own)
    chosen = select_linear(start, config.whitening)
    cameras = tracks.manifest.distinct("camera")
    model = parent.for_cameras(cameras, tracks.manifest.camera_map)
    epochs, history = DEFAULT_EPOCHS if config.epochs is None else config.epochs, []
    if epochs and not parent.trainable:
        notes.append("The model is only an ONNX file, so it got the linear fit alone.")
    elif epochs and len(matching.pairs) < MIN_PAIRS_TO_TRAIN:
        notes.append(f"Self-training needs {MIN_PAIRS_TO_TRAIN} pairs, so it was left out.")
    elif epochs:
        seen, unseen = split_people(matching.people, config)
        plan = plan_self_training(model, tracks.take(seen), matching.take(seen), config, epochs)
        fitted = train(plan)
        encoder = Encoder(fitted.model, config.encoder_device)
        retracked = embed_tracks(encoder, tracks.manifest, on_progress)
        trained, decision = _after_training(retracked, unseen, chosen, config)
        history = fitted.epochs
        if decision.kept:
            model, chosen = replace(model, network=fitted.model.network), trained
        else:
            chosen = replace(chosen, decisions=(*chosen.decisions, decision))
    on_progress(Progress("Fitting the release heads and the threshold"))
    return Adapted(finished_model(model, parent, chosen, config), start, chosen, history, notes)


def _after_training(
    tracks: Tracks, unseen: np.ndarray, linear: Selection, config: AdaptConfig
) -> tuple[Selection, Decision]:
    """The trained network's best linear fit, and whether it beats the first network's."""
    if len(tracks) != len(unseen):
        raise OSError(f"{tracks.manifest.skipped[-1].path} was readable when `adapt` began.")
    site = Site.of(tracks, match_site(tracks, config.whitening), unseen)
    trained = select_after_training(site, config.whitening)
    check = site.compare(site.seen_as(linear.site).candidate(linear.fit), trained.candidate)
    gained = check is not None and check.after - check.before > MIN_GAIN
    decision = Decision("self-training", gained, check)
    centring = replace(linear.decisions[0], kept=True)
    return replace(trained, decisions=(centring, decision, *trained.decisions[1:])), decision


def finished_model(model: Model, parent: Model, chosen: Selection, config: AdaptConfig) -> Model:
    """With the chosen fit, release heads, a threshold and the transit prior."""
    site, transform, network = chosen.site, chosen.transform(), model.network
    tracks, matching = site.tracks, site.matching
    # Data without cameras has one nameless camera, which is the network's unknown one.
    network.centres.copy_(torch.from_numpy(transform.centres[-len(network.centres) :]))
    if transform.whitening is not None:
        network.whitening = torch.from_numpy(transform.whitening).to(network.centres.device)
    everything = np.ones(len(tracks), bool)
    heads = fit_heads(tracks, transform, matching.pairs, everything, config.release_dims)
    times = tracks.spans[np.isfinite(tracks.spans)]
    adaptation = Adaptation(
        site=tracks.manifest.root.name,
        layout=tracks.manifest.layout,
        fold=config.fold,
        tracks=len(tracks),
        pairs=len(matching.pairs),
        kept=tuple(decision.step for decision in chosen.decisions if decision.kept),
        since=format_time(times.min() // 60 * 60 if len(times) else None),
        until=format_time((times.max() // 60 + 1) * 60 if len(times) else None),
        parent=parent.fingerprint,
    )
    fitted = {
        "adaptations": (*parent.card.adaptations, adaptation),
        "transit": matching.prior,
        "scores": score_histograms(chosen.candidate, matching.take(site.sample), list(heads)),
        "privacy": None,  # These people may be those whom private training protected.
    }
    return replace(model, card=model.card.model_copy(update=fitted), heads=heads)
