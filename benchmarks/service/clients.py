"""Clients that leave the cores to the service: bodies are made beforehand, and sent plainly."""

import http.client
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle
from urllib.parse import urlsplit

import httpx
import numpy as np

import cityguard_ray as cityguard

K = 10
Table = tuple[list[str], list[list[str]]]
Going = Callable[[], bool]


def new_key(gallery: cityguard.Gallery) -> str:
    return cityguard.create_key(gallery, secrets.token_hex(4), "admin", quota=10**9)


def for_seconds(seconds: float) -> Going:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() < end


def repeat(call: Callable[[], object], going: Going, pause: float = 0) -> list[float]:
    """How long each call took."""
    waits = []
    while going():
        started = time.perf_counter()
        call()
        waits.append(time.perf_counter() - started)
        time.sleep(pause)
    return waits


def milliseconds(waits: Sequence[float], *percentiles: float) -> list[str]:
    return [f"{1000 * wait:.1f}" for wait in np.percentile(waits, percentiles)]


class Searches:
    """Any answer that is not whole and a success stops the benchmark."""

    def __init__(
        self,
        url: str,
        key: str,
        uploads: Sequence[Sequence[bytes]],
        route: str = "/v1/search",
        **more: float | None,
    ) -> None:
        fields, self._address, self._route = (
            {"purpose": "benchmark", "k": K, **more},
            urlsplit(url).netloc,
            route,
        )
        files = ([("image", image) for image in images] for images in uploads)
        requests = [httpx.Request("POST", url, files=each, data=fields) for each in files]
        self._bodies = [
            (r.read(), {**r.headers, "Authorization": f"Bearer {key}"}) for r in requests
        ]

    def client(self, going: Going, pause: float = 0) -> list[float]:
        bodies = cycle(self._bodies)

        def search() -> None:
            connection.request("POST", self._route, *next(bodies))
            reply = connection.getresponse()
            if b'"partial":false' not in (text := reply.read()):
                raise RuntimeError(f"The service answered {reply.status}: {text[:200]!r}")

        with closing(http.client.HTTPConnection(self._address)) as connection:
            return repeat(search, going, pause)

    def clients(self, count: int, going: Going) -> list[float]:
        with ThreadPoolExecutor(count) as pool:
            return [wait for waits in pool.map(self.client, [going] * count) for wait in waits]
