"""`cityguard serve` under load, while its parts are killed, stopped, filled and damaged."""

import json
import os
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import keys
from cityguard_ray.ingest.provision import create_gallery
from tests.builders import all_bytes, stored
from tests.processes import assert_all_end, assert_private, command, eventually
from tests.servers import free_port
from tests.serving.load import PREFIX, Load, fill

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]


@contextmanager
def serving(gallery, port, *options):
    with command("serve", gallery.path, "--port", port, *options) as server:
        assert json.loads(server.stdout.readline())["url"]
        yield server


def replicas(server, deployment):
    found = []
    for process in server.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (f"cityguard:{deployment}" in " ".join(process.cmdline()))
    return found


def kill_everything(server):
    processes = [server, *server.children(recursive=True)]
    home = assert_private(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert_all_end(processes)
    logs = all_bytes(home)
    shutil.rmtree(home)
    return logs


def test_on_postgresql_nothing_acknowledged_is_lost(model_folder, city, postgres, tmp_path):
    policy, port = Policy(epsilon=50, index="ivf-pq"), free_port()
    gallery = create_gallery(
        tmp_path / "g", model_folder, policy, dim=32, store_url=postgres.new_database()
    )
    fill(gallery, 2400)
    load = Load(gallery, f"http://127.0.0.1:{port}", city.source(0)[0].read_bytes())
    with load.running():
        with serving(gallery, port, "--max-replicas", 1) as server:
            load.until_healthy()

            (shard,) = replicas(server, "Shard0")
            shard.suspend()  # A dead one may be replaced before any search has given up on it.
            load.until("partial")
            shard.kill()
            load.until_healthy()

            (encoder,) = replicas(server, "Api")
            encoder.kill()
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
            logs = kill_everything(server)

        assert b"Shard 0 is not answering" in logs
        vector = stored(gallery)["fixed0"]
        for private in (load.key, PREFIX, repr(load.image[-60:-30])[2:-1], f"{vector[0]:.8f}"):
            assert private.encode() not in logs
        with serving(gallery, port, "--max-replicas", 1):
            load.until_healthy()
    load.assert_nothing_lost()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder]).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_on_sqlite_a_full_disk_and_a_damaged_snapshot_lose_nothing(model_folder, city, small_disk):
    policy, port = Policy(epsilon=50, index="ivf-pq"), free_port()
    gallery = create_gallery(small_disk / "g", model_folder, policy, dim=32)
    fill(gallery, 2400)
    load = Load(gallery, f"http://127.0.0.1:{port}", city.source(0)[0].read_bytes())
    snapshot = gallery.path / "snapshots/0-of-2.safetensors"
    with serving(gallery, port, "--max-replicas", 1) as server:
        eventually(snapshot.exists)
        (shard,) = replicas(server, "Shard0")
        shard.kill()
        os.truncate(snapshot, 1000)
        # An erasure would delete the file, so writing starts once the new shard has read it.
        with load.running(writing=False):
            load.until("whole")
            eventually(lambda: snapshot.exists() and snapshot.stat().st_size > 1000)

        with load.running():
            load.until_healthy()
            with (small_disk / "filler").open("wb", buffering=0) as filler:

                def refusing():
                    with suppress(OSError):  # Emptying SQLite's log frees a little now and then.
                        while filler.write(bytes(4096)):
                            pass
                    return load.seen[503] > refusals + 10

                refusals = load.seen[503]
                eventually(refusing)
            (small_disk / "filler").unlink()
            load.until_healthy()
            assert not load.seen[500]
            kill_everything(server)
    load.assert_nothing_lost()


def test_a_flood_is_batched_or_refused_and_replicas_come_and_go(model_folder, city, tmp_path):
    gallery = create_gallery(tmp_path / "g", model_folder, Policy(epsilon=50, shards=1), dim=32)
    key, port = keys.create_key(gallery, "flood", "search", quota=10**9), free_port()
    images, outcomes, stop = (
        [city.source(0)[0].read_bytes(), b"no image"],
        Counter(),
        threading.Event(),
    )
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Bearer {key}"},
        timeout=120,
        trust_env=False,
    )

    def flood(number):
        bad, deadline = number % 8 == 0, time.monotonic() + 240
        while not stop.is_set() and time.monotonic() < deadline:
            files = [("image", images[bad])] * 4
            reply = client.post("/v1/search", files=files, data={"purpose": "flood"})
            outcomes[bad, reply.status_code] += 1
            stop.wait(float(reply.headers["retry-after"]) if reply.status_code == 503 else 0)

    with serving(gallery, port, "--max-replicas", 2, "--idle-seconds", 3) as server:
        with ThreadPoolExecutor(80) as pool:
            floods = pool.map(flood, range(80))
            try:
                eventually(lambda: len(replicas(server, "Api")) == 2 and outcomes[False, 503])
            finally:
                stop.set()
            list(floods)
        assert outcomes.keys() - {(True, 503)} == {(False, 200), (False, 503), (True, 400)}
        lines = (line.rpartition(" ") for line in client.get("/metrics").text.splitlines())
        metrics = {name: value for name, _, value in lines}
        assert float(metrics["cityguard_batch_size_sum"]) > 1.5 * float(
            metrics["cityguard_batch_size_count"]
        )
        eventually(lambda: len(replicas(server, "Api")) == 1)
