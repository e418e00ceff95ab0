"""Each of the paper's parts, put into or taken out of a shortened `accurate`, over two seeds.

Held-out training people are scored, because the recipe ships what helps here. With --tracks, the
parts that need cameras and tracks are tried instead, and the set's test tracks are scored.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from benchmarks.study import Study, print_table, signed
from cityguard_ray.data.load import load_data
from cityguard_ray.evaluation.intervals import IdentityTotals, compare
from cityguard_ray.evaluation.metrics import cosine_rows, score_queries
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.precision import default_device
from cityguard_ray.training.config import TrainConfig, load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan

SEEDS = (0, 1)
SHORT = {
    "epochs": 1,
    "sampler.steps": 80,
    "validation": 0.18,
    "calibration": {"images": 200, "release_dims": []},
    "loss": {"act.alpha": 0.2, "transport.weight": 0.3},
    "model": {"backbone.drop_stages": 6, "height": 98, "width": 42, "stripes": 7, "fusion": False},
}
PARTS: dict[str, dict[str, Any]] = {
    "adaptive margins and transport": {},
    "with fixed margins": {"loss.act.alpha": 0},
    "without transport": {"loss.transport.weight": 0},
    "with fusion": {"model.fusion": True},
    "softmax and triplets alone": {
        "loss": {"act.enabled": False, "transport.weight": 0, "contrastive_weight": 0}
    },
}
ON_TRACKS = {"validation": 0, "sampler": {"steps": 30, "identities": 16, "images": 4, "clip": 2}}
TRACK_PARTS: dict[str, dict[str, Any]] = {
    "appearance alone": {},
    "with camera attention": {"model.camera_attention.enabled": True},
    "with the temporal graph": {"model.temporal.enabled": True},
}


def main(data: Path, out: Path, tracks: bool = False) -> None:
    study = Study(out)
    short = load_config("accurate", overrides=SHORT).updated(ON_TRACKS if tracks else {})

    def totals(name: str, config: TrainConfig) -> Iterator[IdentityTotals]:
        for seed in SEEDS:
            scored = partial(_trained_and_scored, data, config.updated({"seed": seed}), tracks)
            yield IdentityTotals(**study.result(f"{data.name} {name} {seed}", scored))

    def rows() -> Iterator[list[str]]:
        first = None
        for name, change in (TRACK_PARTS if tracks else PARTS).items():
            runs = list(totals(name, short.updated(change)))
            found = compare(runs, first := first or runs)
            each = ", ".join(f"{100 * sum(run.sums['mAP']) / sum(run.queries):.1f}" for run in runs)
            change_in_map = "" if runs is first else signed(found["mAP"])
            yield [name, f"{100 * found['rank1']['value']:.1f}", each, change_in_map]

    print_table(["model", "Rank-1", "mAP of each seed", "mAP against the first row"], rows())


def _trained_and_scored(data: Path, config: TrainConfig, tracks: bool) -> dict[str, Any]:
    plan = make_plan([data], config)
    people = load_data(data).split("query", "gallery") if tracks else plan.held_out
    model = fit(replace(plan, held_out=plan.held_out.take([])), default_device()).model
    embeddings = Encoder(model).embed(people, tracks=tracks)
    query, judge = leave_one_out(embeddings)
    scores = score_queries(cosine_rows(query.vectors, embeddings.vectors), judge)
    return asdict(IdentityTotals.of(scores))


if __name__ == "__main__":
    typer.run(main)
