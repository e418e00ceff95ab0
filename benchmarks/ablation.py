"""Each part of the model on real data, on one short schedule; then accuracy under attack."""

from collections.abc import Iterator
from pathlib import Path

import typer

from benchmarks.study import Study, gain, print_table, with_interval
from cityguard_ray.settings import parse_overrides
from cityguard_ray.training.config import load_config

# The cpu recipe without what a sweep added to it, on small images.
PLAIN = {
    "model.height": 64,
    "model.width": 32,
    "model.stripes": 4,
    "model.fusion": False,
    "loss": {"act.gamma0": 0.15, "transport.weight": 0, "contrastive_weight": 2},
}
SCHEDULE = PLAIN | {
    "epochs": 3,
    "validation": 0,
    "calibration": {"images": 1000, "release_dims": [], "per_camera": False},
}
BASELINE = {
    "sampler": {"identities": 16, "images": 4, "similar": 1},
    "loss": {"act.enabled": False, "transport.weight": 0, "contrastive_weight": 0},
    "model": {"fusion": False, "camera_attention.enabled": False},
}
# Each row keeps the changes of the rows above it.
PARTS = {
    "baseline": {},
    "+ adaptive margins": {"loss.act.enabled": True},
    "+ transport": {"loss.transport.weight": 1},
    "+ fusion": {"model.fusion": True},
    "+ camera attention": {"model.camera_attention.enabled": True},
}


def main(data: Path, out: Path, overrides: list[str] | None = None) -> None:
    study = Study(out)
    short = load_config("cpu", overrides=SCHEDULE).updated(parse_overrides(overrides or []))
    configs, config = {}, short.updated(BASELINE)
    for name, change in PARTS.items():
        configs[name] = config = config.updated(change)
    configs["plain recipe"] = short
    configs["plain recipe, margins off"] = short.updated({"loss.act.enabled": False})

    def rows() -> Iterator[list[str]]:
        scores = []
        for name, config in configs.items():
            scores.append(now := study.score(name, study.model(name, data, config), data))
            steps = gain(now, scores[max(0, len(scores) - 2)]), gain(now, scores[0])
            yield [name, with_interval(now, "rank1"), with_interval(now, "mAP"), *steps]

    print_table(["model", "Rank-1", "mAP", "mAP over the row above", "over the baseline"], rows())

    def attacked(name: str, adversarial: float) -> list[str]:
        model = study.model(name, data, short.updated({"adversarial": adversarial}))
        found = study.score(
            f"{name} attacked", model, data, conditions=("fgsm", "pgd"), max_attacked=200
        )
        return [name, *(with_interval(each, "mAP") for each in found["conditions"].values())]

    print_table(
        ["model", "clean mAP", "FGSM", "PGD-20"],
        (attacked(*row) for row in (("plain recipe", 0), ("hardened", 0.5))),
    )


if __name__ == "__main__":
    typer.run(main)
