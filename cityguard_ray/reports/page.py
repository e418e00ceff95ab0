"""Gather a report's contents, and write its page."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.assessment import (
    Noise,
    Options,
    assess_model,
    assess_searches,
    load_test_data,
)
from cityguard_ray.evaluation.diagnostics import mean_attention
from cityguard_ray.files import require_output_file
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import load_model
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.reports import plots, sweeps
from cityguard_ray.reports.examples import ranked_examples
from cityguard_ray.reports.html import embedded, write_page
from cityguard_ray.reports.rounds import Rounds, read_rounds
from cityguard_ray.runtime.storage import Location, Place, for_output, locate
from cityguard_ray.sweeps.folder import SweepFolder
from cityguard_ray.sweeps.results import summarise
from cityguard_ray.training.runs.run_folder import RunFolder

_FEW_PEOPLE = 100
_WIDE_GAP = 0.1
_MIN_GROUP_QUERIES = 20


@dataclass(frozen=True)
class Subject:
    name: str
    model: Path
    data: Place
    epochs: list[dict[str, Any]] = field(default_factory=list)
    margins: list[float] = field(default_factory=list)
    rounds: Rounds | None = None

    @classmethod
    def read(cls, path: Location, data: Place | None) -> Self:
        """Read a run, a federation or a bare model folder."""
        run, rounds = RunFolder(path), read_rounds(path.path)
        if (run.started or rounds) and not run.finished:
            raise InputError(f"{path} has no model yet. Finish it with `resume=True`.")
        own = next(iter(run.description()["data"]), None) if run.started else rounds and rounds.data
        if not data and not own:
            raise InputError(f"{path} names no data to score its model on. Give `data=...`.")
        return cls(str(path), path.path, data or str(own), rounds=rounds, **run.history())


def write_report(
    runs: Sequence[Place],
    out: Place,
    *,
    data: Place | None = None,
    tracks: bool = False,
    group_by: Sequence[str] = (),
    conditions: Sequence[str] = (),
    epsilon: float = 50.0,
    show_people: bool = False,
    cameras: Place | None = None,
    overwrite: bool = False,
    on_progress: OnProgress = silent,
) -> None:
    """Write one self-contained HTML page that says whether each model is fit to deploy.

    Args:
        runs: Runs, sweeps, federations or model folders.
        out: The file to write.
        data: The labelled data to score on. By default, each run's own.
        tracks: Whether to pool each track's frames into one vector.
        group_by: Columns whose groups are compared, besides the camera.
        conditions: Attacks and corruptions to score under, as for `evaluate_model`.
        epsilon: The ε of the records in the simulated searches.
        show_people: Whether to add ranked examples and saliency maps, which show people.
        cameras: A camera map, if it is not beside the data.
        overwrite: Whether `out` may be replaced.
        on_progress: Is told how far the work is.

    Raises:
        InputError: A run is unfinished or names no data, or `out` is taken.
    """
    require_output_file(page := for_output(out), overwrite)
    searches, subjects = {}, []
    for run in map(locate, [runs] if isinstance(runs, Place) else runs):
        run.fetch()
        if (sweep := SweepFolder(run)).started:
            searches[str(run)] = summarise(sweep.read())
        else:
            subjects.append(Subject.read(run, data))
    groups, noise = dict.fromkeys(["camera", *group_by]), Noise.checked(True, None, epsilon, None)
    options = Options(tracks, group_by=tuple(groups), conditions=tuple(conditions), open_set=noise)
    sections = [
        _section(subject, options, cameras, show_people, on_progress) for subject in subjects
    ]
    curves = {section["name"]: section["summary"]["cmc"] for section in sections}
    write_page(
        "report.html",
        page.path,
        sections=sections,
        cmc=curves and plots.data_url(plots.cmc(curves)),
        show_people=show_people,
        sweeps=[
            {"name": name, **summary, "figures": embedded(sweeps.figures(summary))}
            for name, summary in searches.items()
        ],
    )
    page.upload()


def findings(summary: dict[str, Any], card: ModelCard) -> list[str]:
    """Return what somebody who decides on deployment should know, in sentences."""
    alone = summary["appearance_only"] or summary
    notes = [
        f"By appearance and without privacy noise, the first result is wrong for "
        f"{1 - alone['rank1']:.0%} of queries whose person is among {summary['gallery']:,} gallery "
        "items. Noise and larger galleries make that worse, so a person must check every match."
    ]
    if found := summary.get("open_set"):
        notes.insert(0, _open_set_finding(found))
    if (people := len(summary["by_identity"]["identities"])) < _FEW_PEOPLE:
        notes.append(f"Only {people} people were scored, so the intervals are wide.")
    if not summary["camera_filter"]:
        notes.append(
            "The data has one camera or none: this says nothing about matching across cameras."
        )
    for column, found in summary["disparities"].items():
        if found["dpd"] is None:
            notes.append(f"By {column} there is only one group, so no disparity could be measured.")
        maps = {
            n: g["mAP"] for n, g in found["groups"].items() if g["queries"] >= _MIN_GROUP_QUERIES
        }
        if maps and max(maps.values()) - min(maps.values()) > _WIDE_GAP:
            worst, best = min(maps, key=maps.__getitem__), max(maps, key=maps.__getitem__)
            notes.append(
                f"By {column}, mAP runs from {maps[worst]:.0%} for {worst} to {maps[best]:.0%} for "
                f"{best}. Try training with sampler.balance={column}."
            )
    for name, scores in summary.get("conditions", {}).items():
        if scores["mAP"] < summary["conditions"]["clean"]["mAP"] / 2:
            notes.append(f"Under {name}, mAP falls by more than half, to {scores['mAP']:.0%}.")
    if not card.scores:
        notes.append("The model has no held-out scores, so searches will have no match threshold.")
    if card.adaptations:
        notes.append(
            f"The model is adapted to {card.adaptations[-1].site}. {card.adaptations[-1].notice}"
        )
    if card.privacy:
        notes.append(
            f"Training was ({card.privacy.epsilon:g}, {card.privacy.delta:g})-private per identity."
        )
    else:
        notes.append(
            "Training was not private: the weights can reveal who was in the training data."
        )
    return notes


def _open_set_finding(found: dict[str, Any]) -> str:
    sentence = (
        "Among {records:,} tracks at ε = {epsilon:g}, a person who is present is on the shortlist "
        "in {shortlist_coverage:.0%} of searches, and its median length is {shortlist_median:g}."
    )
    if found["matched_as_stated"] is not None:
        sentence += (
            " They match in {matched_as_stated:.0%}, and somebody who is absent gets a match in "
            "{false_alarms_as_stated:.1%}, where {false_alarm_rate:.0%} is stated."
        )
    return sentence.format(**found)


def _section(
    subject: Subject,
    options: Options,
    cameras: Place | None,
    show_people: bool,
    on_progress: OnProgress,
) -> dict[str, Any]:
    encoder = Encoder(load_model(subject.model))
    card = encoder.model.card
    manifest = load_test_data(subject.data, card, cameras)
    summary, embeddings = assess_model(
        encoder, manifest, replace(options, open_set=None), on_progress
    )
    options = replace(options, zero_shot=summary["zero_shot"])
    summary |= assess_searches(embeddings, options, encoder.model)
    figures = subject.rounds.figures() if subject.rounds else {}
    if found := summary.get("open_set"):
        figures = {f"Searches at ε = {found['epsilon']:g}": plots.open_set(found)} | figures
    if subject.epochs:
        figures["Training"] = plots.training(subject.epochs)
    if len(embeddings.vectors) >= 5:
        figures["Embeddings of test people, by t-SNE"] = plots.embedding_map(embeddings)
    if camera_map := manifest.camera_map or card.camera_map:
        figures["Camera graph: lines are affinities, arrows headings"] = plots.camera_graph(
            camera_map
        )
    if card.model.camera_attention.enabled and not summary["zero_shot"]:
        figures["Mean attention"] = plots.attention(
            _attention(encoder, embeddings.manifest), card.cameras
        )
    if subject.margins:
        figures["Margins: a wider identity gets a larger one"] = plots.margins(subject.margins)
    return {
        "name": subject.name,
        "data": manifest.root.name,
        "card": card,
        "fingerprint": encoder.model.fingerprint,
        "summary": summary,
        "findings": findings(summary, card) + (subject.rounds.findings() if subject.rounds else []),
        "figures": embedded(figures),
        "examples": ranked_examples(encoder, embeddings, summary["zero_shot"])
        if show_people
        else [],
    }


def _attention(encoder: Encoder, manifest: Manifest) -> dict[str, np.ndarray]:
    names, pixels = np.array(encoder.camera_names(manifest)), ImageCache(manifest, encoder.size, 0)
    return {
        name or "(none)": mean_attention(encoder, pixels[np.flatnonzero(names == name)[:32]], name)
        for name in np.unique(names).tolist()
    }
