"""What keeps a search going when a copy, a replica or an address fails."""

import asyncio
import json
import re
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from cityguard_ray.errors import CityGuardError, InputError, TooLargeError
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.serving import addresses, service
from cityguard_ray.serving.client import Client
from cityguard_ray.serving.executor import Executor
from cityguard_ray.serving.http import gate
from cityguard_ray.serving.metrics import Recorder
from cityguard_ray.serving.replicas import fanout
from tests.builders import sqlite_only
from tests.processes import eventually
from tests.servers import free_port


def test_a_silent_or_failing_copy_costs_one_short_wait(monkeypatch):
    asked = []

    def copy(name, outcome):
        async def call(*_):
            asked.append(name)
            if outcome is None:
                await asyncio.Event().wait()
            return outcome()

        return call

    async def answers(*copies):
        asked.clear()
        shard = fanout.Copies(copies)
        return [await shard([], 0) for _ in range(6)]

    monkeypatch.setattr(fanout, "HEDGE_SECONDS", 0.02)
    for trouble in (None, lambda: 1 / 0):
        assert asyncio.run(answers(copy("well", str), copy("ill", trouble))) == [""] * 6
        assert asked.count("ill") == 1
    asyncio.run(answers(copy("one", str), copy("other", str)))
    assert asked.count("one") == asked.count("other") == 3
    with pytest.raises(ZeroDivisionError):
        asyncio.run(answers(copy("one", lambda: 1 / 0), copy("other", lambda: 1 / 0)))


@pytest.fixture
def answering(monkeypatch):
    """Starts a server that gives these statuses in turn, and returns its URL and its requests."""

    def start(*statuses):
        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                self.rfile.read(int(self.headers.get("content-length", 0)))
                seen.append(self.path)
                if status := statuses[min(len(seen), len(statuses)) - 1]:  # 0 hangs up.
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps({"detail": f"status {status}"}).encode())

            do_GET = do_POST = do_DELETE = answer

        seen, server = [], stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}", seen

    monkeypatch.setattr(addresses, "_PAUSES", (0.01, 0.01))
    with ExitStack() as stack:
        yield start


def test_a_client_moves_on_to_the_next_address_and_stays_there(answering):
    (busy, refused), (well, served) = answering(503), answering(0, 200)
    with Client(f"127.0.0.1:{free_port()}, {busy},{well}", "key") as client:
        assert client.search(b"image", "p") == client.budget() == {"detail": "status 200"}
        assert client.url == f"http://{well}"
    assert (len(refused), served) == (2, ["/v1/search", "/v1/search", "/v1/budget"])


def test_a_client_never_repeats_a_refusal_or_what_may_have_erased_or_recounted(answering):
    for status, call, error, message in (
        (400, lambda client: client.budget(), InputError, "status 400"),
        (429, lambda client: client.budget(), CityGuardError, "status 429"),
        (0, lambda client: client.erase("t1"), CityGuardError, "may have taken effect"),
        (503, lambda client: client.erase_records("p", tracks=["t"]), CityGuardError, "status 503"),
        (0, lambda client: client.flows(0, 1, 1, recount=True), CityGuardError, "may have taken"),
    ):
        url, seen = answering(status, 200)
        with Client([f"127.0.0.1:{free_port()}", url], "key") as client:
            with pytest.raises(error, match=message):
                call(client)
            assert len(seen) == 1


def test_a_search_that_misses_its_deadline_is_refused_and_counted(start, monkeypatch):
    async def stuck(*_):
        await asyncio.Event().wait()

    api = start(epsilon=50)
    monkeypatch.setattr(gate, "SEARCH_SECONDS", 0.1)
    monkeypatch.setattr(api.service, "search", stuck)
    reply = api.post("search", purpose="p")
    assert (reply.status_code, "no answer within 0.1 s" in reply.json()["detail"]) == (503, True)
    assert "cityguard_timed_out_requests_total 1.0" in api.http.get("/metrics").text


def test_a_replica_is_ready_only_while_it_reaches_the_store(start, monkeypatch):
    def lost():
        raise StoreUnavailableError

    api = start(epsilon=50)
    monkeypatch.setattr(service, "READY_SECONDS", 1.5)
    eventually(lambda: api.http.get("/readyz").is_success)
    with monkeypatch.context() as patch:
        patch.setattr(api.service.gallery.store, "require_level", lost)
        eventually(lambda: api.http.get("/readyz").status_code == 503, 30)
    eventually(lambda: api.http.get("/readyz").is_success, 30)


def test_totals_outlive_a_replica_and_hold_every_metric_that_the_alerts_use(start):
    api = start(epsilon=50)
    other = Recorder(api.service.gallery.store)
    for _ in range(2):
        other.batches.observe(3)
        other.flush()
    other.flush()
    api.post("search", purpose="p")
    text = api.http.get("/metrics").text
    assert "cityguard_batch_size_count 3.0\ncityguard_batch_size_sum 7.0" in text
    assert re.search(r'cityguard_replicas\{node=".*"\} 2\.0', text)
    files = Path(__file__).parents[2].glob("deploy/monitoring/*")
    used = {name for file in files for name in re.findall(r"cityguard_\w+", file.read_text())}
    assert len(used) > 8 and [name for name in used if name not in text] == []


@sqlite_only
def test_long_work_runs_in_a_process_that_its_time_limit_ends(bare_gallery):
    async def attempts(executor):
        assert await executor(records.count, None) == 0
        with pytest.raises(InputError, match="cannot change"):
            await executor(lambda gallery: gallery.configured(epsilon=1), None)
        with pytest.raises(TooLargeError, match="took over"):
            await executor(lambda _: threading.Event().wait(), 0.3)
        assert await executor(camera_status.footage, 60) == {}

    asyncio.run(attempts(Executor(str(bare_gallery(epsilon=1).path))))
