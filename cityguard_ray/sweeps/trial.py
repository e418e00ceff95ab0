"""One trial: training in its own folder, then its scores on the held-out people."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.evaluation.open_set import OpenSet
from cityguard_ray.evaluation.privacy_curve import SEARCHES, Simulator
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.files import atomic
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import save_model
from cityguard_ray.runtime import storage
from cityguard_ray.sweeps.space import SearchConfig
from cityguard_ray.training.fit import State, fit
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.run_folder import RunFolder
from cityguard_ray.training.validation import validate


def train_here(
    plan: Plan,
    run: RunFolder,
    device: torch.device,
    on_history: Callable[[list[dict[str, Any]]], None],
) -> None:
    """A lone worker needs no Train controller, which takes longer to start than a short trial."""
    checkpoint = run.path / storage.CHECKPOINTS / "state.pt"
    storage.fetch(checkpoint)

    def on_epoch(state: State) -> None:
        with atomic(checkpoint) as scratch:
            torch.save(state, scratch)
        run.save_history(state["epochs"])
        on_history(state["epochs"])

    state = torch.load(checkpoint, "cpu", weights_only=True) if checkpoint.exists() else None
    fitted = fit(plan, device, resume_from=state, on_epoch=on_epoch)
    run.save_history(fitted.epochs, fitted.margins)
    storage.remove(run.model)  # An upload may have been cut short.
    save_model(fitted.model, run.model)


def assess(encoder: Encoder, held_out: Manifest, options: SearchConfig) -> dict[str, Any]:
    """The clean scores, and those of every release setting, all from one pass over the images.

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
    """The protocol of `validate`, as a query and a gallery split."""
    queries, _ = leave_one_out(embeddings)
    table = pa.concat_tables([queries.manifest.table, embeddings.manifest.table])
    protocol = replace(embeddings.manifest.protocol, trials=(), queries_in_gallery=False)
    splits = ["query"] * len(queries.vectors) + ["gallery"] * len(embeddings.vectors)
    manifest = replace(embeddings.manifest, table=table, protocol=protocol)
    vectors = np.concatenate([queries.vectors, embeddings.vectors])
    return Embeddings(manifest.with_text("split", splits), vectors)
