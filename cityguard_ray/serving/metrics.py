"""Expose the service's metrics to Prometheus.

Each replica counts, and adds its counts to the totals in the store.

Labels are route patterns, statuses and the cameras that footage was read for, so no metric holds
anything that a caller wrote.
"""

import json
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily, Sample

from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.gallery.documents import CameraState, Footage
from cityguard_ray.gallery.search.shard import Status
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.tables import counters

_REPLICA, _LIVE_SECONDS = "replica", 8.0


class Recorder:
    """One replica's counts. `collect` gives those of the whole service."""

    def __init__(self, store: Store) -> None:
        self._store, self._own = store, CollectorRegistry()
        self._heartbeat = json.dumps([_REPLICA, socket.gethostname(), secrets.token_hex(8)])
        self._flushed, self._flushing, self._prepared = dict[str, float](), threading.Lock(), False
        self.requests = Histogram(
            "cityguard_request_seconds",
            "Requests to /v1, and their time within an encoder replica",
            ("method", "route", "status"),
            registry=self._own,
        )
        self.batches = Histogram(
            "cityguard_batch_size",
            "Requests that share one pass through the encoder",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=self._own,
        )
        self.partial = Counter(
            "cityguard_partial_searches", "Answers that lacked a shard", registry=self._own
        )
        self.timeouts = Counter(
            "cityguard_timed_out_requests",
            "Requests that missed their deadline",
            registry=self._own,
        )

    def flush(self) -> None:
        """Add what is new to the store's totals, and note that this replica lives."""
        with self._flushing:
            counts = {
                json.dumps([family.name, sample.name, sample.labels]): sample.value
                for family in self._own.collect()
                for sample in family.samples
                if not sample.name.endswith("_created")
            }
            new = {
                series: count - self._flushed.get(series, 0)
                for series, count in counts.items()
                if count != self._flushed.get(series)
            }
            try:
                if not self._prepared:
                    counters.prepare(self._store)
                counters.add(self._store, new | {self._heartbeat: 0})
            except StoreUnavailableError:
                self._prepared = False  # A database that was put back may lack the table.
                raise
            self._flushed, self._prepared = counts, True

    def collect(self) -> Iterator[Metric]:
        self.flush()
        families = {f.name: Metric(f.name, f.documentation, f.type) for f in self._own.collect()}
        live: dict[str, int] = {}
        for series, total, changed in counters.read(self._store):
            family, name, labels = json.loads(series)
            if family == _REPLICA and time.time() - changed < _LIVE_SECONDS:
                live[name] = live.get(name, 0) + 1
            elif family in families:
                families[family].add_sample(name, labels, total)
        for family in families.values():
            family.samples.sort(key=_in_buckets)
            yield family
        replicas = GaugeMetricFamily(
            "cityguard_replicas", "Encoder replicas that reach the store", labels=["node"]
        )
        for node, count in sorted(live.items()):
            replicas.add_metric([node], count)
        yield replicas


def _in_buckets(sample: Sample) -> tuple[object, ...]:
    """Order samples as the text format asks: by their labels, with a histogram's buckets rising."""
    labels = dict(sample.labels)
    bound = float(labels.pop("le", "inf"))
    return sorted(labels.items()), sample.name, bound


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
