"""Scoring synthetic vectors, as many as the public data sets have."""

import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.measuring import Peer, alternate, in_new_process, ratio, spread
from benchmarks.study import Study, print_table
from cityguard_ray.cli.main import app
from cityguard_ray.data.embeddings import Embeddings, unit, write_embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.evaluation.metrics import RANKS
from cityguard_ray.evaluation.retrieval import evaluate

DIM = 2048  # ResNet-50's.
# Queries, gallery items, people and cameras.
MARKET, MSMT17 = (3368, 15913, 750, 6), (11659, 82161, 3060, 15)


def synthetic(queries: int, gallery: int, people: int, cameras: int) -> Embeddings:
    """Clusters that overlap about as a fair model's do. Queries lie scattered among the rows."""
    rng, rows = np.random.default_rng(0), queries + gallery
    identities, seen_by = rng.integers(people, size=rows), rng.integers(cameras, size=rows)
    vectors = rng.standard_normal((rows, DIM), np.float32)
    vectors += (0.3 * rng.standard_normal((people, DIM), np.float32))[identities]
    splits = np.where(rng.permutation(rows) < queries, "query", "gallery")
    records = [
        {"identity": str(person), "camera": str(camera), "split": str(split)}
        for person, camera, split in zip(identities, seen_by, splits, strict=True)
    ]
    return Embeddings(Manifest.from_records(records, Path(), "embeddings"), unit(vectors))


def rates(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    def measure() -> dict[str, list[dict[str, Any]]]:
        embeddings = synthetic(*MARKET)

        def ours() -> dict[str, Any]:
            start = time.perf_counter()
            scores = evaluate(embeddings).scores
            found = {"mAP": scores.means()["mAP"], "cmc": scores.cmc()}
            return found | {"seconds": time.perf_counter() - start}

        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            query, gallery = embeddings.split("query"), embeddings.split("gallery")
            labels = {
                prefix + name: side.manifest.text(column).astype(int)
                for prefix, side in (("query_", query), ("", gallery))
                for name, column in (("people", "identity"), ("cameras", "camera"))
            }
            np.savez(file.name, queries=query.vectors, gallery=gallery.vectors, **labels)
            runs = {"torchreid": lambda: peer("evaluate", file=file.name), "CityGuard": ours}
            return alternate(runs, min(rounds, 3))  # The peer takes minutes.

    found = study.result("evaluation rates", measure)
    seconds = {name: [run["seconds"] for run in runs] for name, runs in found.items()}
    print_table(
        ["evaluation", "seconds", "speed over torchreid", *(f"Rank-{k}" for k in RANKS), "mAP"],
        (
            [
                name,
                spread(seconds[name], 1),
                ratio(seconds["torchreid"], seconds[name]),
                *(f"{100 * first['cmc'][k - 1]:.4f}" for k in RANKS),
                f"{100 * first['mAP']:.4f}",
            ]
            for name, (first, *_) in found.items()
        ),
    )


def memory(study: Study, peer: Peer, data: Path, rounds: int) -> None:
    def gigabytes(sizes: tuple[int, ...], *flags: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            write_embeddings(synthetic(*sizes), file := Path(folder, "vectors.parquet"))
            return in_new_process(_command, "--embeddings", str(file), *flags)["gigabytes"]

    found = study.result(
        "evaluation memory",
        lambda: {
            "MSMT17's size": gigabytes(MSMT17),
            "Market-1501's size, `--rerank`": gigabytes(MARKET, "--rerank"),
        },
    )
    print_table(
        ["`evaluate --embeddings`", "GB above the idle process"],
        ([name, f"{value:.2f}"] for name, value in found.items()),
    )


def _command(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        app(["evaluate", *arguments], standalone_mode=False)
