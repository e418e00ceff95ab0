"""Searching over HTTP, with keys and the audit log, against the same work in a plain loop."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

import numpy as np

import cityguard_ray as cityguard
from benchmarks.service.clients import (
    Going,
    K,
    Searches,
    Table,
    for_seconds,
    milliseconds,
    new_key,
    repeat,
)
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.library.models import Models
from cityguard_ray.library.requests import Sighting, decoded

ROUNDS, SECONDS, CLIENTS, BATCH, BATCH_CLIENTS = 3, 4, 24, 32, 3


def measure(gallery: cityguard.Gallery, url: str, images: Sequence[bytes]) -> Table:
    key = new_key(gallery)
    singles = Searches(url, key, [[image] for image in images])
    groups = [images[start : start + BATCH] for start in range(0, len(images) - BATCH + 1, BATCH)]
    batches = Searches(url, key, groups, "/v1/search/batch")
    ways: dict[str, tuple[Callable[[Going], list[float]], int]] = {
        "a loop in one process": (partial(repeat, in_one_process(gallery, images)), 1),
        "HTTP, one client": (singles.client, 1),
        f"HTTP, {CLIENTS} clients": (partial(singles.clients, CLIENTS), 1),
        f"batches of {BATCH}, {BATCH_CLIENTS} clients": (
            partial(batches.clients, BATCH_CLIENTS),
            BATCH,
        ),
    }
    rates, waits = np.empty((ROUNDS + 1, len(ways))), {name: list[float]() for name in ways}
    for turn, row in enumerate(rates):  # The first warms up.
        for column, (name, (way, size)) in enumerate(ways.items()):
            started, taken = time.perf_counter(), way(for_seconds(SECONDS if turn else 1))
            row[column] = size * len(taken) / (time.perf_counter() - started)
            waits[name] += taken if turn else []
    rows = []
    for name, own in zip(ways, rates[1:].T, strict=True):
        shares = own / rates[1:, 0]
        share = f"{np.median(shares):.0%} ({shares.min():.0%}–{shares.max():.0%})"
        rows.append([name, f"{np.median(own):.0f}", share, *milliseconds(waits[name], 50, 95, 99)])
    return ["", "searches/s", "of the loop", "p50, ms", "p95", "p99"], rows


def in_one_process(gallery: cityguard.Gallery, images: Sequence[bytes]) -> Callable[[], object]:
    (model,) = Models(gallery, gallery.encoder).ready(gallery.config.models)
    shard, pictures = Shard(gallery, 0, 1), cycle(images)
    shard.maintain()

    def search() -> object:
        (frames,) = decoded([Sighting([next(pictures)])], model.encoder.size)
        (query,) = model.encode([(frames, "")])
        return shard.search(query, K, Filter())

    return search
