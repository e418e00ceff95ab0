"""Retry a request, moving from one of the service's addresses to the next."""

import ipaddress
import random
import socket
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx

from cityguard_ray.errors import CityGuardError, InputError

_CONNECT_SECONDS = 3.0
_PAUSES = (0.25, 0.5, 1.0, 2.0)  # Each follows a failure of every address.
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
# The kernel notices a dead host within five seconds, however long a live one may work.
_KEEPALIVE = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 5000}
_SOCKET_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
    (socket.IPPROTO_TCP, getattr(socket, name), value)
    for name, value in _KEEPALIVE.items()
    if hasattr(socket, name)
]


class Addresses:
    """This stays with one address until that fails."""

    def __init__(self, urls: Sequence[str], key: str, timeout: float) -> None:
        if not (key := key.strip()) or not (key.isascii() and key.isprintable()):
            raise InputError("That is not a key. Make one with `cityguard keys create`.")
        self._urls = [url if "://" in url else f"http://{url}" for url in map(str.strip, urls)]
        if not self._urls:
            raise InputError("Give the service's address, such as http://127.0.0.1:8000.")
        self._clients = [_connect(url, key) for url in self._urls]
        self._timeout, self._number = timeout, 0

    @property
    def current(self) -> str:
        return self._urls[self._number]

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def request(self, method: str, route: str, repeatable: bool, **request: Any) -> httpx.Response:
        """Return an answer or the last refusal. What may have arrived is resent if `repeatable`."""
        deadline, count = time.monotonic() + self._timeout, len(self._urls)
        pauses = [each for pause in (*_PAUSES, None) for each in (*[0.0] * (count - 1), pause)]
        first = self._number
        outcome: httpx.Response | httpx.HTTPError | None = None
        for attempt, pause in enumerate(pauses):
            self._number = number = (first + attempt) % count
            left = deadline - time.monotonic()
            limit = httpx.Timeout(left, connect=min(left, _CONNECT_SECONDS))
            try:
                outcome = self._clients[number].request(method, route, timeout=limit, **request)
                again = repeatable and _is_passing(outcome)
            except httpx.HTTPError as error:
                again, outcome = repeatable or isinstance(error, _NEVER_SENT), error
            if not again or pause is None or time.monotonic() + 1.5 * pause >= deadline:
                break
            time.sleep(pause * random.uniform(0.5, 1.5))
        if isinstance(outcome, httpx.Response):
            return outcome
        arrived = "" if again else " The request may have taken effect."
        self._number = (number + 1) % count
        raise CityGuardError(
            f"Cannot reach {', '.join(self._urls)}: {outcome}. Is the service up?{arrived}"
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_passing(response: httpx.Response) -> bool:
    """Tell whether another attempt may do better. Ray's proxy reports faults as plain text."""
    own = "json" in response.headers.get("content-type", "")
    return response.status_code in ((502, 503, 504) if own else (408, 500, 502, 503, 504))


def _connect(url: str, key: str) -> httpx.Client:
    try:
        return httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            mounts={"all://": httpx.HTTPTransport(socket_options=_SOCKET_OPTIONS)},
            # A proxy has no business with local pictures.
            trust_env=not is_loopback(urlsplit(url).hostname or ""),
        )
    except (httpx.InvalidURL, ValueError):
        raise InputError(f"{url!r} is not a URL. Write it as http://127.0.0.1:8000.") from None
