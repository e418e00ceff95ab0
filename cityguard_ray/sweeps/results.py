"""Summarise a sweep as a table, its best settings, and fronts of accuracy against ε."""

from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Any

from cityguard_ray.settings import Settings
from cityguard_ray.sweeps.folder import OUTSIDE_EPSILON, SweepRecord
from cityguard_ray.sweeps.trials import Trial, by_point
from cityguard_ray.training.config import TrainConfig

Row = dict[str, Any]


def summarise(record: SweepRecord) -> dict[str, Any]:
    """A setting counts once all of its seeds have finished, and by their mean."""
    metric, base = record.space.options.metric, record.base
    seeds = max(1, len(record.space.options.seeds))
    points: list[Row] = []
    released, private = [], []
    for runs in by_point(record.trials):
        if len(results := [run.result for run in runs if run.result]) < seeds:
            continue
        first, scores = runs[0], _means(results)
        spread = stdev(result[metric] for result in results) if seeds > 1 else None
        points.append(
            {"trial": first.number, "settings": first.settings, "spread": spread} | scores
        )
        origin = {"trial": first.number, "training_epsilon": _epsilon(first.config(base))}
        for draws in zip(*(run.release for run in runs), strict=True):
            released.append(origin | draws[0] | _means({n: d[n] for n in scores} for d in draws))
        if origin["training_epsilon"] is not None:
            private.append({"trial": first.number, "epsilon": origin["training_epsilon"]} | scores)
    points.sort(key=lambda point: -point[metric])
    configs = [trial.config(base) for trial in record.trials if trial.status != "failed"]
    return {
        "job": record.space.options.job,
        "metric": metric,
        "epoch_metric": record.space.options.epoch_metric,
        "people": record.people,
        "best": points[0] if points else None,
        "ranking": points,
        "trials": [_row(trial) for trial in record.trials],
        "pareto": pareto_front(released, metric),
        "training_pareto": pareto_front(private, metric),
        "release": [row for row in released if row["trial"] == points[0]["trial"]],
        "epochs": {
            "run": sum(len(trial.scores) for trial in record.trials if trial.status != "failed"),
            "to_the_end": sum(
                c.epochs for c in configs if isinstance(c, TrainConfig) and not _epsilon(c)
            ),
        },
        "note": OUTSIDE_EPSILON,
    }


def pareto_front(rows: Iterable[Row], metric: str) -> list[Row]:
    """Return the rows that no other matches in both ε and accuracy, by rising ε."""
    front: list[Row] = []
    for row in sorted(rows, key=lambda row: (row["epsilon"], -row[metric])):
        if not front or row[metric] > front[-1][metric]:
            front.append(row)
    return front


def _epsilon(config: Settings) -> float | None:
    return config.private.epsilon if isinstance(config, TrainConfig) else None


def _means(results: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(results)
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def _row(trial: Trial) -> Row:
    return {
        "trial": trial.number,
        "status": trial.status,
        "settings": trial.settings,
        "seed": trial.seed,
        "epochs": len(trial.scores),
        "scores": trial.scores,
        "error": trial.error,
    } | (trial.result or {})
