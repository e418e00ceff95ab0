"""A gallery behind the real routes on a loopback port, and a record of what reaches it."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from email import message_from_bytes
from email.policy import HTTP
from functools import partial
from itertools import count

import uvicorn
from starlette.datastructures import MutableHeaders

from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import audit, erasure, keys
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.serving.http.api import create_app
from cityguard_ray.serving.service import Service
from tests.builders import unit_vectors
from tests.processes import eventually

FILMED_ON = "2026-09-01"  # The day of the records that came from a recording.


class Site:
    def __init__(self, gallery, encoder):
        self.gallery, self.down, self.url = gallery, set(), None
        self.uploads = []  # The bytes of each multipart request, behind its content type.
        self._app = create_app(Service(gallery, encoder, [self._shard(0), self._shard(1)]))
        self._numbers = count(1)

    def key(self, role, name=None, **terms):
        name = name or f"{role} {next(self._numbers)}"
        return keys.create_key(self.gallery, name, role, **terms)

    def add(self, *sightings, vectors=None):
        """Each is a track's name, camera and time. By default none looks like anybody."""
        seed = next(self._numbers)
        tracks = [records.Track(*each, f"pixels {seed} {n}") for n, each in enumerate(sightings)]
        clean = unit_vectors(len(tracks), 32, seed) if vectors is None else vectors
        assert set(records.add(self.gallery, tracks, clean)) == {"new"}

    def erase(self, *tracks):
        assert erasure.erase(self.gallery, erasure.Selection(tracks))["erased"] == len(tracks)

    def entries(self, action=None):
        return [e for e in audit.entries(self.gallery.store) if action in (None, e["action"])]

    def sent(self, field):
        """The values of a field in the last upload."""
        parts = message_from_bytes(self.uploads[-1], policy=HTTP).iter_parts()
        named = (p for p in parts if p.get_param("name", header="content-disposition") == field)
        return [part.get_payload(decode=True) for part in named]

    @contextmanager
    def serving(self):
        with socket.create_server(("127.0.0.1", 0)) as port:
            self.url = f"http://127.0.0.1:{port.getsockname()[1]}"
            config = uvicorn.Config(self._tapped, interface="asgi3", log_level="error")
            server = uvicorn.Server(config)
            (thread := threading.Thread(target=server.run, args=([port],))).start()
            try:
                eventually(lambda: server.started)
                yield self
            finally:
                server.should_exit = True
                thread.join()
                self.gallery.store.close()

    def _shard(self, number):
        shard = Shard(self.gallery, number, 2)

        async def answer(*arguments):
            if number in self.down:
                raise ConnectionError
            return await asyncio.to_thread(shard.answer, *arguments)

        return answer

    async def _tapped(self, scope, receive, send):
        if scope.get("path", "").startswith("/console/"):
            return await self._app(scope, receive, partial(_send_as_lasting, send))
        kind = dict(scope.get("headers", ())).get(b"content-type", b"")
        if not kind.startswith(b"multipart"):
            return await self._app(scope, receive, send)
        self.uploads.append(upload := bytearray(b"Content-Type: %s\r\n\r\n" % kind))

        async def tapped():
            message = await receive()
            upload.extend(message.get("body", b""))
            return message

        return await self._app(scope, tapped, send)


async def _send_as_lasting(send, message):
    """Asking again for fifty scripts would be a third of each sign-in's time."""
    if message["type"] == "http.response.start":
        MutableHeaders(scope=message)["Cache-Control"] = "max-age=3600"
    await send(message)
