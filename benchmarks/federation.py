"""CO-EVO against its baselines on unseen data sets, and the share of a round that coordinates."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.study import Summary, gain, print_table, with_interval
from cityguard_ray.federated.config import load_federation_config
from cityguard_ray.federated.job import Outcome, federate
from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.settings import parse_overrides

SCHEDULE = {
    "cap": {"people": 200, "images": 6},
    "rounds": 6,
    "validate_every": 100,
    "anchors.towers.kind": "stand-in",
    "calibration": {"images": 500, "release_dims": []},
}
METHODS = ("anchors", "styles", "fedprox", "scaffold", "moon", "mixstyle", "alone", "pooled")
VARIANTS = {
    "dynamic anchors": {"anchors.dynamic": True},
    "local bank": {"styles.bank": "local"},
    "random bank": {"styles.bank": "random"},
    "private bank, ε = 1": {"styles.epsilon": 1},
    "30% wrong cameras": {"cameras.noise": 0.3},
    "no camera labels": {"cameras.ignore": True},
}
_TIMED_ROUNDS = 4
_RESAMPLES = 2000


def main(
    out: Path,
    data: Annotated[list[Path], typer.Argument(help="The last is also the ablations' target.")],
    overrides: list[str] | None = None,
    variants: Annotated[bool, typer.Option(help="Also run CO-EVO's own variants.")] = False,
    timing: Annotated[bool, typer.Option(help="Time rounds on Ray. Needs a quiet machine.")] = True,
) -> None:
    base = load_federation_config("cpu", overrides=SCHEDULE).updated(
        parse_overrides(overrides or [])
    )

    def run(name: str, unseen: Path, changes: Mapping[str, Any], **options: Any) -> list[Outcome]:
        sources, folder = [each for each in data if each != unseen], out / unseen.name / name
        options |= {"site_state": out / "sites", "resume": True}
        return federate(sources, folder, base.updated(changes), **options).runs

    def score(name: str, unseen: Path, changes: Mapping[str, Any]) -> dict[str, Summary]:
        runs = run(name, unseen, changes, target=unseen, in_process=True)
        return {
            name if len(runs) == 1 else f"{each.sites[0]} alone": json.loads(
                each.model.with_name("evaluation.json").read_text()
            )
            for each in runs
        }

    def cells(summary: Summary) -> list[str]:
        return [with_interval(summary, "rank1"), with_interval(summary, "mAP")]

    pairs = {
        target.name: [score(m, target, {"method": m})[m] for m in ("fedpav", "co-evo")]
        for target in data
    }
    means = [
        f"{100 * fmean(pair[side][metric] for pair in pairs.values()):.1f}"
        for side in (0, 1)
        for metric in ("rank1", "mAP")
    ]
    print_table(
        ["target", "FedPav Rank-1", "mAP", "CO-EVO Rank-1", "mAP", "gain in mAP"],
        [
            *(
                [name, *cells(old), *cells(new), gain(new, old)]
                for name, (old, new) in pairs.items()
            ),
            ["mean", *means, _mean_gain(list(pairs.values()))],
        ],
    )

    settings = {name: {"method": name} for name in METHODS} | (VARIANTS if variants else {})
    print_table(
        [f"on {data[-1].name}", "Rank-1", "mAP", "mAP over FedPav"],
        (
            [label, *cells(summary), gain(summary, pairs[data[-1].name][0])]
            for name, changes in settings.items()
            for label, summary in score(name, data[-1], changes).items()
        ),
    )

    if timing:
        (timed,) = run("on Ray", data[-1], {"rounds": _TIMED_ROUNDS})
        print_table(
            ["round", "seconds", "coordination", "share", "MB from sites", "MB to sites"],
            (
                [
                    each["round"],
                    f"{each['seconds']:.2f}",
                    f"{each['coordination']:.2f}",
                    f"{each['coordination'] / each['seconds']:.1%}",
                    *(f"{each[name] / 1e6:.1f}" for name in ("bytes_up", "bytes_down")),
                ]
                for each in FederationFolder(timed.model.parent).history()["rounds"]
            ),
        )


def _mean_gain(pairs: Sequence[Sequence[Summary]]) -> str:
    """Over the targets, resampling the people of each."""
    rng, draws = np.random.default_rng(0), []
    for pair in pairs:
        old, new = (np.array(each["by_identity"]["sums"]["mAP"]) for each in pair)
        queries = np.array(pair[0]["by_identity"]["queries"])
        people = rng.integers(len(queries), size=(_RESAMPLES, len(queries)))
        draws.append((new - old)[people].sum(axis=1) / queries[people].sum(axis=1))
    low, high = 100 * np.quantile(np.mean(draws, axis=0), [0.025, 0.975])
    mean = 100 * fmean(new["mAP"] - old["mAP"] for old, new in pairs)
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


if __name__ == "__main__":
    typer.run(main)
