"""`python -m benchmarks.service DATA MODEL OUT`. The clients share the service's cores."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import typer

import cityguard_ray as cityguard
from benchmarks.crowd import Crowd
from benchmarks.service import audit, isolation, replicas, speed
from benchmarks.study import Study, print_table
from cityguard_ray.runtime import cluster

PARTS = ("speed", "isolation", "replicas", "audit")


def main(
    data: Path,
    model: Path,
    out: Path,
    part: list[str] | None = None,
    records: int = 100_000,
    postgres: str | None = None,
) -> None:
    """POSTGRES is the URL of an empty database, without which the audit part is left out."""
    study, parts, queries = Study(out), part or PARTS, cityguard.load_data(data).split("query")
    images = [queries.source(row)[0].read_bytes() for row in range(min(256, len(queries)))]
    if "audit" in parts and postgres:
        print_table(*study.result("audit", lambda: audit.measure(postgres)))
    if set(parts) - {"audit"}:
        with tempfile.TemporaryDirectory() as folder:
            policy = cityguard.Policy(epsilon=50, index="ivf-pq")
            gallery = cityguard.create_gallery(Path(folder, "gallery"), model, policy)
            Crowd(records, gallery.config.dim).fill(gallery)
            _served(study, parts, gallery, images)


def _served(
    study: Study, parts: Sequence[str], gallery: cityguard.Gallery, images: list[bytes]
) -> None:
    records = gallery.count()
    print(f"{records:,} records of {gallery.config.dim} values")
    ways = {"speed": speed.measure, "isolation": isolation.measure}
    with cluster.connect(cpus=replicas.MOST + 1):
        if asked := [name for name in ways if name in parts]:
            with cityguard.running(gallery.path, port=0, max_replicas=1) as url:
                for name in asked:
                    print_table(*study.result(name, lambda n=name: ways[n](gallery, url, images)))  # type: ignore[misc]
        if "replicas" in parts:
            print_table(*study.result("replicas", lambda: replicas.measure(gallery, images)))


typer.run(main)
