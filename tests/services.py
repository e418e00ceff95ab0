"""Fixtures that run the real routes, store and shards, without Ray."""

import asyncio
import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import pytest
import uvicorn
from fastapi.testclient import TestClient

from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import keys
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.ingest.add import add_data
from cityguard_ray.library.gallery import Gallery, create_gallery
from cityguard_ray.serving.http.api import create_app
from cityguard_ray.serving.service import Service
from tests.processes import eventually


@dataclass
class Running:
    service: Service
    http: TestClient
    image: bytes

    def key(self, role="admin", **terms):
        name = f"key{len(keys.list_keys(self.service.gallery))}"
        return {
            "Authorization": f"Bearer {keys.create_key(self.service.gallery, name, role, **terms)}"
        }

    def post(self, route, images=None, headers=None, **fields):
        files = [("image", ("crop", image)) for image in images or [self.image]]
        return self.http.post(f"/v1/{route}", files=files, data=fields, headers=headers)


@pytest.fixture(scope="session")
def calibrated():
    """Galleries' configs by policy, since simulating their thresholds is most of a test's time."""
    return {}


@pytest.fixture
def new_service(tmp_path, new_store, model_folder, encoder, city, calibrated):
    def make(**choices):
        if (policy := Policy(**choices)) not in calibrated:
            calibrated[policy] = create_gallery(
                tmp_path / "first", model_folder, policy, dim=32
            ).config
        config = calibrated[policy].model_copy(update={"store_url": new_store()})
        gallery = Gallery.create(tmp_path / "gallery", config)
        stack.callback(gallery.store.close)
        add_data(gallery, encoder, city.split("gallery"))
        shards = [partial(asyncio.to_thread, Shard(gallery, n, 2).answer) for n in range(2)]
        return Service(gallery, encoder, shards)

    with ExitStack() as stack:
        yield make


@pytest.fixture
def start(new_service, city):
    def serve(**policy):
        service = new_service(**policy)
        http = stack.enter_context(TestClient(create_app(service)))
        running = Running(service, http, city.split("query").source(0)[0].read_bytes())
        http.headers.update(running.key())
        return running

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def listen():
    """Puts a service on a loopback port, for clients that need a real one."""

    def serve(service):
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(create_app(service), log_level="error"))
        thread = threading.Thread(target=server.run, args=([port],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        return f"http://127.0.0.1:{port.getsockname()[1]}"

    with ExitStack() as stack:
        yield serve
