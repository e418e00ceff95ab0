"""One client or failure neither stalls the others nor passes unnoticed."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
from fastapi.testclient import TestClient
from sqlalchemy import event

from cityguard_ray.gallery.governance import keys
from cityguard_ray.library import requests
from cityguard_ray.serving.client import Client
from cityguard_ray.serving.http import refusals
from cityguard_ray.serving.http.api import create_app
from cityguard_ray.serving.replicas import health
from tests.builders import logged, sqlite_only
from tests.processes import eventually


@sqlite_only
def test_stalled_uploads_use_up_only_their_own_key_s_room(new_service, listen, city):
    service, image = new_service(epsilon=50), city.source(0)[0]
    slow, other = (keys.create_key(service.gallery, name, "search") for name in ("slow", "other"))
    url = listen(service)
    head = (
        f"POST /v1/search HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {slow}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 9999\r\n\r\n"
    )
    with httpx.Client(base_url=url, trust_env=False) as http:
        with ExitStack() as uploads, Client(url, other) as client:
            for _ in range(70):
                stalled = socket.create_connection(("127.0.0.1", urlsplit(url).port))
                uploads.enter_context(stalled).sendall(head.encode())
            own = {"Authorization": f"Bearer {slow}"}
            eventually(lambda: http.get("/v1/budget", headers=own).status_code == 503)
            assert client.search(image, "test")["searched"] == 40
        hung_up = 'count{method="POST",route="/v1/search",status="499"}'
        watch = {"Authorization": f"Bearer {keys.create_key(service.gallery, 'watch', 'admin')}"}
        eventually(lambda: hung_up in http.get("/metrics", headers=watch).text)
        assert 'status="500"' not in http.get("/metrics", headers=watch).text


@sqlite_only
def test_a_small_request_passes_a_large_one(start, monkeypatch):
    api, begun, release = start(epsilon=50), threading.Event(), threading.Event()
    decoded = requests.decoded

    def slowly(sightings, size):
        if len(sightings[0].frames) > 1:
            begun.set()
            assert release.wait(60)
        return decoded(sightings, size)

    monkeypatch.setattr(requests, "decoded", slowly)
    api.service._in_a_group = one_at_a_time(api.service._in_a_group)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(api.post, "search", [api.image] * 9, purpose="large")
        assert begun.wait(60)
        assert api.post("search", purpose="small").status_code == 200
        release.set()
    assert large.result().status_code == 200


def one_at_a_time(step):
    """As under Serve's batching."""
    lock = asyncio.Lock()

    async def queued(job):
        async with lock:
            return await step(job)

    return queued


def test_health_fails_while_writes_do(start, monkeypatch):
    api = start(epsilon=50)
    monkeypatch.setattr(health, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(health, "_FAILING_SECONDS", 0)

    def refusing(connection, cursor, statement, parameters, *_):
        return statement.replace("UPDATE ", "UPDATE no_"), parameters

    event.listen(
        engine := api.service.gallery.store.engine, "before_cursor_execute", refusing, retval=True
    )
    assert api.http.get("/v1/budget").status_code == 200
    assert api.http.get("/healthz").status_code == 503
    assert api.post("search", purpose="test").status_code == 503
    event.remove(engine, "before_cursor_execute", refusing)
    assert api.http.get("/healthz").status_code == 200
    assert api.post("search", purpose="test").status_code == 200


@sqlite_only
def test_a_flood_of_failed_keys_is_counted_in_a_few_entries(start, monkeypatch):
    api = start(epsilon=50)
    gallery, revoked = api.service.gallery, api.key()
    monkeypatch.setattr(refusals, "FIRST_PAUSE_SECONDS", 0.5)
    keys.revoke_key(gallery, "key1")
    api.http.get("/v1/site", headers=revoked)
    for number in range(100):
        api.http.get("/v1/site", headers={"Authorization": f"Bearer guess-{number}"})
    eventually(lambda: sum(entry["count"] for entry in logged(gallery, "failed-key")) == 101)
    first, *rest = logged(gallery, "failed-key")
    assert (first["actor"], first["cause"]) == ("key1", "revoked")
    assert len(rest) < 10
    assert "guess" not in str(rest)


@sqlite_only
def test_refusals_that_were_only_counted_are_logged_as_the_service_stops(new_service):
    service = new_service(epsilon=50)
    with TestClient(create_app(service)) as http:
        for _ in range(5):
            http.get("/v1/site")
    assert [entry["count"] for entry in logged(service.gallery, "failed-key")] == [1, 4]
