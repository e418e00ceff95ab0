"""The comparisons. Each computes what is missing, and then prints its table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.federation import subsets
from benchmarks.federation.runs import Runs, scores
from benchmarks.study import Summary, gain, print_table, with_interval
from cityguard_ray.model.folder import load_model

NOT_RUN = "not run"
_THREE_FROZEN = {"optimizer.freeze": ["conv1", "layer1", "layer2"]}
SHORT: dict[str, Any] = _THREE_FROZEN | {"rounds": 3, "sampler.steps": 5, "blend": 1}
SHORT_SIZE = 192, 96
_METHODS = (
    *("fedpav", "co-evo", "anchors", "styles", "crossstyle", "fedreid", "snr", "dacs", "sscu"),
    *("fedprox", "scaffold", "moon", "mixstyle"),
)
VARIANTS: dict[str, dict[str, Any]] = {name: {"method": name} for name in _METHODS} | {
    "pooled": {"method": "pooled", "sampler.steps": 3 * SHORT["sampler.steps"]},
    "local bank": {"styles.bank": "local"},
    "random bank": {"styles.bank": "random"},
    "private bank": {"styles.epsilon": 1},
    "dynamic anchors": {"anchors.dynamic": True},
    "wrong cameras": {"cameras.noise": 0.3},
    "missing cameras": {"cameras.ignore": True},
    "no labels": {"method": "fedpav"},
    "shuffled labels": {"method": "fedpav"},
    "shuffled labels, trimmed mean": {"method": "fedpav", "aggregation.trim": 1},
}
TRIED: dict[str, dict[str, Any]] = {
    "no training": {"rounds": 1, "sampler.steps": 1, "optimizer": {"lr": 1e-9, "norm_lr": 1e-9}},
    "FedPav": {},
    "half the rates": {"optimizer": {"lr": 0.0005, "norm_lr": 0.002}},
    "1.5 times the rates": {"optimizer": {"lr": 0.0015, "norm_lr": 0.006}},
    "no contrastive loss": {"loss.contrastive_weight": 0},
    "three times its weight": {"loss.contrastive_weight": 3},
    "two stages frozen": {"optimizer.freeze": ["conv1", "layer1"]},
    "styles": {"method": "styles"},
    "anchors, weight 0.25": {"method": "anchors", "anchors.weight": 0.25},
    "anchors, weight 1": {"method": "anchors", "anchors.weight": 1},
}
_TUNING = _THREE_FROZEN | {"method": "fedpav", "rounds": 6, "validation": 0.3, "blend": 1}
_OWN_MODELS = {"own.enabled": True, "calibration.images": 2000}
_RESAMPLES = 2000


def unseen(runs: Runs, sites: Sequence[Path]) -> None:
    """Each site in turn is the target of all the others."""

    def score(method: str, target: Path) -> Any:
        name, others = f"unseen/{target.name}/{method}", [s for s in sites if s != target]

        def compute() -> dict[str, Summary]:
            run = runs.federate(name, others, {"method": method})
            return scores(load_model(run.model), target, adapted=True)

        return runs.result(name, compute)

    found = {t.name: [_start(runs, t), score("fedpav", t), score("co-evo", t)] for t in sites}
    for kind, title in (("plain", "target"), ("adapted", "target, after `adapt`")):
        done = {name: [each[kind] for each in three] for name, three in found.items() if all(three)}
        _print_gains([title, "start", "FedPav", "CO-EVO"], list(found), done)


def members(runs: Runs, sites: Sequence[Path]) -> None:
    """All sites federate, and each scores its own models on its own test people."""

    def score(site: Path, kind: str) -> Any:
        def compute() -> Summary:
            own = runs.federate("members", sites, _OWN_MODELS).own[site.name]
            return scores(load_model(own / kind), site)["plain"]

        return runs.result(f"members/{site.name}/{kind}", compute)

    found = {s.name: [_start(runs, s), score(s, "alone"), score(s, "model")] for s in sites}
    done = {name: [row[0]["adapted"], *row[1:]] for name, row in found.items() if all(row)}
    _print_gains(["member", "adapted start", "alone", "federated"], list(found), done)


def methods(runs: Runs, sites: Sequence[Path]) -> None:
    """Short runs on smaller images, with the first and the third site as targets."""
    runs, targets = runs.resized(*SHORT_SIZE), sites[::2][:2]

    def score(variant: str, target: Path) -> Any:
        name, others = f"methods/{target.name}/{variant}", [s for s in sites if s != target]

        def compute() -> Summary:
            if variant == "start":
                return scores(runs.start, target)["plain"]
            run = runs.federate(name, _spoiled(runs, variant, others), SHORT | VARIANTS[variant])
            return scores(load_model(run.model), target)["plain"]

        return runs.result(name, compute)

    found = {name: [score(name, target) for target in targets] for name in ("start", *VARIANTS)}
    rows = []
    for name, own in found.items():
        cells = [with_interval(each, "mAP") if each else NOT_RUN for each in own]
        paired = name != "fedpav" and all(own) and all(found["fedpav"])
        rows.append([name, *cells, _mean_gain(own, found["fedpav"]) if paired else ""])
    print_table(["method", *(target.name for target in targets), "mean gain over FedPav"], rows)


def settings(runs: Runs, sites: Sequence[Path]) -> None:
    """What the recipe was chosen from: mAP on the held-out training people of the first three."""
    sites = sites[:3]

    def row(name: str) -> list[str]:
        def compute() -> dict[str, float]:
            run = runs.federate(f"settings/{name}", sites, _TUNING | TRIED[name])
            return {site: each["mAP"] for site, each in run.scores.items()}

        if (found := runs.result(f"settings/{name}", compute)) is None:
            return [name, *[NOT_RUN] * (len(sites) + 1)]
        return [name, *(f"{100 * each:.1f}" for each in (*found.values(), fmean(found.values())))]

    print_table(["setting", *(site.name for site in sites), "mean"], map(row, TRIED))


def _start(runs: Runs, site: Path) -> Any:
    return runs.result(f"unseen/{site.name}/start", lambda: scores(runs.start, site, adapted=True))


def _spoiled(runs: Runs, variant: str, sites: list[Path]) -> list[Path]:
    if variant == "no labels":
        return [subsets.derived(s, runs.out / "unlabelled", subsets.unlabelled) for s in sites]
    if variant.startswith("shuffled"):
        spoiled = subsets.derived(sites[0], runs.out / "shuffled", subsets.with_shuffled_labels)
        return [spoiled, *sites[1:]]
    return sites


def _print_gains(
    headers: list[str], names: list[str], done: Mapping[str, Sequence[Summary]]
) -> None:
    """Each model's mAP, and the last one's gain over each of the others."""
    over = [f"{headers[-1]} over {other}" for other in headers[1:-1]]
    rows = []
    for name in names:
        cells = [NOT_RUN] * len(headers[1:] + over)
        if row := done.get(name):
            cells = [with_interval(s, "mAP") for s in row] + [gain(row[-1], s) for s in row[:-1]]
        rows.append([name, *cells])
    if len(done) == len(names):
        columns = list(zip(*done.values(), strict=True))
        means = [f"{100 * fmean(each['mAP'] for each in column):.1f}" for column in columns]
        rows.append(["mean", *means, *(_mean_gain(columns[-1], other) for other in columns[:-1])])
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
