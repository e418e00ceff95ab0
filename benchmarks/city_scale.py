"""Ten million noised vectors of 30 days in a sealed store: in the shards, and over HTTP."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import psutil
import typer

import cityguard_ray as cityguard
from benchmarks.crowd import Crowd
from benchmarks.service.clients import K, Searches, Table, for_seconds, milliseconds, new_key
from benchmarks.speed.measuring import seconds_of
from benchmarks.study import Study, print_table
from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Query, Shard, merge
from cityguard_ray.gallery.store.clock import DAY

DIM, DAYS, BATCH, QUERIES, SECONDS = 128, 30, 64, 128, 6
START = parse_time("2026-05-01T00:00:00Z")
PERIODS = {"30 days": Filter(), "one day": Filter(since=START + 9 * DAY, until=START + 10 * DAY)}
Search = Callable[[np.ndarray, Filter], Sequence[np.ndarray]]


def main(
    data: Path, model: Path, out: Path, size: int = 10_000_000, fill_only: bool = False
) -> None:
    """DATA gives the pictures that are searched with over HTTP, and MODEL encodes them."""
    if not (path := out / "gallery").exists():
        cityguard.create_gallery(path, model, cityguard.Policy(epsilon=50), dim=DIM)
    gallery, study, crowd = cityguard.Gallery.open(path), Study(out), Crowd(size, DIM)
    queries = crowd.sightings(QUERIES)
    crowd.pour(gallery, START, DAYS * DAY / size)
    if not fill_only:
        print_table(*study.result("shards", partial(in_the_shards, gallery, queries)))
        pictures = cityguard.load_data(data).split("query")
        images = [pictures.source(row)[0].read_bytes() for row in range(QUERIES)]
        print_table(*study.result("http", partial(over_http, gallery, images)))


def in_the_shards(gallery: cityguard.Gallery, queries: np.ndarray) -> Table:
    """One thread searches every shard in turn, and then one bare FAISS index of the same kind."""
    count, started = gallery.policy.shards, time.perf_counter()
    shards = [Shard(gallery, number, count) for number in range(count)]
    print(f"Reading the store took {time.perf_counter() - started:.0f} s.")
    print(f"The indexes took {seconds_of(lambda: [s.maintain() for s in shards]):.0f} s.")

    def ours(batch: np.ndarray, where: Filter) -> list[np.ndarray]:
        answers = [shard.answer([Query(q, K, where) for q in batch], 0).hits for shard in shards]
        return [merge(list(hits), K).records for hits in zip(*answers, strict=True)]

    bare = _Bare(shards, queries)
    faiss.omp_set_num_threads(1)
    rows = []
    for name, search in {"CityGuard": ours, "bare FAISS": bare.search}.items():
        for period, where in PERIODS.items():
            search(queries[:BATCH], where)
            timed = [
                _timed(search, queries, where, size, bare.truth[period]) for size in (1, BATCH)
            ]
            (_, alone), (_, batched) = timed
            cells = (
                f"{value:.{digits}f}"
                for each in timed
                for value, digits in zip(each, (3, 2), strict=True)
            )
            rows.append([name, period, *cells, f"{alone / batched:.1f}×"])
    return ["", "period", "recall@10", "ms", f"recall in batches of {BATCH}", "ms", "gain"], rows


def over_http(gallery: cityguard.Gallery, images: list[bytes]) -> Table:
    started, rows = time.perf_counter(), []
    with cityguard.running(gallery.path, port=0, max_replicas=1) as url:
        ready, key = time.perf_counter() - started, new_key(gallery)
        for period, where in PERIODS.items():
            fields = {"since": where.since, "until": where.until} if where.since else {}
            singles = Searches(url, key, [[image] for image in images], **fields)
            batches = Searches(url, key, [images[:BATCH]], "/v1/search/batch", **fields)
            singles.client(for_seconds(2))
            alone, batched = (way.client(for_seconds(SECONDS)) for way in (singles, batches))
            gain = BATCH * np.median(alone) / np.median(batched)
            each = milliseconds(np.divide(batched, BATCH).tolist(), 50)
            rows.append([period, *milliseconds(alone, 50, 99), *each, f"{gain:.1f}×"])
        children = psutil.Process().children(recursive=True)
        memory = sum(child.memory_full_info().pss for child in children) / 1e9
    print(f"The service was ready in {ready:.0f} s, and its processes held {memory:.1f} GB.")
    return ["period", "p50, ms", "p99", f"ms a search in batches of {BATCH}", "gain"], rows


class _Bare:
    """The same vectors in one IVF-PQ with exact rescoring, and each period's true nearest."""

    def __init__(self, shards: Sequence[Shard], queries: np.ndarray) -> None:
        parts = [part for shard in shards for part in shard._current().held.parts]
        parts.sort(key=lambda part: part.first_day)
        self._records, self._times = (
            np.concatenate([part.column(name) for part in parts]) for name in ("record", "time")
        )
        recipe = f"IVF1,PQ{DIM // 2}x4fs,Refine(SQfp16)"
        self._index = faiss.index_factory(DIM, recipe, faiss.METRIC_INNER_PRODUCT)
        self._index.train(parts[0].column("vectors")[:40_000].astype(np.float32))
        heaps = {period: faiss.ResultHeap(len(queries), K, keep_max=True) for period in PERIODS}
        for part in parts:
            self._index.add(vectors := part.column("vectors").astype(np.float32))
            for period, where in PERIODS.items():
                if (inside := _inside(part.column("time"), where)).any():
                    scores, rows = faiss.knn(
                        queries, vectors[inside], K, faiss.METRIC_INNER_PRODUCT
                    )
                    heaps[period].add_result(scores, part.column("record")[inside][rows])
        for heap in heaps.values():
            heap.finalize()
        self.truth = {period: heap.I for period, heap in heaps.items()}
        day = np.flatnonzero(_inside(self._times, PERIODS["one day"]))
        self._day = faiss.IDSelectorRange(int(day[0]), int(day[-1]) + 1)

    def search(self, batch: np.ndarray, where: Filter) -> list[np.ndarray]:
        inner = faiss.SearchParametersIVF(sel=self._day if where.since else None)
        refined = faiss.IndexRefineSearchParameters(k_factor=10, base_index_params=inner)
        return list(self._records[self._index.search(batch, K, params=refined)[1]])


def _inside(times: np.ndarray, where: Filter) -> np.ndarray:
    return (times >= (where.since or -np.inf)) & (times < (where.until or np.inf))


def _timed(
    search: Search, queries: np.ndarray, where: Filter, size: int, truth: np.ndarray
) -> tuple[float, float]:
    """Return the recall, and the milliseconds that a query takes."""
    batches, found = queries.reshape(-1, size, DIM), list[np.ndarray]()
    seconds = [seconds_of(lambda b=batch: found.extend(search(b, where))) for batch in batches]
    recall = np.mean([np.isin(*pair).mean() for pair in zip(truth, found, strict=True)])
    return float(recall), float(1000 * np.median(seconds) / size)


if __name__ == "__main__":
    typer.run(main)
