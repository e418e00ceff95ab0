"""Steady traffic to a service that is being hurt, with a note of all that it acknowledged."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import httpx
from sqlalchemy import select

from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import audit, keys
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.upkeep import integrity
from cityguard_ray.library.gallery import Gallery
from tests.builders import held, spent, stored, tracks, unit_vectors
from tests.processes import eventually

PREFIX = "a-private-name-"


def fill(gallery, size):
    """Camera `fixed` gets a record in each of two shards, so a whole answer has both."""
    fixed = [records.Track(f"fixed{n}", "fixed", None, "") for n in range(2)]
    records.add(gallery, fixed + tracks(size), unit_vectors(size + 2, gallery.config.dim))


class Load:
    """Several loads, each with a `name`, may use one gallery."""

    def __init__(self, gallery, url, image, name="load", timeout=30):
        self.gallery, self.url, self.image, self.name = gallery, url, image, name
        self.key = keys.create_key(gallery, name, "admin", budget=1e6, quota=10**9)
        self.receipts, self.searches = [], []  # The latter has each one's start, end and outcome.
        self.added, self.erasing, self.erased = set(), set(), set()
        self.seen, self._numbers = Counter(), count()
        headers = {"Authorization": f"Bearer {self.key}"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)

    @contextmanager
    def running(self, writing=True, pause=0.1, seconds=1800):
        stop, deadline = threading.Event(), time.monotonic() + seconds

        def repeat(step):
            while not stop.wait(pause) and time.monotonic() < deadline:
                step()

        with ThreadPoolExecutor() as pool:
            steps = [pool.submit(repeat, step) for step in [self._search] + [self._write] * writing]
            try:
                yield self
            finally:
                stop.set()
        for step in steps:
            step.result()

    def until(self, *outcomes):
        """Wait until each outcome has been seen a few more times."""
        before = self.seen.copy()
        eventually(lambda: all(self.seen[name] >= before[name] + 2 for name in outcomes))

    def until_healthy(self):
        eventually(lambda: self.call("GET", "/healthz"))
        self.until("added", "erased", "embedded", "whole")

    def assert_nothing_lost(self):
        gallery = Gallery.open(self.gallery.path)
        kept, epsilon = stored(gallery).keys(), gallery.policy.epsilon
        assert self.added - self.erasing <= kept
        assert not self.erased & kept
        assert {spent(gallery, name, self.name) for name in self.added} == {epsilon}
        assert {spent(gallery, r.track, r.camera) for r in held(gallery)} == {epsilon}
        key = keys.authenticate(gallery, self.key)
        assert keys.budget_of(gallery, key)["spent"] >= epsilon * self.seen["embedded"]
        logged = {entry["id"]: entry["hash"] for entry in audit.entries(gallery.store)}
        assert len(self.receipts) >= self.seen["whole"] + self.seen["partial"] > 0
        assert [each for each in self.receipts if logged.get(each["id"]) != each["hash"]] == []
        integrity.verify(gallery)
        journalled = {name for line, _ in gallery.store.journal.read(0) for name in line.spent}
        with gallery.store.read() as db:
            assert set(db.scalars(select(schema.ledger.c.account))) == journalled

    def call(self, method, route, image=None, **fields):
        """The reply if it is a success, and otherwise None."""
        files = image and {"image": image}
        try:
            reply = self.http.request(method, route, files=files, data=fields)
        except httpx.TransportError:
            self.seen["unreachable"] += 1
            return None
        self.seen[reply.status_code] += 1
        assert not reply.is_client_error or reply.status_code == 404, reply.text
        return reply if reply.is_success else None

    def _write(self):
        number = next(self._numbers)
        name = f"{PREFIX}{self.name}-{number}"
        if self.call("POST", "/v1/records", self.image, track=name, camera=self.name):
            self.added.add(name)
            self.seen["added"] += 1
        if number % 2:
            self.erasing.add(name)
            if (
                reply := self.call("DELETE", f"/v1/records/{name}?purpose=load")
            ) and name in self.added:
                self.receipts.append(reply.json()["receipt"])
                self.erased.add(name)
                self.seen["erased"] += 1
        elif self.call("POST", "/v1/embed", self.image + bytes(number)):
            self.seen["embedded"] += 1

    def _search(self):
        added, erased = self.added.copy(), self.erased.copy()
        asked = {"purpose": "load", "k": 1000, "cameras": f"fixed,{self.name}"}
        started, outcome = time.monotonic(), "failed"
        if reply := self.call("POST", "/v1/search", self.image, **asked):
            found = {match["track"] for match in reply.json()["matches"]}
            assert not found & erased
            if not reply.json()["partial"] and len(found) < 1000:
                assert found >= {"fixed0", "fixed1"} | (added - self.erasing)
            self.receipts.append(reply.json()["audit"])
            self.seen[outcome := "partial" if reply.json()["partial"] else "whole"] += 1
        self.searches.append((started, time.monotonic(), outcome))
