"""Prometheus metrics. Replicas note events, and one `Totals` adds them up for the whole service.

Labels are route patterns and statuses, so no metric holds anything that a caller wrote.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from cityguard_ray.gallery.search.shard import Status

Kind = Literal["request", "batch", "partial"]
Event = tuple[Kind, float, tuple[str, ...]]
_MAX_UNREPORTED = 100_000


class Totals:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Histogram(
            "cityguard_request_seconds",
            "Requests to /v1, and their time within an encoder replica",
            ("method", "route", "status"),
            registry=registry,
        )
        self._batches = Histogram(
            "cityguard_batch_size",
            "Requests that share one pass through the encoder",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
        self._partial = Counter(
            "cityguard_partial_searches", "Answers that lacked a shard", registry=registry
        )

    async def report(self, events: Sequence[Event], render: bool) -> bytes:
        for kind, value, labels in events:
            if kind == "partial":
                self._partial.inc(value)
            else:
                (self._batches if kind == "batch" else self._requests.labels(*labels)).observe(
                    value
                )
        return generate_latest(self._registry) if render else b""


class Recorder:
    def __init__(self, report: Callable[[list[Event], bool], Awaitable[bytes]] | None = None):
        self._report = report or Totals().report
        self._events: deque[Event] = deque(maxlen=_MAX_UNREPORTED)

    def note(self, kind: Kind, value: float, *labels: str) -> None:
        self._events.append((kind, value, labels))

    async def flush(self, render: bool = False) -> bytes:
        events = [self._events.popleft() for _ in range(len(self._events))]
        return await self._report(events, render) if events or render else b""


def health_metrics(store_up: bool, shards: Sequence[Status | None]) -> bytes:
    registry = CollectorRegistry()
    Gauge("cityguard_store_up", "Whether the store takes writes", registry=registry).set(store_up)
    up = Gauge("cityguard_shard_up", "Whether a shard answers", ["shard"], registry=registry)
    held = Gauge(
        "cityguard_shard_records", "Records in a shard", ["shard", "index"], registry=registry
    )
    for number, status in enumerate(shards):
        up.labels(number).set(status is not None)
        if status:
            held.labels(number, status.index).set(status.records)
    return generate_latest(registry)
