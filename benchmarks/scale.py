"""One shard of 128-dimensional noised vectors against exact search, and pgvector beside it."""

import multiprocessing
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import psutil
import typer

from benchmarks.crowd import Crowd
from benchmarks.speed.measuring import seconds_of
from benchmarks.study import Study, print_table
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store.tables import rows as stored
from cityguard_ray.gallery.upkeep import export
from cityguard_ray.library.gallery import Gallery

DIM, EPSILON, K, QUERIES = 128, 50, 10, 300
LARGEST_GRAPH = PGVECTOR_SIZE = 100_000
Search = Callable[[np.ndarray], Iterable[int]]


def main(out: Path, size: list[int] | None = None, pgvector: str | None = None) -> None:
    """PGVECTOR is the URL of an empty database."""
    study, rows, fills = Study(out), [], []
    for count in size or (10_000, 100_000, 1_000_000):
        crowd, path = Crowd(count, DIM), out / f"gallery-{count}"
        queries = crowd.sightings(QUERIES)
        config = GalleryConfig(policy=Policy(epsilon=EPSILON, shards=1), fingerprint="", dim=DIM)
        gallery = Gallery.open(path) if path.exists() else Gallery.create(path, config)
        crowd.fill(gallery)
        exact = Exact(gallery, queries)
        kinds = ["exact", *["hnsw"] * (count <= LARGEST_GRAPH), "ivf-pq"]
        ways = {kind: partial(measure_shard, gallery, kind, exact) for kind in kinds}
        if pgvector and count == PGVECTOR_SIZE:
            ways["pgvector"] = partial(measure_pgvector, gallery, pgvector, exact)
        for name, measure in ways.items():
            rows += [row(count, result) for result in study.result(f"{name} {count}", measure)]
        sizes = [(path / name).stat().st_size / count for name in ("store.sqlite", "journal")]
        fills.append([f"{count:,}", *(f"{size:.0f}" for size in sizes)])
    columns = ["recall@10", "ms", "speed", "ms, filtered", "memory", "build, s", "restart, s"]
    print_table(["vectors", "index", *columns], rows)
    print_table(["vectors", "store, bytes each", "journal, bytes each"], fills)


class Exact:
    """FAISS's flat float32 index, which is both the truth and the speed to beat."""

    def __init__(self, gallery: Gallery, queries: np.ndarray) -> None:
        self.queries, self.index = queries, faiss.IndexFlatIP(DIM)
        for page in stored.pages(gallery.store):
            self.index.add(stored.unpack(page))
        self.truth = self.index.search(queries, K)[1] + 1  # Sequence numbers start at 1.

    def against(self, search: Search) -> dict[str, float]:
        """One query at a time on one thread, in alternating blocks of ten."""
        faiss.omp_set_num_threads(1)
        found, own, flat = [], [], []
        for block in np.split(self.queries, QUERIES // 10):
            flat.append(
                seconds_of(lambda b=block: [self.index.search(q[None], K) for q in b[:3]]) / 3
            )
            own.append(seconds_of(lambda b=block: found.extend(search(q) for q in b)) / len(block))
        faiss.omp_set_num_threads(psutil.cpu_count())
        hits = [len(set(one) & set(true)) for one, true in zip(found, self.truth, strict=True)]
        return {
            "recall": np.mean(hits) / K,
            "ms": 1000 * np.median(own),
            "speed": np.median(np.divide(flat, own)),
        }


def measure_shard(gallery: Gallery, kind: str, exact: Exact) -> list[dict[str, Any]]:
    gallery = gallery.configured(index=kind)
    gallery.home.discard_snapshots()
    shard = Shard(gallery, 0, 1)
    result: dict[str, Any] = {"index": kind, "build": seconds_of(shard.maintain)}
    result |= exact.against(lambda query: shard.search(query, K, Filter()).records.tolist())
    narrow = Filter(("cam1", "cam2"), until=len(shard) / 2)
    seconds = seconds_of(lambda: [shard.search(query, K, narrow) for query in exact.queries])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        result |= fresh.submit(restart, gallery.path).result()
    return [result | {"filtered": 1000 * seconds / QUERIES}]


def restart(path: Path) -> dict[str, float]:
    """In a new process, so that the growth of its resident memory is the shard's alone."""
    gallery, process = Gallery.open(path), psutil.Process()
    before, started = process.memory_info().rss, time.perf_counter()
    shard = Shard(gallery, 0, 1)
    shard.search(np.ones(DIM, np.float32), K, Filter())
    seconds, grown = time.perf_counter() - started, process.memory_info().rss - before
    return {"restart": seconds, "memory": grown / (len(shard) * DIM * 4)}


def measure_pgvector(gallery: Gallery, url: str, exact: Exact) -> list[dict[str, Any]]:
    import psycopg

    count = export.to_pgvector(gallery, url, "crowd")
    with psycopg.connect(url, autocommit=True) as db:

        def search(query: np.ndarray) -> list[int]:
            nearest = f"SELECT track FROM crowd ORDER BY embedding <#> %s::vector LIMIT {K}"
            found = db.execute(nearest, [str(query.tolist())], prepare=False)
            return [int(track.removeprefix("track-")) + 1 for (track,) in found]

        def measured(name: str, **more: float) -> dict[str, Any]:
            ((size,),) = db.execute("SELECT pg_total_relation_size('crowd')")
            return (
                {"index": name, "memory": size / (count * DIM * 4)} | more | exact.against(search)
            )

        db.execute("VACUUM ANALYZE crowd")
        results = [measured("pgvector, scan")]
        db.execute("SET maintenance_work_mem = '1GB'")
        build = seconds_of(
            lambda: db.execute("CREATE INDEX ON crowd USING hnsw (embedding vector_ip_ops)")
        )
        db.execute("SET enable_seqscan = off")
        for beam in (40, 1000):  # Its default, and its largest.
            db.execute(f"SET hnsw.ef_search = {beam}")
            results.append(measured(f"pgvector, HNSW, ef_search {beam}", build=build))
        db.execute("DROP TABLE crowd")
    return results


def row(count: int, result: dict[str, Any]) -> list[str]:
    formats = {"recall": "{:.3f}", "ms": "{:.2f}", "speed": "{:.1f}×", "filtered": "{:.2f}"}
    formats |= {"memory": "{:.2f}×", "build": "{:.1f}", "restart": "{:.2f}"}
    cells = (text.format(result[name]) if name in result else "" for name, text in formats.items())
    return [f"{count:,}", result["index"], *cells]


if __name__ == "__main__":
    typer.run(main)
