"""Draw figures, without pyplot's global state.

Users' text in them is never parsed as maths.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter
from sklearn.manifold import TSNE

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.splits import shuffled
from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic, require_output_file

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
styled = matplotlib.rc_context(_STYLE)
_MAX_LABELS = 30


def require_plot_file(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf.")
    require_output_file(path, overwrite)


@styled
def save(figure: Figure, path: Path) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=130)


@styled
def data_url(figure: Figure) -> str:
    figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


@styled
def cmc(curves: Mapping[str, Sequence[float]]) -> Figure:
    figure, (axes,) = new_figure(1)
    for name, curve in curves.items():
        axes.plot(range(1, len(curve) + 1), curve, label=f" {name}")
    axes.set(
        xlabel="rank",
        ylabel="queries with a true match by then",
        xlim=(1, None),
        ylim=(None, 1.005),
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
    return figure


@styled
def open_set(found: Mapping[str, Any]) -> Figure:
    figure, (axes,) = new_figure(1)
    points = found["curve"]
    rates = [point["false_alarm_rate"] for point in points]
    axes.plot(rates, [point["matched"] for point in points], ".-", label="matched")
    if found["matched_as_stated"] is not None:
        stated = max(found["false_alarms_as_stated"], rates[0] / 2), found["matched_as_stated"]
        axes.plot(
            *stated, "o", color="C3", label=f"when {found['false_alarm_rate']:.0%} is asked for"
        )
    axes.axhline(
        found["shortlist_coverage"], color="black", ls="--", lw=1, label="on the shortlist"
    )
    axes.set(xscale="log", xlabel="false alarms per search", ylabel="people who are present")
    axes.set_xticks(rates, [f"{rate:.0%}" for rate in rates])
    axes.minorticks_off()
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1)
    return figure


@styled
def training(epochs: Sequence[Mapping[str, Any]]) -> Figure:
    figure, (losses, scores) = new_figure(2)
    for name in epochs[0]["losses"]:
        losses.plot(
            [e["epoch"] for e in epochs], [e["losses"][name] for e in epochs], ".-", label=name
        )
    validated = [e for e in epochs if e.get("validation")]
    for name, label in (("rank1", "Rank-1"), ("mAP", "mAP")):
        values = [e["validation"][name] for e in validated]
        scores.plot([e["epoch"] for e in validated], values, ".-", label=label)
    losses.set(xlabel="epoch", ylabel="weighted loss", ylim=(0, None))
    scores.set(xlabel="epoch", ylabel="on held-out people")
    scores.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (losses, scores):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure


@styled
def camera_graph(camera_map: CameraMap) -> Figure:
    figure, (axes,) = new_figure(1)
    names = sorted(camera_map.cameras)
    points = np.array([(camera_map.cameras[name].x, camera_map.cameras[name].y) for name in names])
    affinity = np.exp(camera_map.log_affinity(names, names))
    for one, other in np.argwhere(np.triu(affinity, k=1) > 0.05):
        weight = affinity[one, other]
        axes.plot(*points[[one, other]].T, color="C0", lw=5 * weight, alpha=0.5, zorder=1)
    turns = np.radians(np.array([camera_map.cameras[name].heading for name in names], float))
    if np.isfinite(turns).any():
        axes.quiver(*points.T, np.sin(turns), np.cos(turns), color="C1", scale=14, width=0.006)
    axes.scatter(*points.T, color="black", s=16, zorder=3)
    for name, point in zip(names, points, strict=True) if len(names) <= _MAX_LABELS else ():
        axes.annotate(name, point, xytext=(5, 5), textcoords="offset points")
    axes.set(xlabel="metres east", ylabel="metres north")
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.15)
    return figure


@styled
def attention(shares: Mapping[str, np.ndarray], tokens: Sequence[str]) -> Figure:
    figure, (axes,) = new_figure(1)
    figure.colorbar(
        axes.imshow(np.stack(list(shares.values())), cmap="Blues", vmin=0, aspect="auto")
    )
    if len(tokens) <= _MAX_LABELS:
        axes.set_xticks(range(len(tokens) + 1), [*tokens, "unknown"], rotation=90)
        axes.set_yticks(range(len(shares)), list(shares))
    axes.set(xlabel="camera token", ylabel="image's camera")
    return figure


@styled
def margins(values: Sequence[float]) -> Figure:
    figure, (axes,) = new_figure(1)
    axes.hist(values, bins=30, range=(min(values), max(values) + 1e-4))
    axes.ticklabel_format(useOffset=False)
    axes.locator_params("x", nbins=5)
    axes.set(xlabel="adaptive margin", ylabel="training identities")
    return figure


@styled
def embedding_map(embeddings: Embeddings) -> Figure:
    """Map twenty people by t-SNE. Clusters should follow people, and not cameras."""
    identities = embeddings.manifest.text("identity")
    people = shuffled(embeddings.manifest.split("query").distinct("identity"), "map")[:20]
    chosen = embeddings.take(np.concatenate([np.flatnonzero(identities == p)[:30] for p in people]))
    perplexity = min(20, (len(chosen.vectors) - 1) / 3)
    layout = TSNE(
        perplexity=perplexity, metric="cosine", init="random", random_state=0, max_iter=500
    )
    points = layout.fit_transform(chosen.vectors)
    figure, panels = new_figure(2)
    for axes, column, colours in zip(panels, ("identity", "camera"), (20, 10), strict=True):
        codes = chosen.manifest.codes(column) % colours
        axes.scatter(*points.T, c=codes, cmap=f"tab{colours}", vmin=0, vmax=colours - 1, s=12)
        axes.set(xticks=[], yticks=[], title=f"coloured by {column}")
    return figure


@styled
def privacy_curve(result: Mapping[str, Any]) -> Figure:
    figure, panels = new_figure(2, sharey=True)
    metric = "matched" if "matched" in result["clean"] else "rank1"
    dims = sorted({point["dim"] for point in result["points"]})
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.95, len(dims)))
    for axes, mechanism in zip(panels, result["smallest"], strict=True):
        for dim, colour in zip(dims, colours, strict=True):
            ranks = [
                p[metric]
                for p in result["points"]
                if (p["mechanism"], p["dim"]) == (mechanism, dim)
            ]
            axes.plot(result["epsilons"], ranks, ".-", color=colour, label=f"d = {dim}")
        if metric == "rank1":
            axes.plot(result["epsilons"], result["ceiling"], ":", color="C3", label="ceiling")
        axes.axhline(result["clean"][metric], color="black", ls="--", lw=1, label="no noise")
        axes.set(xscale="log", xlabel="ε per record", title=mechanism, ylim=(0, 1.02))
        axes.set_xticks(result["epsilons"])
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.minorticks_off()
    panels[0].set_ylabel("Rank-1" if metric == "rank1" else "matched, at 5% false alarms")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def new_figure(panels: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((4.6 * panels, 3.4), layout="constrained")
    return figure, figure.subplots(1, panels, squeeze=False, **options)[0]
