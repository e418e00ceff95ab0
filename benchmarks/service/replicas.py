"""Scaling up and down under load. The encoder is simulated: it sleeps, and computes nothing."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

import cityguard_ray as cityguard
from benchmarks.service.clients import Searches, Table, new_key
from cityguard_ray.serving.replicas.placement import APPLICATION

MOST, SECONDS_PER_IMAGE, SECONDS, CLIENTS_PER_REPLICA, KEYS = 8, 0.1, 12, 8, 4


def measure(gallery: cityguard.Gallery, images: Sequence[bytes]) -> Table:
    from ray import serve

    from cityguard_ray.serving import deployments

    class Sleeping(deployments.Api.func_or_class):  # type: ignore[name-defined]
        async def __init__(self, *arguments: Any) -> None:  # type: ignore[misc]
            def features(encoder: cityguard.Encoder, pixels: np.ndarray, _: object) -> np.ndarray:
                time.sleep(SECONDS_PER_IMAGE * len(pixels))
                return np.ones((len(pixels), encoder.network.dim), np.float32)

            cityguard.Encoder.features = features  # type: ignore[assignment, method-assign]
            await super().__init__(*arguments)

    def replicas() -> int:
        api = serve.status().applications[APPLICATION].deployments["Api"]
        return sum(count for state, count in api.replica_states.items() if state == "RUNNING")

    with (
        patch.object(deployments, "Api", deployments.Api.options(func_or_class=Sleeping)),  # type: ignore[attr-defined]
        cityguard.running(gallery.path, port=0, max_replicas=MOST, idle_seconds=5) as url,
        _Traffic([Searches(url, new_key(gallery), [images[:1]]) for _ in range(KEYS)]) as traffic,
    ):
        traffic.clients(CLIENTS_PER_REPLICA - 2)
        (one, one_busy), started = traffic.rate(), time.perf_counter()
        while (running := replicas()) < MOST:  # Demand keeps ahead of the replicas.
            traffic.clients(min(4 * running, MOST + 1) * CLIENTS_PER_REPLICA)
            time.sleep(1)
        up = time.perf_counter() - started
        (most, most_busy), started = traffic.rate(), time.perf_counter()
        traffic.clients(1)
        while replicas() > 1:
            time.sleep(1)
        down = time.perf_counter() - started
    rows = [
        ["1", f"{one:.1f}", "", one_busy, ""],
        [str(MOST), f"{most:.1f}", f"{most / one:.1f}×", most_busy, f"{up:.0f}"],
        [f"1 again, after {traffic.answered:,} searches and no failure", "", "", "", f"{down:.0f}"],
    ]
    headers = ["searches/s", "over one", "CPU in use", "seconds to get there"]
    return ["replicas (simulated encoder)", *headers], rows


class _Traffic:
    """As many clients as were last asked for. A failed request is raised at the end."""

    def __init__(self, keys: Sequence[Searches]) -> None:
        self._keys, self._pool, self._lock = keys, ThreadPoolExecutor(128), threading.Lock()
        self._running, self._wanted, self.answered = list[Any](), 0, 0

    def __enter__(self) -> "_Traffic":
        return self

    def __exit__(self, *_: object) -> None:
        self._wanted = 0
        for client in self._running:
            client.result()

    def clients(self, count: int) -> None:
        def going(number: int) -> bool:
            with self._lock:
                self.answered += number < self._wanted
            return number < self._wanted

        self._wanted = count
        for n in range(len(self._running), count):
            client = self._keys[n % len(self._keys)].client
            self._running.append(self._pool.submit(client, lambda n=n: going(n)))  # type: ignore[misc]

    def rate(self) -> tuple[float, str]:
        """Searches a second, and how busy the machine's cores are meanwhile."""
        time.sleep(SECONDS / 3)
        before = self.answered
        busy = psutil.cpu_percent(SECONDS)
        return (self.answered - before) / SECONDS, f"{busy:.0f}%"
