"""Ten times the images. The network is small, so that it cannot hide the cost of the rest."""

import csv
from itertools import count, islice
from pathlib import Path

import torch

from benchmarks.speed.measuring import Peer, in_new_process
from benchmarks.study import Study, print_table
from cityguard_ray.data.load import load_data
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.folder import Model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.config import load_config
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import make_plan

SIZES = (2000, 20_000)
SMALL = {
    "model": {"backbone.drop_stages": 3, "height": 64, "width": 32, "stripes": 4, "dim": 64},
    "model.fusion": False,
    "optimizer.freeze": ["conv1"],
    "epochs": 1,
    "cache_mb": 64,  # Of the 117 that the larger set would fill.
}


def growth(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    def measure() -> dict[str, list[dict[str, float]]]:
        files = [_repeated(data, images, study.folder / f"{images}.csv") for images in SIZES]
        jobs = {"check, and train one epoch": _train, "embed": _embed}
        return {name: [in_new_process(job, file) for file in files] for name, job in jobs.items()}

    print_table(
        [f"{SIZES[0]:,} → {SIZES[1]:,} images", "seconds", "growth", "GB above the idle process"],
        (
            [
                name,
                f"{few['seconds']:.1f} → {many['seconds']:.1f}",
                f"{many['seconds'] / few['seconds']:.1f}×",
                f"{few['gigabytes']:.2f} → {many['gigabytes']:.2f}",
            ]
            for name, (few, many) in study.result("scaling", measure).items()
        ),
    )


def _repeated(data: Path, images: int, file: Path) -> Path:
    """A manifest that lists the training images again and again, as other people."""
    train = load_data(data).split("train")
    records = train.table.to_pylist()
    rows = (
        [train.root / record["path"], f"{turn}-{record['identity']}", record["camera"], "train"]
        for turn in count()
        for record in records
    )
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(
            [["path", "identity", "camera", "split"], *islice(rows, images)]
        )
    return file


def _train(manifest: Path) -> None:
    plan = make_plan([manifest], load_config("cpu", overrides=SMALL))
    Loop(plan.network(), plan.train, plan.config, torch.device("cpu")).run_epoch(0)


def _embed(manifest: Path) -> None:
    config = load_config("cpu", overrides=SMALL).model
    Encoder(Model(ReidNetwork(config), ModelCard(model=config))).embed(load_data(manifest))
