"""Draw the figures of a sweep, from the summary that `sweep --json` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from cityguard_ray.reports.plots import new_figure, styled

Summary = Mapping[str, Any]
_LOG_SPAN = 20  # Values that span more than this factor get a logarithmic axis.


def figures(summary: Summary) -> dict[str, Figure]:
    found = {}
    if summary["pareto"]:
        found["Accuracy against ε per record"] = _front(summary, "pareto", summary["release"])
    if summary["training_pareto"]:
        found["Accuracy against the ε of training"] = _front(summary, "training_pareto", [])
    if any(trial["scores"] for trial in summary["trials"]):
        found["Trials by epoch, before calibration"] = _curves(summary)
    for name in summary["trials"][0]["settings"] if summary["trials"] else ():
        found[f"Effect of {name}"] = _effect(summary, name)
    return found


@styled
def _front(summary: Summary, key: str, others: Sequence[Mapping[str, Any]]) -> Figure:
    figure, (axes,) = new_figure(1)
    metric = summary["metric"]
    for mechanism in dict.fromkeys(row["mechanism"] for row in others):
        points = [(r["epsilon"], r[metric]) for r in others if r["mechanism"] == mechanism]
        axes.scatter(*zip(*points, strict=True), s=10, alpha=0.6, label=f"best trial, {mechanism}")
    front = [(row["epsilon"], row[metric]) for row in summary[key]]
    axes.step(*zip(*front, strict=True), ".-", where="post", color="black", label="Pareto front")
    if others:
        axes.axhline(summary["best"][metric], color="grey", ls="--", lw=1, label="no noise")
    axes.set(xscale="log", xlabel="ε")
    epsilons = sorted({row["epsilon"] for row in (*others, *summary[key])})
    axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
    axes.minorticks_off()  # Their labels are mathtext, which these plots show as it is written.
    return _finished(figure, f"held-out {metric}")


@styled
def _curves(summary: Summary) -> Figure:
    figure, (axes,) = new_figure(1)
    best = summary["best"] and summary["best"]["trial"]
    styles = {"best": ("C1", 3), "finished": ("C0", 2)}
    for trial in summary["trials"]:
        kind = "best" if trial["trial"] == best else trial["status"]
        colour, layer = styles.get(kind, ("silver", 1))
        epochs = range(1, trial["epochs"] + 1)
        axes.plot(epochs, trial["scores"], ".-", color=colour, zorder=layer, lw=1, label=kind)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="epoch")
    return _finished(figure, f"held-out {summary['epoch_metric']}")


@styled
def _effect(summary: Summary, name: str) -> Figure:
    """Stopped trials have no final score, so all are also shown at the last epoch they share."""
    figure, (axes,) = new_figure(1)
    metric, trials = summary["metric"], [t for t in summary["trials"] if t["status"] != "failed"]
    values = [trial["settings"][name] for trial in trials]
    if not all(type(value) in (int, float) for value in values):
        values = [str(value) for value in values]
        axes.margins(x=0.3)
    elif values and min(values) > 0 and max(values) > _LOG_SPAN * min(values):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ended = [(v, t[metric]) for v, t in zip(values, trials, strict=True) if metric in t]
    if ended:
        axes.scatter(*zip(*ended, strict=True), color="C0", label="at the end")
    comparable = metric == summary["epoch_metric"]
    if (
        comparable
        and len(ended) < len(trials)
        and (shared := min(trial["epochs"] for trial in trials))
    ):
        early = [trial["scores"][shared - 1] for trial in trials]
        axes.scatter(values, early, color="grey", marker="x", label=f"after epoch {shared}")
    axes.set(xlabel=name)
    return _finished(figure, f"held-out {metric}")


def _finished(figure: Figure, label: str) -> Figure:
    (axes,) = figure.axes
    axes.set_ylabel(label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if legend := dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True)):
        figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=2)
    return figure
