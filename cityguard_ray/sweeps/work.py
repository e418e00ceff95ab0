"""A trial trains or adapts a model, and then scores it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.fit import finish, fit_linear
from cityguard_ray.adaptation.tracks import Tracks
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.open_set import OpenSet
from cityguard_ray.evaluation.privacy_curve import SEARCHES, Simulator
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.files import atomic
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model, load_model, save_model
from cityguard_ray.model.precision import default_device
from cityguard_ray.runtime.capacity import Resources
from cityguard_ray.sweeps.space import SearchConfig
from cityguard_ray.sweeps.trials import Trial
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.fit import State, fit
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.runs.job import run_on_cluster
from cityguard_ray.training.runs.run_folder import RunFolder
from cityguard_ray.training.validation import validate

OnScores = Callable[[list[float]], None]


@dataclass(frozen=True)
class Training:
    """These trials train with labels. If `distributed`, each is a Ray Train run."""

    plan: Plan
    distributed: bool

    @property
    def base(self) -> TrainConfig:
        return self.plan.config

    def run(
        self,
        trial: Trial,
        run: RunFolder,
        options: SearchConfig,
        each: Resources,
        on_scores: OnScores,
    ) -> dict[str, Any]:
        """Train in the trial's folder, from its checkpoint, and score the held-out people."""

        def scores(epochs: list[dict[str, Any]]) -> list[float]:
            return [epoch["validation"][options.epoch_metric] for epoch in epochs]

        def on_history(epochs: list[dict[str, Any]]) -> None:
            if 0 < len(epochs) < plan.config.epochs:  # Stopping after the last would gain nothing.
                on_scores(scores(epochs))

        plan = self.plan.variant(trial.config(self.base).updated({"validate_every": 1}))
        device = default_device(plan.config.device)
        if not run.finished and self.distributed:
            run_on_cluster(plan, run, each, on_history=on_history)
        elif not run.finished:
            train_here(plan, run, device, on_history)
        for location in plan.data:
            location.fetch()
        found = assess(Encoder(load_model(run.model), device), plan.held_out, options)
        run.checkpoints.remove()
        return found | {"scores": scores(run.history()["epochs"])}


@dataclass(frozen=True)
class Adapting:
    """These trials adapt without labels. They share one embedding of the site's tracks."""

    parent: Model
    tracks: Tracks
    base: AdaptConfig
    distributed = False

    def run(
        self,
        trial: Trial,
        run: RunFolder,
        options: SearchConfig,
        each: Resources,
        on_scores: OnScores,
    ) -> dict[str, Any]:
        """Adapt, and score the result by how far it rises above the start in the check."""
        if location := self.tracks.manifest.location:
            location.fetch()
        linear = fit_linear(self.parent, self.tracks, trial.config(self.base))
        device = default_device(linear.config.device)
        adapted = finish(linear, fit(linear.plan, device) if linear.plan else None)
        run.write_model(lambda folder: save_model(adapted.model, folder))
        start, site = adapted.start, adapted.chosen.site
        check = site.compare(
            site.seen_as(start.site).candidate(start.fit), adapted.chosen.candidate
        )
        if check is None:
            raise InputError("Too few held-out tracks were paired to check it. Give more tracks.")
        return {"result": {"check": check.after - check.before}}


Work = Training | Adapting


def train_here(
    plan: Plan,
    run: RunFolder,
    device: torch.device,
    on_history: Callable[[list[dict[str, Any]]], None],
) -> None:
    """A lone worker needs no Train controller, which takes longer to start than a short trial."""
    checkpoint = (run.checkpoints / "state.pt").fetch(missing_ok=True)

    def on_epoch(state: State) -> None:
        with atomic(checkpoint) as scratch:
            torch.save(state, scratch)
        run.location.at(checkpoint).upload()
        run.save_history(state["epochs"])
        on_history(state["epochs"])

    state = torch.load(checkpoint, "cpu", weights_only=True) if checkpoint.exists() else None
    fitted = fit(plan, device, resume_from=state, on_epoch=on_epoch)
    run.save_history(fitted.epochs, fitted.margins)
    run.write_model(lambda folder: save_model(fitted.model, folder))


def assess(encoder: Encoder, held_out: Manifest, options: SearchConfig) -> dict[str, Any]:
    """Score the clean embeddings and every release setting, from one pass over the images.

    The embeddings stay in memory: they are clean, and would have to be guarded like pictures.
    """
    embeddings, grid = encoder.embed(held_out, tracks=False), options.release
    searches = OpenSet.of(embeddings, SEARCHES) if options.metric == "matched" else None
    simulator = Simulator(encoder.model, _each_against_all(embeddings), grid.draws, searches)
    result = validate(embeddings)
    if searches:
        result["matched"] = searches.scores(encoder.model, "none", None).matched
    dims = [dim for dim in encoder.model.dims if dim in grid.dim] or encoder.model.dims
    release = [
        {"mechanism": mechanism, "epsilon": epsilon, "dim": dim}
        | simulator.means(mechanism, epsilon, dim)
        for mechanism, epsilon, dim in product(grid.mechanism, grid.epsilon, dims)
    ]
    return {"result": result, "release": release}


def _each_against_all(embeddings: Embeddings) -> Embeddings:
    """Return the protocol of `validate`, as a query and a gallery split."""
    queries, _ = leave_one_out(embeddings)
    table = pa.concat_tables([queries.manifest.table, embeddings.manifest.table])
    protocol = replace(embeddings.manifest.protocol, trials=(), queries_in_gallery=False)
    splits = ["query"] * len(queries.vectors) + ["gallery"] * len(embeddings.vectors)
    manifest = replace(embeddings.manifest, table=table, protocol=protocol)
    vectors = np.concatenate([queries.vectors, embeddings.vectors])
    return Embeddings(manifest.with_text("split", splits), vectors)
