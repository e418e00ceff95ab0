"""Implement `adapt`: the checks, the folders and the Ray Train job around its three steps."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.fit import finish, fit_linear
from cityguard_ray.adaptation.reading import site_rows, site_tracks
from cityguard_ray.adaptation.summary import Summary, sample_pairs, summarise
from cityguard_ray.data.load import Data, load_data
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.files import atomic, read_versioned, require_free, write_json
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import add_float32
from cityguard_ray.model.folder import Model, load_model, save_model
from cityguard_ray.model.importing.sources import open_model
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.runtime import capacity, cluster, storage
from cityguard_ray.runtime.storage import Location, Place
from cityguard_ray.training.fit import Fitted
from cityguard_ray.training.runs.job import run_on_cluster
from cityguard_ray.training.runs.run_folder import RunFolder

FORMAT_VERSION = 1
# In a subfolder, which a gallery does not copy: it counts the crossings between cameras exactly.
SUMMARY = Path("report", "adaptation.json")


@dataclass(frozen=True)
class AdaptResult:
    """The result names the adapted model, and says how it was fitted.

    Attributes:
        model: The model folder.
        seconds: How long it took.
        summary: The tracks, the pairs and the decision on each step.
        samples: Sampled pairs with their chances, for `--show-pairs`. They are never stored.
    """

    model: Path
    seconds: float
    summary: Summary
    samples: tuple[Manifest, np.ndarray] | None = None


def adapt(
    data: Data,
    model: Model | Path | str,
    out: Place,
    config: AdaptConfig | None = None,
    *,
    cameras: Path | str | None = None,
    split: str | None = None,
    resume: bool = False,
    address: str | None = None,
    on_progress: OnProgress = silent,
) -> AdaptResult:
    """Fit a model to a site's tracks without labels.

    Self-training keeps its checkpoints in `out.run` until the model is written.

    Args:
        data: Anything that `load_data` takes, or what `load_tracks` returns.
        model: A model, its folder or a listed name.
        out: The new model folder, or its URI.
        config: The settings, from `load_adapt_config`.
        cameras: A camera map, if it is not beside the data.
        split: "train", "query", "gallery" or "all". By default, train if the data has it.
        resume: Whether to continue the work in `out`.
        address: A Ray cluster to join.
        on_progress: Is told how far the work is.

    Returns:
        The model folder, and a summary of each step.

    Raises:
        InputError: The data or the model cannot be used, or `out` is taken.
    """
    started, config = time.monotonic(), config or AdaptConfig()
    out, run = output_folders(out, resume)
    folder = out.path
    if (folder / SUMMARY).is_file():
        return AdaptResult(folder, time.monotonic() - started, read_summary(folder))
    parent = open_model(model)
    if config.epochs:
        parent.require_trainable("train itself")
    manifest = site_rows(load_data(data, cameras, config.fold), split)
    if config.epochs != 0:
        with capacity.survey(address) as nodes:
            resources = capacity.worker_resources(nodes, config.workers, config.device)

    encoder = Encoder(parent, config.encoder_device)
    tracks = site_tracks(encoder, manifest, config.frames, on_progress)
    linear, trained = fit_linear(parent, tracks, config, on_progress), None
    if linear.plan:
        with run.claim(linear.plan):
            if not run.finished:
                with cluster.connect(address):
                    run_on_cluster(linear.plan, run, resources, on_progress)
        trained = Fitted(load_model(run.model), run.history()["epochs"], [])
    adapted = finish(linear, trained, on_progress)
    summary = summarise(adapted, parent.card)
    with atomic(folder) as scratch:
        add_float32(replace(save_model(adapted.model, scratch), folder=scratch))
        document = summary.model_dump(mode="json")
        write_json(scratch / SUMMARY, {"format_version": FORMAT_VERSION, **document})
    out.upload()
    if run.started:
        run.location.remove()
    return AdaptResult(folder, time.monotonic() - started, summary, sample_pairs(adapted))


def output_folders(out: Place, resume: bool) -> tuple[Location, RunFolder]:
    """Return the model's folder and the run's, if both are free or can be resumed."""
    model = storage.for_output(out).absolute()
    run = RunFolder(storage.for_output(model.at(model.path.with_name(f"{model.path.name}.run"))))
    if not (resume and (model.path / SUMMARY).is_file()):
        require_free(model)
        run.require_usable(resume)
    return model, run


def read_summary(model: Path) -> Summary:
    document = read_versioned(model / SUMMARY, "adaptation's report", FORMAT_VERSION)
    del document["format_version"]
    return Summary.checked(**document)
