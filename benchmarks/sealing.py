"""What sealing costs: rebuilding a shard from the store, and searching."""

import asyncio
from functools import partial
from pathlib import Path

import numpy as np
import typer

import cityguard_ray as cityguard
from benchmarks.crowd import Crowd
from benchmarks.speed.measuring import seconds_of
from benchmarks.study import Study, print_table
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.library.requests import Search, Sighting
from cityguard_ray.serving.service import Service

ROUNDS, SEARCHES = 30, 10


def main(data: Path, model: Path, out: Path, records: int = 1_000_000) -> None:
    for name in ("plain", "sealed"):
        if not (out / name).exists():
            policy = cityguard.Policy(epsilon=50, shards=1)
            cityguard.create_gallery(out / name, model, policy, sealed=name == "sealed")
        gallery = cityguard.Gallery.open(out / name)
        Crowd(records, gallery.config.dim).pour(gallery)
    queries = cityguard.load_data(data).split("query")
    images = [queries.source(row)[0].read_bytes() for row in range(SEARCHES)]
    found = Study(out).result("sealing", partial(measure, out, images))
    print(f"{records:,} records of {gallery.config.dim} values")
    rows = (
        [name, *(f"{v:.1f}" for v in pair), f"{pair[1] / pair[0]:.2f}×"]
        for name, pair in found.items()
    )
    print_table(["", "plain", "sealed", "sealed over plain"], rows)


def measure(out: Path, images: list[bytes]) -> dict[str, list[float]]:
    """Searches take the service's whole path but HTTP, in turns between the two galleries."""
    reading, rebuilding, restarting, services = [], [], [], []
    for name in ("plain", "sealed"):
        gallery, shards = cityguard.Gallery.open(out / name), list[Shard]()
        gallery.home.discard_snapshots()
        start = partial(lambda g, kept: kept.append(Shard(g, 0, 1)), gallery, shards)
        reading.append(seconds_of(start))
        rebuilding.append(reading[-1] + seconds_of(shards[0].maintain))
        restarting.append(seconds_of(start))
        services.append(Service(gallery, gallery.encoder, shards[1]))

    async def search(service: Service) -> None:
        for image in images:
            await service.search(None, [Search(Sighting([image]), "benchmark")])

    turns = [[seconds_of(partial(asyncio.run, search(s))) for s in services] for _ in range(ROUNDS)]
    return {
        "reading the store, s": reading,
        "that and building the index, s": rebuilding,
        "restarting from a snapshot, s": restarting,
        "searches/s": (SEARCHES / np.median(turns, axis=0)).tolist(),
    }


if __name__ == "__main__":
    typer.run(main)
