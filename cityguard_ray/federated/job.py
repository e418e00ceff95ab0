"""Implement `federate`: check everything, run each federation, and score its model."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from cityguard_ray.data.imaging.pixels import drop_unreadable
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation import assessment
from cityguard_ray.evaluation.job import evaluate_model
from cityguard_ray.evaluation.retrieval import scored_rows
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.coordinator import Coordinator
from cityguard_ray.federated.protocols import Split, make_splits, name_sites
from cityguard_ray.federated.run_folder import SITES, FederationFolder, require_only
from cityguard_ray.federated.site import Samples, Site, sample_rows, samples_of
from cityguard_ray.federated.site_folder import SiteFolder
from cityguard_ray.federated.start import Start
from cityguard_ray.federated.transport.links import InProcess, Link
from cityguard_ray.federated.transport.placement import client_needs
from cityguard_ray.files import read_versioned
from cityguard_ray.inference.importing import start_folder
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.model.importing.sources import open_model
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime import capacity, cluster, storage

_SCORES = ("rank1", "rank5", "rank10", "mAP", "mINP", "intervals")


@dataclass(frozen=True)
class Outcome:
    """An outcome describes one finished federation.

    Its `scores` are by data set, and `scored_on` says on which people.
    """

    name: str
    model: Path
    sites: list[str]
    scored_on: str
    scores: dict[str, dict[str, Any]]
    left_out: list[dict[str, Any]]
    own: dict[str, Path] = field(default_factory=dict)  # Each site's model and report, on its node.


@dataclass(frozen=True)
class FederationResult:
    """The result names the shared model, and gives its scores.

    Attributes:
        model: The model folder, or None if a protocol made several.
        rank1: The mean over the runs and their data sets.
        mAP: The same mean.
        seconds: How long it took.
        runs: Each federation, with its sites' own models.
    """

    model: Path | None
    rank1: float | None
    mAP: float | None
    seconds: float
    runs: list[Outcome]


def federate(
    data: Path | str | Sequence[Path | str],
    out: storage.Place,
    config: FederationConfig,
    *,
    target: Path | str | None = None,
    start_from: Model | Path | str | None = None,
    pins: Sequence[str] = (),
    site_state: Path | str | None = None,
    resume: bool = False,
    address: str | None = None,
    in_process: bool = False,
    on_progress: OnProgress = silent,
) -> FederationResult:
    """Train one model over sites that keep their images, or one for each part of a protocol.

    Args:
        data: Each site's folder or manifest, with or without identities.
        out: The federation's folder or URI.
        config: The settings, from `load_federation_config`.
        target: A labelled site that takes no part, to score the shared model on.
        start_from: A model to go on from. Its architecture takes the place of `config.model`.
        pins: For each site, the custom Ray resource of its node.
        site_state: Where each client keeps its private state and its own models.
        resume: Whether to continue the federation in `out`.
        address: A Ray cluster to join, in place of a private one.
        in_process: Whether to run the clients one after another without Ray, for experiments.
        on_progress: Is told of each round, and of sites that were left out.

    Returns:
        For each federation, the shared model's folder, its scores, and each site's own folder.

    Raises:
        InputError: A site or a setting cannot be used, or `out` is taken.
        CityGuardError: Fewer sites answered than the quorum.
    """
    started = time.monotonic()
    out = storage.for_output(out).absolute()
    data = [data] if isinstance(data, Path | str) else data
    if start_from:
        config = config.model_copy(update={"start": None})
    elif config.start:
        start_from = start_folder(config.start)
    start = Start.of(config, open_model(start_from) if start_from else None)
    config = start.config
    splits = make_splits(name_sites(data, pins), target, config)
    runs = _folders(out, splits, start, resume)
    site_state = _site_state(out, site_state)
    waiting = {split: run for split, run in runs.items() if not run.complete}
    for line in start.warnings({split.target.name for split in waiting if split.target}):
        on_progress(Progress(line))
    targets = {split: _target_samples(split.target) for split in waiting}
    with ExitStack() as stack:
        if waiting and not in_process:
            nodes = stack.enter_context(capacity.survey(address))
            needs = {split: client_needs(nodes, split.sites, config.device) for split in waiting}
        if not all(run.started for run in waiting.values()):
            _ = start.weights  # Their download may be refused, and that needs no cluster.
        for split, run in waiting.items():
            if len(splits) > 1:
                on_progress(Progress(f"Federation {split.name}"))
            folders = {s.name: SiteFolder(site_state / s.name, run.id) for s in split.sites}
            with run.locked():
                if in_process:
                    link: Link = InProcess(split.sites, config, folders)
                else:
                    stack.enter_context(cluster.connect(address))
                    link = _actors(split, config, folders, needs[split])
                with closing(link):
                    coordinator = Coordinator(split, start, run, folders, link, on_progress)
                    coordinator.federate(targets[split])
    outcomes = [_outcome(split, run, on_progress) for split, run in runs.items()]
    scores = [each for outcome in outcomes for each in outcome.scores.values()]
    rank1, mAP = (fmean(s[name] for s in scores) if scores else None for name in ("rank1", "mAP"))
    model = outcomes[0].model if len(outcomes) == 1 else None
    return FederationResult(model, rank1, mAP, time.monotonic() - started, outcomes)


def _actors(
    split: Split,
    config: FederationConfig,
    folders: Mapping[str, SiteFolder],
    needs: Mapping[str, capacity.Resources],
) -> Link:
    from cityguard_ray.federated.transport.actors import Actors

    return Actors(split.sites, config, folders, needs)


def _folders(
    out: storage.Location, splits: Sequence[Split], start: Start, resume: bool
) -> dict[Split, FederationFolder]:
    runs = {
        split: FederationFolder(out / split.name if len(splits) > 1 else out) for split in splits
    }
    if len(splits) > 1:
        require_only(out, [split.name for split in splits])
    for split, run in runs.items():
        run.require_same(split, start, resume)
    return runs


def _site_state(out: storage.Location, given: Path | str | None) -> Path:
    if given is None and out.bucket:
        raise InputError(
            "Classifiers and anchors stay at their sites, and are not uploaded with the run. "
            "Give `site_state=...`, a folder on each site's own disk."
        )
    return Path(given).expanduser().absolute() if given else out.path / SITES


def _target_samples(target: Site | None) -> Samples:
    """Refuse a target that cannot be scored, before anything is trained."""
    if target is None:
        return {}
    rows = scored_rows(load_data(target.data[0]))
    return samples_of(drop_unreadable(sample_rows(rows)))


def _outcome(split: Split, run: FederationFolder, on_progress: OnProgress) -> Outcome:
    history = run.history()
    if split.target:
        summary = _evaluation(run, split.target, on_progress)
        scored_on, scores = "unseen", {split.target.name: {n: summary[n] for n in _SCORES}}
    elif split.tested:
        scored_on, scores = "test", history["tests"]
    else:
        scored_on = "held-out"
        scores = history.get("validation", {}).get(str(len(history["rounds"])), {})
    left_out = [
        {"round": record["round"], "site": site, "problem": problem}
        for record in history["rounds"]
        for site, problem in record["left_out"].items()
    ]
    own = {site: Path(folder) for site, folder in history.get("own", {}).items()}
    return Outcome(split.name, run.model, list(history["sites"]), scored_on, scores, left_out, own)


def _evaluation(run: FederationFolder, target: Site, on_progress: OnProgress) -> dict[str, Any]:
    """Keep the scores as `evaluate --out` writes them, so that `compare` can read them."""
    file = run.location / "evaluation.json"
    if not file.path.is_file():
        data, model = target.data[0], load_model(run.model)
        evaluate_model(data, model, zero_shot=True, on_progress=on_progress).save(file)
    return read_versioned(file.path, "federation", assessment.FORMAT_VERSION)
