"""Tests that start Ray. Each start takes most of a minute, so each one checks several things."""

import json
import select
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
import yaml

from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import audit, keys
from cityguard_ray.ingest.add import add_data
from cityguard_ray.library.gallery import Gallery, create_gallery
from cityguard_ray.model.folder import load_model
from cityguard_ray.runtime import cluster, leftovers
from cityguard_ray.serving.client import Client
from tests.builders import TINY
from tests.processes import assert_all_end, assert_private, command, wait_for_checkpoint


@pytest.fixture
def unused_proxy(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        yield
        assert not select.select([proxy], [], [], 0)[0], "a call between replicas went to a proxy"


def test_the_service_equals_the_library_and_two_replicas_never_overspend(
    cli, model_folder, encoder, city, tmp_path, unused_proxy
):
    gallery = create_gallery(tmp_path / "gallery", model_folder, Policy(epsilon=50), dim=32)
    admin = keys.create_key(gallery, "admin", "admin")
    limited = keys.create_key(gallery, "limited", "search", budget=10 * 50)
    queries = city.split("query")
    image = queries.source(0)[0]
    with command("serve", gallery.path, "--port", 0, "--min-replicas", 2) as server:
        url = json.loads(server.stdout.readline())["url"]
        assert httpx.get(f"{url}/healthz", trust_env=False).status_code == 200
        started = server.children(recursive=True)
        home = assert_private(started)
        assert sum("cityguard:Api" in " ".join(process.cmdline()) for process in started) == 2

        add_data(gallery, encoder, city.split("gallery"))
        found = cli("search", image, "--url", url, "--key", admin, "--purpose", "test", "-k", 15)
        with Gallery.open(gallery.path) as in_process:
            expected = in_process.search(image, "test", k=15)["matches"]
        best = [match["track"] for match in expected]
        assert [match["track"] for match in found["matches"]] == best
        scores = [match["score"] for match in expected]
        assert [match["score"] for match in found["matches"]] == pytest.approx(scores, abs=1e-4)
        cli("search", image, "--url", url, "--key", "wrong", "--purpose", "test", status=2)
        (large := tmp_path / "large.jpg").write_bytes(image.read_bytes() + bytes(15 << 20))
        again = cli("search", large, "--url", url, "--key", admin, "--purpose", "test", "-k", 15)
        assert [match["track"] for match in again["matches"]] == best

        def spend(number):
            own, outcomes = [queries.source(number)[0]], []
            with Client(url, limited) as client, Client(url, admin) as ingester:
                for name, call in (
                    ("embed", lambda: client.embed(own)),
                    ("add", lambda: ingester.add(own, "contested/..", "gate")),
                ):
                    with suppress(BudgetError):
                        call()
                        outcomes.append(name)
            return outcomes

        with ThreadPoolExecutor(32) as pool:
            granted = Counter(name for outcomes in pool.map(spend, range(32)) for name in outcomes)
        assert granted == {"embed": 10, "add": 1}
        with Client(url, limited) as client, Client(url, admin) as ingester:
            assert client.budget()["spent"] == 500
            assert ingester.erase("contested/..") == {"erased": 1}
        assert audit.verify(gallery.store).problem is None

        server.send_signal(signal.SIGINT)
        assert server.wait(120) == 0
    assert_all_end(started)
    assert not home.exists()


@pytest.fixture(scope="module")
def shared_cluster():
    with cluster.connect(cpus=3):
        yield


def test_a_killed_run_leaves_no_process_and_resumes_to_the_same_model(
    cli, city_folder, tmp_path, request
):
    config = tmp_path / "tiny.yaml"
    config.write_text(yaml.safe_dump({"recipe": "demo", **TINY, "epochs": 9, "sampler.steps": 12}))
    train = ["train", city_folder, "--config", config, "--workers", 2, "--no-export", "--out"]
    with command(*train, tmp_path / "broken") as trainer:
        wait_for_checkpoint(tmp_path / "broken", trainer)
        started = trainer.children(recursive=True)
        home = assert_private(started)
        trainer.kill()
    assert_all_end(started)
    leftovers.clear_temporary()
    assert not home.exists()
    assert not (tmp_path / "broken/model").exists()
    before = json.loads((tmp_path / "broken/history.json").read_text())["epochs"]
    assert len(before) < 9

    request.getfixturevalue("shared_cluster")
    resumed = cli("train", city_folder, "--out", tmp_path / "broken", "--resume", "--no-export")
    unbroken = cli(*train, tmp_path / "unbroken")
    assert resumed["epochs"][0]["seconds"] == before[0]["seconds"]
    assert load_model(resumed["model"]).fingerprint == load_model(unbroken["model"]).fingerprint


def test_the_demo(cli, shared_cluster, tmp_path):
    settings = [part for name, value in TINY.items() for part in ("--set", f"{name}={value}")]
    result = cli("demo", "--out", tmp_path / "demo", "--people", 40, *settings)
    assert result["queries"] == 10
    assert result["records"] == pytest.approx(30, abs=3)  # The passages, as the tracker saw them.
    assert result["rank1_without_noise"] > result["rank1_before_adapting"]
    assert (tmp_path / "demo/site/report/index.html").is_file()
    assert result["rank1_with_times"] > 0.25
