"""Ten million noised vectors in the shards of one node. They never pass through a store."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import psutil
import typer

from benchmarks.crowd import CAMERAS, Crowd
from benchmarks.study import Study, print_table
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.search.memory import Filter, Hits, ShardMemory
from cityguard_ray.gallery.search.shard import merge
from cityguard_ray.gallery.search.snapshots import Snapshot
from cityguard_ray.runtime import cluster

DIM, K, QUERIES, _BLOCK = 128, 10, 200, 100_000


def main(out: Path, shards: int = 10, size: int = 1_000_000) -> None:
    """SIZE is of one shard."""
    if not (path := out / "gallery").exists():
        Gallery.create(path, GalleryConfig(policy=Policy(epsilon=50), fingerprint="", dim=DIM))
    built = Study(out).result("built", partial(build, Gallery.open(path), shards, size))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        found = fresh.submit(serve, path, shards, built["queries"], built["truth"]).result()
    cells = [f"{shards * size:,}", shards, *found, f"{built['seconds']:.0f}"]
    headers = ["recall@10", "p50, ms", "p99", "memory, GB", "restart, s", "build, core-s"]
    print_table(["vectors", "shards", *headers], [cells])


def build(gallery: Gallery, shards: int, size: int) -> dict[str, object]:
    crowd, rng, seconds = Crowd(shards * size, DIM), np.random.default_rng(1), 0.0
    queries, nearest = crowd.sightings(QUERIES), faiss.ResultHeap(QUERIES, K, keep_max=True)
    for shard in range(shards):
        held = ShardMemory(DIM)
        for start in range(shard * size, (shard + 1) * size, _BLOCK):
            numbers = range(start, min(start + _BLOCK, (shard + 1) * size))
            noised = gallery.mechanism.release(crowd.sightings(len(numbers)), rng).astype(
                np.float16
            )
            held.append(numbers, [f"cam{n % CAMERAS}" for n in numbers], numbers, noised)
            scores, rows = faiss.knn(
                queries, noised.astype(np.float32), K, faiss.METRIC_INNER_PRODUCT
            )
            nearest.add_result(scores, rows + start)
        started = time.process_time()
        held.build_index("ivf-pq")
        with Snapshot(gallery.path, str(shard), gallery.store).saving() as save:
            save(*held.dump())
        seconds += time.process_time() - started
    nearest.finalize()
    return {"seconds": seconds, "queries": queries.tolist(), "truth": nearest.I.tolist()}


def serve(path: Path, shards: int, queries: list[list[float]], truth: list[list[int]]) -> list[str]:
    """In a new process, whose whole memory counts. One query at a time, on every core."""
    started, store, held = time.perf_counter(), Gallery.open(path).store, []
    for shard in range(shards):
        if not (saved := Snapshot(path, str(shard), store).load()):
            raise RuntimeError(f"The snapshot of shard {shard} is missing.")
        held.append(ShardMemory.restored(*saved))
        del saved
    restart, waits, hits = time.perf_counter() - started, [], 0

    def search(query: np.ndarray, shard: ShardMemory) -> Hits:
        return shard.search(query, K, Filter())

    with ThreadPoolExecutor(cluster.cores(), "", faiss.omp_set_num_threads, (1,)) as pool:
        for query, true in zip(np.array(queries, np.float32), truth, strict=True):
            started = time.perf_counter()
            found = merge(list(pool.map(partial(search, query), held)), K)
            waits.append(1000 * (time.perf_counter() - started))
            hits += np.isin(true, found.records).sum()
    memory, times = psutil.Process().memory_info().rss / 1e9, np.percentile(waits, [50, 99])
    return [f"{hits / (K * len(truth)):.3f}", *(f"{v:.1f}" for v in (*times, memory, restart))]


if __name__ == "__main__":
    typer.run(main)
