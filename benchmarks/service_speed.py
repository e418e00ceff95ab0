"""Searching over HTTP, with keys and the audit log, against the same work in a plain loop."""

import http.client
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
import numpy as np
import typer

import cityguard_ray as cityguard
from benchmarks.crowd import Crowd
from benchmarks.study import print_table
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Shard, merge
from cityguard_ray.serving.accountant import Accountant
from cityguard_ray.serving.requests import Sighting

K = 10
Call = Callable[[], object]


def main(
    data: Path,
    model: Path,
    records: int = 100_000,
    clients: int = 24,
    rounds: int = 4,
    seconds: float = 6,
    replicas: int = 1,
) -> None:
    """The clients run on the same cores as the service."""
    queries = cityguard.load_data(data).split("query")
    images = [queries.source(row)[0].read_bytes() for row in range(min(200, len(queries)))]
    with tempfile.TemporaryDirectory() as folder:
        gallery = cityguard.create_gallery(
            Path(folder, "g"), model, cityguard.Policy(epsilon=50, index="ivf-pq")
        )
        Crowd(records, gallery.config.dim).fill(gallery)
        key = cityguard.create_key(gallery, "benchmark", "search", quota=10**9)
        loop = in_one_process(gallery, images)
        sizes = {"min_replicas": replicas, "max_replicas": replicas}
        with cityguard.running(gallery.path, port=0, **sizes) as url:  # type: ignore[arg-type]
            ways = {
                "a loop in one process": lambda: repeat(loop, seconds),
                "HTTP, one client": lambda: over_http(url, key, images, 1, seconds),
                f"HTTP, {clients} clients": lambda: over_http(url, key, images, clients, seconds),
            }
            # The first round warms up.
            measured = [[way() for way in ways.values()] for _ in range(rounds + 1)][1:]
    rates = np.array([[len(waits) / seconds for waits in each] for each in measured])
    rows = []
    for column, name in enumerate(ways):
        waits = np.concatenate([each[column] for each in measured]) * 1000
        shares = rates[:, column] / rates[:, 0]
        share = f"{np.median(shares):.0%} ({shares.min():.0%}–{shares.max():.0%})"
        quantiles = (f"{wait:.1f}" for wait in np.percentile(waits, [50, 95, 99]))
        rows.append([name, f"{np.median(rates[:, column]):.0f}", share, *quantiles])
    print(f"{records:,} records of {gallery.config.dim} values, in {gallery.policy.shards} shards")
    print_table(["", "searches/s", "of the loop", "p50, ms", "p95", "p99"], rows)


def in_one_process(gallery: Any, images: Sequence[bytes]) -> Call:
    encoder, count = cityguard.open_encoder(gallery), gallery.policy.shards
    accountant, pictures = Accountant(gallery, encoder), cycle(images)
    shards = [Shard(gallery, number, count) for number in range(count)]
    for shard in shards:
        shard.maintain()

    def search() -> object:
        (query,) = accountant.encode([(Sighting([next(pictures)]).pixels(encoder.size), "")])
        return merge([shard.search(query, K, Filter()) for shard in shards], K)

    return search


def over_http(
    url: str, key: str, images: Sequence[bytes], clients: int, seconds: float
) -> list[float]:
    """Bodies are made beforehand and sent by the standard library, to leave the cores free."""
    fields = {"purpose": "benchmark", "k": K}
    requests = [httpx.Request("POST", url, files={"image": i}, data=fields) for i in images]
    prepared = [(r.read(), {**r.headers, "Authorization": f"Bearer {key}"}) for r in requests]

    def client(_: int) -> list[float]:
        bodies = cycle(prepared)

        def search() -> None:
            connection.request("POST", "/v1/search", *next(bodies))
            reply = connection.getresponse()
            if b'"partial":false' not in (text := reply.read()):
                raise RuntimeError(f"The service answered {reply.status}: {text[:200]!r}")

        with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
            return repeat(search, seconds)

    with ThreadPoolExecutor(clients) as pool:
        return [wait for waits in pool.map(client, range(clients)) for wait in waits]


def repeat(call: Call, seconds: float) -> list[float]:
    """How long each call took, of those that ended in time."""
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + seconds:
        call()
        marks.append(time.perf_counter())
    return np.diff(marks[:-1]).tolist()


if __name__ == "__main__":
    typer.run(main)
