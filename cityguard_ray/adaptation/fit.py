"""Adapt a model in three steps: the linear fit, self-training and the finish."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.pairs.matching import Matching, match_site
from cityguard_ray.adaptation.reading import own_transform, site_tracks
from cityguard_ray.adaptation.steps.calibration import final_heads, score_histograms
from cityguard_ray.adaptation.steps.selection import (
    Decision,
    Selection,
    Site,
    select_after_training,
    select_linear,
)
from cityguard_ray.adaptation.steps.self_training import (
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
from cityguard_ray.training.calibration.result import Calibration
from cityguard_ray.training.fit import Fitted, fit

DEFAULT_EPOCHS = 8
MIN_TO_TRAIN = 16  # Pairs, or else tracks with several frames.


@dataclass(frozen=True)
class LinearFit:
    """A linear fit holds its site, and the plan for any self-training."""

    parent: Model
    config: AdaptConfig
    start: Selection  # The site as the first model saw it.
    chosen: Selection
    notes: list[str]
    plan: SelfTrainingPlan | None = None
    held_out: np.ndarray | None = None  # A mask of the tracks that the plan leaves out.


@dataclass(frozen=True)
class Adapted:
    """An adapted model comes with the choices that led to it."""

    model: Model
    start: Selection
    chosen: Selection
    epochs: list[dict[str, Any]]
    notes: list[str]


def fit_site(
    parent: Model, manifest: Manifest, config: AdaptConfig, on_progress: OnProgress = silent
) -> Adapted:
    """Adapt in this process, without Ray."""
    encoder = Encoder(parent, config.encoder_device)
    linear = fit_linear(parent, site_tracks(encoder, manifest, config.frames), config)
    trained = fit(linear.plan, encoder.device, on_progress=on_progress) if linear.plan else None
    return finish(linear, trained, on_progress)


def fit_linear(
    parent: Model, tracks: Tracks, config: AdaptConfig, on_progress: OnProgress = silent
) -> LinearFit:
    """Pair the tracks, choose the linear steps, and plan the self-training."""
    notes = [warning] if (warning := weak_start_warning(parent.card)) else []
    for note in notes:  # Also now, since self-training is long.
        on_progress(Progress(f"Warning: {note}"))
    on_progress(Progress(f"Pairing {len(tracks):,} tracks"))
    matching = match_site(tracks, config.whitening)
    own = own_transform(parent, tracks)
    start = Selection.of(Site.of(tracks, matching), lambda *_: own)
    linear = LinearFit(parent, config, start, select_linear(start, config.whitening), notes)
    if not (epochs := DEFAULT_EPOCHS if config.epochs is None else config.epochs):
        return linear
    if obstacle := _obstacle_to_training(parent, tracks, matching):
        return replace(linear, notes=[*notes, obstacle])
    seen, unseen = split_people(matching.people, config)
    model = parent.for_cameras(tracks.manifest.distinct("camera"), tracks.manifest.camera_map)
    plan = plan_self_training(model, tracks.take(seen), matching.take(seen), config, epochs)
    return replace(linear, plan=replace(plan, parent=parent.fingerprint), held_out=unseen)


def finish(linear: LinearFit, trained: Fitted | None, on_progress: OnProgress = silent) -> Adapted:
    """Keep the self-trained network unless the check speaks against it, and calibrate."""
    config, chosen, rows = linear.config, linear.chosen, linear.start.site.tracks.manifest
    model = linear.parent.for_cameras(rows.distinct("camera"), rows.camera_map)
    if trained:
        tracks = embed_tracks(Encoder(trained.model, config.encoder_device), rows, on_progress)
        retrained, decision = _after_training(tracks, linear)
        if decision.kept:
            model, chosen = replace(model, network=trained.model.network), retrained
        else:
            chosen = replace(chosen, decisions=(*chosen.decisions, decision))
    on_progress(Progress("Fitting the projection heads and the threshold"))
    model = finished_model(model, linear.parent, chosen, config)
    return Adapted(model, linear.start, chosen, trained.epochs if trained else [], linear.notes)


def _obstacle_to_training(parent: Model, tracks: Tracks, matching: Matching) -> str | None:
    if not parent.trainable:
        return "The model is only an ONNX file, so it got the linear fit alone."
    if len(tracks.camera_names) < 2:
        return "Nothing can be paired or checked in one camera, so self-training was left out."
    if max(len(matching.pairs), int((tracks.sizes > 1).sum())) < MIN_TO_TRAIN:
        return (
            f"Self-training needs {MIN_TO_TRAIN} pairs, or as many tracks with several frames, so "
            "it was left out."
        )
    return None


def _after_training(tracks: Tracks, first: LinearFit) -> tuple[Selection, Decision]:
    """Return the trained network's best linear fit, and whether it replaces the first network's."""
    linear, whitening = first.chosen, first.config.whitening
    if len(tracks) != len(linear.site.tracks):
        raise OSError(f"{tracks.manifest.skipped[-1].path} was readable when `adapt` began.")
    matching = match_site(tracks, whitening, linear.site.matching.evidence)
    site = Site.of(tracks, matching, first.held_out)
    trained = select_after_training(site, whitening)
    check = site.compare(site.seen_as(linear.site).candidate(linear.fit), trained.candidate)
    decision = Decision("self-training", not (check and check.shows_harm), check)
    centring = replace(linear.decisions[0], kept=True)
    return replace(trained, decisions=(centring, decision, *trained.decisions[1:])), decision


def finished_model(model: Model, parent: Model, chosen: Selection, config: AdaptConfig) -> Model:
    """Give the model the chosen fit, projection heads, a threshold and the transit prior."""
    site, transform = chosen.site, chosen.transform()
    tracks, matching = site.tracks, site.matching
    heads = final_heads(tracks, transform, matching, config.release_dims, config.release_steps)
    calibration = Calibration(
        # Data without cameras has one nameless camera, which is the network's unknown one.
        transform.centres[-len(model.network.centres) :],
        transform.whitening,
        heads,
        score_histograms(chosen.candidate, matching.take(site.sample), list(heads)),
    )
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
    return calibration.apply(
        model,
        adaptations=(*parent.card.adaptations, adaptation),
        transit=matching.prior,
        privacy=None,  # These people may be those whom private training protected.
    )
