"""Check the key, the room and the limits of every `/v1` request, before reading its body."""

import asyncio
import hashlib
import time
from collections import Counter

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance.keys import Key, authenticate
from cityguard_ray.library.models import NotReadyError
from cityguard_ray.serving.http.problems import HUNG_UP, problem_for
from cityguard_ray.serving.http.refusals import Refusals, route_of
from cityguard_ray.serving.metrics import Recorder

MAX_BODY_BYTES = 16 << 20
MAX_IN_FLIGHT = 64
UPLOAD_SECONDS = 60.0
SEARCH_SECONDS, REQUEST_SECONDS = 30.0, 150.0  # Deadlines, which run from the end of the upload.
_ADMITTED, _KEY_SECONDS = ("/v1/search", "/v1/search/batch"), 10.0


class Gate:
    """A key may hold as many requests as there is room left for, so no few keys can take it all."""

    def __init__(
        self, app: ASGIApp, gallery: StoredGallery, recorder: Recorder, refusals: Refusals
    ):
        self.app, self.gallery, self.recorder, self.refusals = app, gallery, recorder, refusals
        self._in_flight, self._keys = Counter[str](), dict[bytes, tuple[Key, float]]()
        # Starlette would spool an upload over 1 MB to disk, and pixels must stay in memory.
        MultiPartParser.spool_max_size = MAX_BODY_BYTES + 1

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", "").rstrip("/"))
        if scope["type"] != "http" or not path.startswith("/v1"):
            return await self.app(scope, receive, send)
        started, status = time.monotonic(), None

        async def uncached(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"cache-control", b"no-store")]
            await send(message)

        async def timed() -> Message:
            if (message := await receive())["type"] == "http.request" and not deadline.expired():
                uploading = UPLOAD_SECONDS * message.get("more_body", False)
                deadline.reschedule(asyncio.get_running_loop().time() + uploading + seconds)
            return message

        seconds = SEARCH_SECONDS if path == "/v1/search" else REQUEST_SECONDS
        try:
            async with asyncio.timeout(UPLOAD_SECONDS + seconds) as deadline:
                return await self._pass(scope, timed, uncached)
        except TimeoutError:
            self.recorder.timeouts.inc()
            late = f"There was no answer within {seconds:g} s. The request may still take effect."
            if status is None:
                await problem_for(NotReadyError(late))(scope, receive, uncached)
        except asyncio.CancelledError:  # Serve cancels a request whose client has gone.
            status = HUNG_UP
            raise
        finally:
            route = route_of(scope)
            method = scope["method"] if scope["method"] in ("GET", "POST", "DELETE") else "other"
            counted = self.recorder.requests.labels(method, route, str(status or 500))
            counted.observe(time.monotonic() - started)

    async def _key(self, token: str, scope: Scope) -> Key:
        """A search checks its key again as it is logged, so it may take one that was just seen."""
        key, seen = self._keys.get(digest := hashlib.sha256(token.encode()).digest(), (None, 0.0))
        if not (key and scope["path"] in _ADMITTED and time.monotonic() - seen < _KEY_SECONDS):
            key = await asyncio.to_thread(authenticate, self.gallery, token)
            self._keys[digest] = key, time.monotonic()
        return key

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        declared = headers.get("content-length", "")
        try:
            token = token.strip() if scheme.lower() == "bearer" else ""
            key = await self._key(token, scope)
            _limit(int(declared) if declared.isdecimal() else 0)
            if self._in_flight[key.name] >= MAX_IN_FLIGHT - self._in_flight.total():
                busy = "The service is busy, or this key has too many requests open. Try again."
                raise HTTPException(503, busy, {"Retry-After": "1"})
        except (CityGuardError, HTTPException) as error:
            await self.refusals.note(error, scope)
            return await problem_for(error)(scope, receive, send)
        scope.setdefault("state", {})["key"] = key
        self._in_flight[key.name] += 1
        try:
            return await self.app(scope, _limited(receive), send)
        finally:
            self._in_flight[key.name] -= 1


def _limited(receive: Receive) -> Receive:
    received, deadline = 0, asyncio.get_running_loop().time() + UPLOAD_SECONDS

    async def limited() -> Message:
        nonlocal received
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, f"Send the body within {UPLOAD_SECONDS:g} s.") from None
        if message["type"] == "http.disconnect":
            raise HTTPException(HUNG_UP, "The client hung up.")
        received += len(message.get("body", b""))
        _limit(received)
        return message

    return limited


def _limit(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"Keep the body under {MAX_BODY_BYTES >> 20} MiB.")
