"""The service under load, while its parts are killed, stopped, filled and damaged.

A start takes most of a minute, so the tests on SQLite share one `cityguard serve`, which the last
of them kills. The two starts that follow are in this process, each on a cluster of its own.
"""

import json
import os
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.upkeep import changes
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.runtime import cluster, leftovers
from cityguard_ray.serving.server import running
from tests.builders import all_bytes, stored
from tests.processes import assert_all_end, assert_private, command, eventually
from tests.servers import free_port
from tests.serving.load import PREFIX, Load, fill

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    """An ordinary folder, where this user may mount nothing."""
    folder = tmp_path_factory.mktemp("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder])
    yield folder
    if folder.is_mount():
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def served(model_folder, city, small_disk):
    gallery = create_gallery(
        small_disk / "g", model_folder, Policy(epsilon=50, index="ivf-pq"), dim=32
    )
    fill(gallery, 2400)
    port = free_port()
    load = Load(gallery, f"http://127.0.0.1:{port}", city.source(0)[0].read_bytes())
    options = (
        "--port",
        port,
        "--max-replicas",
        2,
        "--idle-seconds",
        3,
        "--shards-in",
        "deployments",
    )
    with command("serve", gallery.path, *options) as server:
        assert json.loads(server.stdout.readline())["url"] == load.url
        yield SimpleNamespace(server=server, load=load, port=port)


def replicas(server, deployment):
    found = []
    for process in server.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (f":{deployment}" in " ".join(process.cmdline()))
    return found


def balancers(server):
    return [process for process in server.children() if process.name() == "haproxy"]


def kill_everything(server):
    processes = [server, *server.children(recursive=True)]
    home = leftovers.Claim(assert_private(processes))  # Or any other command would clear it.
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert_all_end(processes)
    logs = all_bytes(home.folder)
    home.remove()
    return logs


def assert_nothing_private(logs, load):
    vector = stored(load.gallery)["fixed0"]
    for private in (load.key, PREFIX, repr(load.image[-60:-30])[2:-1], f"{vector[0]:.8f}"):
        assert private.encode() not in logs


def test_a_flood_is_batched_or_refused_and_replicas_come_and_go(served):
    load, outcomes, stop = served.load, Counter(), threading.Event()

    def flood(number):
        bad, deadline = number % 8 == 0, time.monotonic() + 240
        files = [("image", b"no image" if bad else load.image)] * 4
        while not stop.is_set() and time.monotonic() < deadline:
            reply = load.http.post("/v1/search", files=files, data={"purpose": "p"}, timeout=120)
            outcomes[bad, reply.status_code] += 1
            stop.wait(float(reply.headers["retry-after"]) if reply.status_code == 503 else 0)

    with ThreadPoolExecutor(80) as pool:
        floods = pool.map(flood, range(80))
        try:
            eventually(lambda: len(replicas(served.server, "Api")) == 2 and outcomes[False, 503])
        finally:
            stop.set()
        list(floods)
    assert outcomes.keys() - {(True, 503)} == {(False, 200), (False, 503), (True, 400)}
    lines = (line.rpartition(" ") for line in load.http.get("/metrics").text.splitlines())
    sizes = {name: float(value) for name, _, value in lines if name.startswith("cityguard_batch")}
    assert sizes["cityguard_batch_size_sum"] > 1.5 * sizes["cityguard_batch_size_count"]
    eventually(lambda: len(replicas(served.server, "Api")) == 1)


def test_a_stopped_shard_is_passed_over_and_its_damaged_snapshot_is_rebuilt(served):
    load = served.load
    snapshot = load.gallery.path / "snapshots/0-of-2.safetensors"
    eventually(snapshot.exists)
    (shard,) = replicas(served.server, "Shard0")
    with load.running(writing=False):  # An erasure would delete the file.
        shard.suspend()  # A dead one may be replaced before any search has given up on it.
        load.until("partial")
        os.truncate(snapshot, 1000)
        shard.kill()
        load.until("whole")
        eventually(lambda: snapshot.exists() and snapshot.stat().st_size > 1000)


def test_the_number_of_shards_changes_under_load_and_no_answer_lacks_one(served):
    with (load := served.load).running():
        load.until_healthy()
        before = load.seen.copy()
        changes.configure(load.gallery, {"shards": 1})
        eventually(lambda: len(replicas(served.server, "Shard")) == 1)
        load.until_healthy()
    assert (load.seen - before).keys() <= {200, "added", "erased", "embedded", "whole"}


def test_requests_go_round_the_python_proxy_and_nothing_listens_beyond_loopback(served):
    (proxy,) = (p for p in served.server.children(True) if "ProxyActor" in " ".join(p.cmdline()))
    assert len(balancers(served.server)) == 1
    assert_private([served.server, *served.server.children(recursive=True)])
    proxy.suspend()
    try:
        assert served.load.call("POST", "/v1/search", served.load.image, purpose="p")
    finally:
        proxy.resume()


def test_a_full_disk_refuses_writes_until_there_is_room(served, small_disk):
    if not small_disk.is_mount():
        pytest.skip("filling a disk needs the right to mount a small one")
    with (load := served.load).running():
        load.until_healthy()
        before = load.seen.copy()
        with (small_disk / "filler").open("wb", buffering=0) as filler:

            def refusing():
                with suppress(OSError):  # Emptying SQLite's log frees a little now and then.
                    while filler.write(bytes(4096)):
                        pass
                return load.seen[503] > before[503] + 10

            eventually(refusing)
        (small_disk / "filler").unlink()
        load.until_healthy()
    assert not load.seen[500]


def test_on_sqlite_a_killed_service_starts_again_and_has_lost_nothing(served):
    with (load := served.load).running():
        load.until_healthy()
        logs = kill_everything(served.server)
    assert b"Shard 0 is not answering" in logs
    assert_nothing_private(logs, load)
    with running(load.gallery.path, port=served.port, max_replicas=1), load.running():
        load.until_healthy()
    load.assert_nothing_lost()


def test_on_postgresql_nothing_acknowledged_is_lost(model_folder, city, postgres, tmp_path):
    policy, url = Policy(epsilon=50, index="ivf-pq"), postgres.new_database()
    gallery = create_gallery(tmp_path / "g", model_folder, policy, dim=32, store_url=url)
    fill(gallery, 2400)
    assert not cluster.is_connected()
    with running(gallery.path, port=0, max_replicas=1) as url:
        with (load := Load(gallery, url, city.source(0)[0].read_bytes())).running():
            load.until_healthy()
            assert not replicas(psutil.Process(), "Shard")
            (encoder,), (balancer,) = replicas(psutil.Process(), "Api"), balancers(psutil.Process())
            encoder.kill()
            balancer.kill()
            assert_all_end([encoder])
            load.until_healthy()

            postgres.stop()
            try:
                errors = load.seen[500]
                load.until(503)
                assert "cityguard_store_up 0.0" in load.call("GET", "/metrics").text
            finally:
                postgres.start()
            load.until_healthy()
            assert load.seen[500] == errors
        assert_nothing_private(all_bytes(cluster.private_folder()), load)
    load.assert_nothing_lost()
