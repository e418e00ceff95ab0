"""Write the report of an adaptation, and its sheet of sampled pairs."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cityguard_ray.adaptation.job import SUMMARY, read_summary
from cityguard_ray.adaptation.summary import Summary
from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.evaluation.expected import CAVEAT, expected_errors
from cityguard_ray.model.folder import load_model
from cityguard_ray.reports.html import embedded, picture_url, write_page
from cityguard_ray.reports.plots import new_figure, styled

_MAX_LABELS = 30
_SHOWN_SIZE = (160, 80)
_MERGED_BINS = 5


def write_adaptation_report(model: Path) -> Path:
    """Write the page beside the summary that `adapt` stored in the model folder.

    It shows nobody.
    """
    summary, page = read_summary(model), (model / SUMMARY).with_name("index.html")
    figures = {}
    if summary.scores_after:
        figures["Scores of held-out tracks"] = _scores(summary)
    if any(camera.bias_after is not None for camera in summary.cameras):
        figures["Each camera's bias"] = _bias(summary)
    if summary.pairs:
        figures["Pairs for each two cameras"] = _pairs(summary)
    if summary.epochs:
        figures["Self-training"] = _training(summary)
    adapted = load_model(model)
    write_page(
        "adaptation.html",
        page,
        summary=summary,
        site=adapted.card.adaptations[-1],
        errors=expected_errors(adapted),
        caveat=CAVEAT.replace("`", ""),
        figures=embedded(figures),
    )
    return page


def write_pairs_sheet(rows: Manifest, chances: np.ndarray, out: Path) -> None:
    """`rows` holds two for each pair."""
    pixels = list(ImageCache(rows, _SHOWN_SIZE, 0)[range(len(rows))]) if len(rows) else []
    crops = [
        {
            "url": picture_url(Image.fromarray(crop)),
            "camera": camera,
            "time": format_time(round(time)) if np.isfinite(time) else "",
        }
        for crop, camera, time in zip(pixels, rows.text("camera"), rows.times, strict=True)
    ]
    write_page("pairs.html", out, pairs=list(zip(crops[::2], crops[1::2], chances, strict=True)))


@styled
def _scores(summary: Summary) -> Figure:
    figure, panels = new_figure(2, sharex=True)
    histograms = {"before": summary.scores_before, "after": summary.scores_after}
    for axes, (title, histogram) in zip(panels, histograms.items(), strict=True):
        kinds = (
            {"impostors": histogram.different, "paired tracks": histogram.same} if histogram else {}
        )
        for label, counts in kinds.items():
            merged = np.reshape(counts, (-1, _MERGED_BINS)).sum(axis=1)
            edges = np.linspace(-1, 1, len(merged) + 1)
            axes.stairs(merged / merged.sum(), edges, fill=True, alpha=0.55, label=label)
        axes.set(title=title, xlabel="cosine, without noise", xlim=(-1, 1), yticks=[])
    panels[1].legend()
    return figure


@styled
def _bias(summary: Summary) -> Figure:
    figure, (axes,) = new_figure(1)
    places = np.arange(len(summary.cameras))
    for shift, when in ((-0.2, "before"), (0.2, "after")):
        values = np.array([getattr(camera, f"bias_{when}") for camera in summary.cameras], float)
        axes.bar(places + shift, values, 0.4, label=when)
    if len(places) <= _MAX_LABELS:
        axes.set_xticks(places, [camera.camera for camera in summary.cameras], rotation=90)
    axes.axhline(0, color="black", lw=0.8)
    axes.set(xlabel="camera", ylabel="impostors' extra cosine within the camera")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


@styled
def _pairs(summary: Summary) -> Figure:
    figure, (axes,) = new_figure(1)
    places = {camera.camera: place for place, camera in enumerate(summary.cameras)}
    counts = np.zeros((len(places), len(places)))
    for each in summary.camera_pairs:
        counts[places[each.first], places[each.second]] = each.pairs
    counts += counts.T + np.diag(np.full(len(places), np.nan))
    figure.colorbar(axes.imshow(counts, cmap="Blues", vmin=0), label="pairs")
    if len(places) <= _MAX_LABELS:
        axes.set_xticks(range(len(places)), list(places), rotation=90)
        axes.set_yticks(range(len(places)), list(places))
    return figure


@styled
def _training(summary: Summary) -> Figure:
    figure, (losses, pairs) = new_figure(2)
    epochs = [record["epoch"] for record in summary.epochs]
    losses.plot(epochs, [sum(record["losses"].values()) for record in summary.epochs], ".-")
    pairs.plot(epochs, [record["pairs"] for record in summary.epochs], ".-")
    for axes, label in ((losses, "loss"), (pairs, "pairs among the trained tracks")):
        axes.set(xlabel="epoch", ylabel=label, ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.locator_params("x", integer=True)
    return figure
