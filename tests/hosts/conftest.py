"""One site and one service for all of these tests, which hurt them in turn."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from threading import Event

import pytest
import yaml

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.config import Policy
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.runtime import cluster
from cityguard_ray.serving.client import Client
from tests import s3
from tests.hosts import namespaces
from tests.hosts.site import ROOT, Site
from tests.serving.load import Load, fill

ROUNDS = range(int(os.environ.get("CITYGUARD_ROUNDS", 1)))
_figures = []


class Service:
    """A load on each worker's own address, and a `Client` that has both addresses."""

    def __init__(self, site, gallery, image):
        self.site, self.gallery, self.image = site, gallery, image
        self.loads = {
            host: Load(gallery, f"http://{host.address}:8000", image, host.name, timeout=10)
            for host in site.workers
        }

    def deploy(self, **changes):
        config = yaml.safe_load((ROOT / "serve_configs/cpu-cluster.yaml").read_text())
        config["http_options"]["host"] = "0.0.0.0"
        small = {"max_replicas": 2, "encoder_cpus": 1, "shard_cpus": 0.25}
        config["applications"][0]["args"] |= {"gallery": self.gallery.path, **small, **changes}
        self.site.dashboard("PUT", "/api/serve/applications/", json=config)

    def until_whole(self):
        self.site.until_deployed()
        for load in self.loads.values():
            load.until_healthy()

    @contextmanager
    def loaded(self):
        with ExitStack() as stack:
            self.pause = stack.close
            for load in self.loads.values():
                stack.enter_context(load.running(pause=0.4, seconds=1800 * len(ROUNDS)))
            yield

    @contextmanager
    def watched(self, fault, first, survivors):
        """Yield the searches of a `Client` that begins at `first`, and note the figures."""
        loads = sorted(self.loads.values(), key=lambda load: load is not self.loads[first])
        searches, stop, began = [], Event(), time.monotonic()

        def search(client):
            while not stop.wait(0.4):
                started = time.monotonic()
                try:
                    outcome = "partial" if client.search(self.image, "p")["partial"] else "whole"
                except CityGuardError as error:
                    outcome = str(error)
                searches.append((started, time.monotonic(), outcome))

        with (
            Client([each.url for each in loads], loads[0].key) as client,
            ThreadPoolExecutor() as pool,
        ):
            client.budget()
            searching = pool.submit(search, client)
            try:
                yield searches
            finally:
                stop.set()
            searching.result()
        direct = [s for host in survivors for s in self.loads[host].searches if s[1] > began]
        _figures.append([fault, *_summary(direct, began), *_summary(searches, began)])


def _summary(searches, began):
    """How many were not whole, and the longest time without a whole answer."""
    ends = sorted([began, *(end for _, end, outcome in searches if outcome == "whole")])
    gap = max((later - earlier for earlier, later in pairwise(ends)), default=0)
    return f"{len(searches) - len(ends) + 1} of {len(searches)}", f"{gap:.1f}"


def pytest_terminal_summary(terminalreporter):
    heads = ["fault", "not whole, on healthy nodes", "longest gap, s", "through Client", "gap, s"]
    for row in [heads, ["---"] * 5, *_figures] * bool(_figures):
        terminalreporter.line(f"| {' | '.join(row)} |")


@pytest.fixture(scope="session")
def bucket(tmp_path_factory):
    if not namespaces.is_isolated():
        pytest.skip("`make test-hosts` runs these, as root and in a network namespace of their own")
    namespaces.make_bridge()
    with s3.bucket(tmp_path_factory.mktemp("s3"), namespaces.HUB) as uri:
        yield uri


@pytest.fixture(scope="session")
def site(bucket, tmp_path_factory):
    """Its processes end with the PID namespace that the tests run in."""
    started = Site(tmp_path_factory.mktemp("hosts"))
    started.start_databases()
    started.start_cluster()
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": started.token}
    with cluster.environment({"CITYGUARD_SECRET": started.secret, **token}):
        yield started


@pytest.fixture(scope="session")
def service(site, bucket, model_folder, city):
    policy = Policy(epsilon=50)
    gallery = create_gallery(f"{bucket}/g", model_folder, policy, dim=32, store_url=site.store)
    fill(gallery, 100)
    (started := Service(site, gallery, city.source(0)[0].read_bytes())).deploy()
    site.until_deployed()
    with started.loaded():
        yield started


@pytest.fixture(scope="session")
def city_uri(bucket, city_folder):
    return s3.upload(city_folder, f"{bucket}/city")
