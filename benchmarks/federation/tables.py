"""The comparisons. Each computes what is missing, and then prints its table."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.federation import subsets
from benchmarks.federation.runs import Runs, scores
from benchmarks.study import Summary, gain, print_table, with_interval
from cityguard_ray.data.splits import hold_out
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.training.plan import training_rows
from cityguard_ray.training.validation import validate

NOT_RUN = "not run"
_METHODS = (
    *("fedpav", "co-evo", "anchors", "styles", "crossstyle", "fedreid", "snr", "dacs", "sscu"),
    *("fedprox", "scaffold", "moon", "mixstyle"),
)
_CLIP = {"anchors.towers": {"kind": "clip", "height": 128, "width": 64}}
VARIANTS: dict[str, dict[str, Any]] = {name: {"method": name} for name in _METHODS} | {
    "anchors, CLIP": {"method": "anchors"} | _CLIP,
    "co-evo, CLIP": {"method": "co-evo"} | _CLIP,
    "pooled": {"method": "pooled", "sampler.steps": 18},
    "local bank": {"method": "co-evo", "styles.bank": "local"},
    "random bank": {"method": "co-evo", "styles.bank": "random"},
    "private bank": {"method": "co-evo", "styles.epsilon": 1},
    "dynamic anchors": {"method": "co-evo", "anchors.dynamic": True},
    "wrong cameras": {"method": "co-evo", "cameras.noise": 0.3},
    "missing cameras": {"method": "co-evo", "cameras.ignore": True},
    "no labels": {"method": "fedpav"},
    "shuffled labels": {"method": "fedpav"},
    "shuffled labels, trimmed mean": {"method": "fedpav", "aggregation.trim": 1},
}
TRIED: dict[str, dict[str, Any]] = {
    "the shared model, only calibrated": {"own.epochs": 0},
    "8 epochs at the site": {"own.epochs": 8, "own.compare": True, "own.mix": 0},
    "the same, averaged with the model alone": {"own.epochs": 8, "own.compare": True},
    "16 epochs at the site": {"own.epochs": 16},
}
_LABELS = {"all": None, "50 people": subsets.few_people, "none": subsets.unlabelled}
# Each is one federation: which sites are scored in it, and which labels they have.
_CASTS = (
    dict.fromkeys(range(4), "all"),
    {0: "50 people", 1: "none"},
    {2: "50 people", 3: "none"},
    {0: "none", 2: "none"},
)
_RESAMPLES = 2000


def methods(runs: Runs, sites: Sequence[Path], variants: Sequence[str]) -> None:
    """Score each variant's shared model on the first site, which takes no part."""
    target, *others = sites

    def score(variant: str) -> Any:
        def compute() -> Summary:
            run = runs.federate(name, _spoiled(runs, variant, others), VARIANTS[variant])
            return scores(load_model(run.model), target)["plain"]

        return runs.result(name := f"methods/{target.name}/{variant}", compute)

    start = _start(runs, target)
    found = {"start": start and start["plain"]} | {v: score(v) for v in ("fedpav", *variants)}
    rows = (
        [name, with_interval(each, "mAP"), gain(each, found["fedpav"])] if each else [name, NOT_RUN]
        for name, each in found.items()
    )
    print_table(["method", f"mAP on {target.name}", "gain over FedPav"], rows)


def members(runs: Runs, sites: Sequence[Path]) -> None:
    """Score each member's own models on its own test people."""

    def score(number: int, index: int) -> Any:
        site, name = sites[index], f"members/{number}/{sites[index].name}"

        def compute() -> dict[str, Summary]:
            cast = [_labelled(runs, s, _CASTS[number].get(i, "all")) for i, s in enumerate(sites)]
            own = runs.own_models(
                runs.federate(f"members/{number}", cast, {}), cast[index], name, {}
            )
            kept = json.loads((own / "report.json").read_text())["kept"]
            found = {k: scores(load_model(own / k), site)["plain"] for k in ("alone", "federated")}
            return found | {"kept": found[kept]}

        return runs.result(name, compute)

    for labels in _LABELS:
        found = {
            sites[index].name: score(number, index)
            for number, cast in enumerate(_CASTS)
            for index in cast
            if cast[index] == labels
        }
        done = {name: list(row.values()) for name, row in found.items() if row}
        _print_gains([f"labels: {labels}", "alone", "federated", "kept"], list(found), done)


def settings(runs: Runs, sites: Sequence[Path]) -> None:
    """Score what the members' settings were chosen from, on their held-out training people."""

    def score(name: str, site: Path) -> Any:
        def compute() -> dict[str, float]:
            run, changes = runs.federate("members/0", sites, {}), {"own.compare": False}
            own = runs.own_models(run, site, f"{name}/{site.name}", changes | TRIED[name])
            people = hold_out(training_rows(site, None, 1), runs.config({}).validation)[1]
            return {
                kind: validate(Encoder(own / kind).embed(people))["mAP"]
                for kind in ("federated", "alone")
                if (own / kind).is_dir()
            }

        return runs.result(f"settings/{name}/{site.name}", compute) or {}

    def row(name: str, found: list[float]) -> list[str]:
        return [name, *(f"{100 * each:.1f}" for each in (*found, fmean(found)))]

    found = {name: [score(name, site) for site in sites] for name in TRIED}
    rows = (
        row("alone" if kind == "alone" else name, [each[kind] for each in results])
        for name, results in found.items()
        for kind in ("federated", "alone")
        if all(kind in each for each in results)
    )
    print_table(["held-out mAP", *(site.name for site in sites), "mean"], rows)


def _labelled(runs: Runs, site: Path, labels: str) -> Path:
    change = _LABELS[labels]
    return subsets.derived(site, runs.out / f"labels {labels}", change) if change else site


def _start(runs: Runs, site: Path) -> Any:
    return runs.result(f"start/{site.name}", lambda: scores(runs.start, site, adapted=True))


def _spoiled(runs: Runs, variant: str, sites: list[Path]) -> list[Path]:
    if variant == "no labels":
        return [_labelled(runs, site, "none") for site in sites]
    if variant.startswith("shuffled"):
        spoiled = subsets.derived(sites[0], runs.out / "shuffled", subsets.with_shuffled_labels)
        return [spoiled, *sites[1:]]
    return sites


def _print_gains(
    headers: list[str], names: list[str], done: Mapping[str, Sequence[Summary]]
) -> None:
    """Print each model's mAP, and the others' gains over the first."""
    over = [f"{other} over {headers[1]}" for other in headers[2:]]
    rows = []
    for name in names:
        cells = [NOT_RUN] * len(headers[1:] + over)
        if row := done.get(name):
            cells = [with_interval(s, "mAP") for s in row] + [gain(s, row[0]) for s in row[1:]]
        rows.append([name, *cells])
    if len(done) == len(names):
        columns = list(zip(*done.values(), strict=True))
        means = [f"{100 * fmean(each['mAP'] for each in column):.1f}" for column in columns]
        rows.append(["mean", *means, *(_mean_gain(other, columns[0]) for other in columns[1:])])
    print_table(headers + over, rows)


def _mean_gain(found: Sequence[Summary], baselines: Sequence[Summary]) -> str:
    """Over the data sets, resampling the people of each."""
    rng, draws, gains = np.random.default_rng(0), [], []
    for pair in zip(found, baselines, strict=True):
        new, old = (np.array(each["by_identity"]["sums"]["mAP"]) for each in pair)
        queries = np.array(pair[0]["by_identity"]["queries"])
        people = rng.integers(len(queries), size=(_RESAMPLES, len(queries)))
        draws.append((new - old)[people].sum(axis=1) / queries[people].sum(axis=1))
        gains.append(pair[0]["mAP"] - pair[1]["mAP"])
    low, high = 100 * np.quantile(np.mean(draws, axis=0), [0.025, 0.975])
    return f"{100 * fmean(gains):+.1f} ({low:+.1f} to {high:+.1f})"
