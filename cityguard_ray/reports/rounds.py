"""Report a federation's rounds, from the JSON in its folder."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.reports.plots import new_figure, styled

_MAX_LEGEND = 10


@dataclass(frozen=True)
class Rounds:
    description: dict[str, Any]
    history: dict[str, Any]

    @property
    def data(self) -> str | None:
        """Name the path or URI of the unseen target."""
        return self.description["target"]

    def figures(self) -> dict[str, Figure]:
        return {
            "Convergence, by site": _convergence(self.history),
            "Bytes per round, over all sites": _traffic(self.history["rounds"]),
        }

    def findings(self) -> list[str]:
        config, rounds = self.description["config"], self.history["rounds"]
        notes = [
            f"{len(self.description['sites'])} site(s) trained this model with {config['method']} "
            f"for {len(rounds)} rounds. The server saw each site's weights, without noise."
        ]
        absences = Counter(pair for record in rounds for pair in record["left_out"].items())
        notes += [
            f"Site {site} was left out of {count} round(s): {problem}."
            for (site, problem), count in absences.items()
        ]
        restarts = Counter(site for record in rounds for site in record["restarted"])
        notes += [f"Site {site} was restarted in {n} round(s)." for site, n in restarts.items()]
        aligned = any("alignment" in terms for terms in rounds[0]["losses"].values())
        if aligned and config["anchors"]["towers"]["kind"] != "clip":
            notes.append("The anchors came from stand-in towers, and not from CLIP.")
        return notes


def read_rounds(run: Path) -> Rounds | None:
    """Read the rounds, or give None unless `run` is a federation's folder."""
    folder = FederationFolder(run)
    return Rounds(folder.description(), folder.history()) if folder.started else None


@styled
def _convergence(history: dict[str, Any]) -> Figure:
    figure, (losses, scores) = new_figure(2)
    rounds, validation = history["rounds"], history.get("validation", {})
    for number, site in enumerate(history["sites"]):
        style = {"color": f"C{number}", "marker": "."}
        # A round that the site missed is a gap in its line.
        totals = [sum(r["losses"].get(site, {"": float("nan")}).values()) for r in rounds]
        losses.plot([r["round"] for r in rounds], totals, label=f" {site}", **style)
        own = {int(after): each[site]["mAP"] for after, each in validation.items() if site in each}
        scores.plot(list(own), list(own.values()), **style)
    losses.set(xlabel="round", ylabel="local loss", ylim=(0, None))
    scores.set(xlabel="after round", ylabel="shared model's mAP on held-out people")
    scores.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (losses, scores):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(history["sites"]) <= _MAX_LEGEND:
        losses.legend()
    return figure


@styled
def _traffic(rounds: list[dict[str, Any]]) -> Figure:
    figure, (axes,) = new_figure(1)
    for shift, name, label in ((-0.2, "bytes_up", "from sites"), (0.2, "bytes_down", "to sites")):
        megabytes = [record[name] / 1e6 for record in rounds]
        axes.bar([record["round"] + shift for record in rounds], megabytes, 0.4, label=label)
    axes.set(xlabel="round", ylabel="MB")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper center", ncols=2)
    return figure
