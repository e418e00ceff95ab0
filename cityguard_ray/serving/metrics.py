"""Prometheus metrics. Replicas note events, and one `Totals` adds them up for the whole service.

Labels are route patterns, statuses and the cameras that footage was read for, so no metric holds
anything that a caller wrote.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery.documents import CameraState, Footage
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


def camera_metrics(cameras: Mapping[str, Footage]) -> bytes:
    """Render how each camera's footage is read. None of it counts people."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"cityguard_camera_{name}", meaning, ["camera", *labels], registry=registry)

    state = gauge("state", "1 for the state that the camera is in", "state")
    read_until = gauge("read_until_seconds", "The end of the latest footage read, since the epoch")
    lag = gauge("lag_seconds", "How long ago that is")
    gaps = gauge("gaps", "Holes in the footage that are listed")
    gap_seconds = gauge("gap_seconds", "How long they last together")
    errors = Counter("cityguard_camera_errors", "Failures to read", ["camera"], registry=registry)
    for camera, footage in cameras.items():
        for each in get_args(CameraState):
            state.labels(camera, each).set(each == footage["state"])
        if footage["read_until"] and footage["lag"] is not None:
            read_until.labels(camera).set(parse_time(footage["read_until"]))
            lag.labels(camera).set(footage["lag"])
        gaps.labels(camera).set(len(footage["gaps"]))
        gap_seconds.labels(camera).set(sum(gap["seconds"] for gap in footage["gaps"]))
        errors.labels(camera).inc(footage["error_count"])
    return generate_latest(registry)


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
