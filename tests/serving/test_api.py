import tempfile
from dataclasses import dataclass

import numpy as np
import pytest
from fastapi.testclient import TestClient

from cityguard_ray.gallery import keys, records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.shard import Shard
from cityguard_ray.serving.api import create_app
from cityguard_ray.serving.ingest import add_data
from cityguard_ray.serving.provision import create_gallery
from cityguard_ray.serving.service import Service
from tests.builders import stored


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


@pytest.fixture
def start(tmp_path, model_folder, encoder, city):
    """The real routes, store and shards, without Ray."""

    def serve(**policy):
        gallery = create_gallery(tmp_path / "gallery", model_folder, Policy(**policy), dim=32)
        add_data(gallery, encoder, city.split("gallery"))

        def searcher(shard):
            async def search(*arguments):
                return shard.search(*arguments)

            return search

        service = Service(gallery, encoder, [searcher(Shard(gallery, n, 2)) for n in range(2)])
        running = Running(
            service, TestClient(create_app(service)), city.split("query").source(0)[0].read_bytes()
        )
        running.http.headers.update(running.key())
        return running

    return serve


def test_a_record_is_searchable_at_once_and_gone_once_deleted(start):
    api, name = start(mechanism="none"), "a/b ?'; DROP TABLE records"
    fields = {"track": name, "camera": "gate", "time": "2026-05-04T10:00:00+02:00"}
    assert api.post("records", **fields).json() == {
        "track": name,
        "epsilon": None,
        "duplicate": False,
    }
    assert api.post("records", **fields).json()["duplicate"]
    assert api.post("records", **fields | {"camera": "other"}).status_code == 409
    best = api.post("search", purpose="test", k=1000).json()["matches"]
    assert len(best) == 41
    assert (best[0]["track"], best[0]["time"], best[0]["match"]) == (
        name,
        "2026-05-04T08:00:00Z",
        True,
    )
    assert best[0]["score"] == pytest.approx(1, abs=1e-3)
    assert best[-1]["match"] is False
    assert best[-1]["probability"] < 0.1 < 0.9 < best[0]["probability"]
    assert api.http.delete("/v1/records/" + name.replace("?", "%3F")).json() == {"erased": 1}
    assert name not in [m["track"] for m in api.post("search", purpose="test").json()["matches"]]


def test_http_and_disk_give_the_same_vector_and_know_each_other_s_tracks(start, city):
    api, rows = start(mechanism="none"), city.split("gallery").take(np.arange(1))
    gallery = api.service.gallery
    add_data(gallery, api.service.encoder, rows.with_text("track", ["disk"]))
    fields = {
        "images": [rows.source(0)[0].read_bytes()],
        "camera": rows.text("camera")[0],
        "time": rows.times[0],
    }
    assert api.post("records", track="disk", **fields).json()["duplicate"]
    api.post("records", track="http", **fields)
    assert stored(gallery)["http"] == pytest.approx(stored(gallery)["disk"], abs=1e-3)


def test_filters_and_the_transit_prior(start, city):
    api, query = start(epsilon=100), city.split("query")
    narrow = api.post(
        "search", purpose="test", cameras="cam01, cam02", since="2026-05-04T09:00Z", k=50
    ).json()
    assert {m["camera"] for m in narrow["matches"]} == {"cam01", "cam02"}
    assert min(m["time"] for m in narrow["matches"]) > "2026-05-04T09"
    camera, time = query.text("camera")[0], query.times[0]
    plain = api.post("search", purpose="test", camera=camera).json()["matches"]
    timed = api.post("search", purpose="test", camera=camera, time=time).json()["matches"]
    assert all(m["score"] == m["similarity"] for m in plain)
    assert any(m["score"] > m["similarity"] for m in timed)
    assert [m["score"] for m in timed] == sorted((m["score"] for m in timed), reverse=True)


def test_each_role_opens_only_its_own_routes(start):
    api = start(epsilon=5)
    window = {"since": 0, "until": "2030-01-01", "epsilon": 0.1}
    calls = {
        "search": lambda h: api.post("search", headers=h, purpose="test"),
        "ingest": lambda h: api.post("records", headers=h, track="t", camera="c"),
        "aggregate": lambda h: api.http.post("/v1/flows", headers=h, json=window),
        "audit": lambda h: api.http.get("/v1/audit", headers=h),
    }
    for role in [*calls, "admin"]:
        key = api.key(role)
        statuses = {needed: call(key).status_code for needed, call in calls.items()}
        assert statuses == {needed: 200 if role in (needed, "admin") else 403 for needed in calls}
    assert api.http.delete("/v1/records/t", headers=api.key("search")).status_code == 403
    for header in ("", "Bearer wrong", "Basic abc"):
        assert {call({"Authorization": header}).status_code for call in calls.values()} == {401}
    assert (
        api.http.post("/v1/flows", data=window).json()
        == api.http.post("/v1/flows", json=window).json()
    )


@pytest.mark.parametrize("route", ["embed", "search"])
def test_releases_are_charged_once_and_refused_before_any_encoding(start, route, monkeypatch):
    api = start(epsilon=50, query_epsilon=4)
    key, other = api.key("search", budget=9), [api.image + b"\0"]
    first = api.post(route, headers=key, purpose="test").json()
    assert api.post(route, headers=key, purpose="again").json() == first
    assert api.post(route, other, key, purpose="test").json() != first
    monkeypatch.setattr(api.service.encoder, "features", lambda *_: pytest.fail("encoded"))
    refused = api.post(route, [api.image + b"\1"], key, purpose="test")
    assert (refused.status_code, refused.json()["type"]) == (403, "urn:cityguard:budget-spent")
    budget = api.http.get("/v1/budget", headers=key).json()
    assert (budget["spent"], budget["remaining"]) == (8, 1)
    assert api.http.get("/v1/audit").json()["entries"][-1]["action"] == "refused"


def test_the_gallery_s_budget_binds_all_keys_together(start):
    api = start(epsilon=5, gallery_budget=10)
    assert [api.post("embed", headers=api.key()).status_code for _ in range(3)] == [200, 200, 403]


def test_a_gallery_without_noise_releases_no_vector(start):
    assert start(mechanism="none").post("embed").status_code == 403


def test_searches_are_free_but_limited_and_audited(start):
    api = start(epsilon=50)
    key = api.key("search", quota=2)
    replies = [api.post("search", headers=key, purpose=f"case {n}") for n in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert int(replies[2].headers["retry-after"]) > 0
    assert api.http.get("/v1/budget", headers=key).json()["spent"] == 0
    first = api.http.get("/v1/audit", params={"limit": 4}).json()
    rest = api.http.get("/v1/audit", params={"after": first["next"]}).json()
    assert [(e["actor"], e["purpose"]) for e in rest["entries"]] == [
        ("key1", "case 0"),
        ("key1", "case 1"),
    ]
    assert "case 1" in api.http.get("/v1/audit", params={"format": "csv"}).text


def test_bad_requests_get_problem_documents_and_change_nothing(start):
    api = start(epsilon=50)
    chunked = iter(
        [b"--b\r\nContent-Disposition: form-data; name=image; filename=a\r\n\r\n", bytes(17 << 20)]
    )
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    for reply, status, word in [
        (api.post("records", [api.image, b"no image"], track="t", camera="c"), 400, "Image 2"),
        (api.post("records", track="t" * 600, camera="c"), 400, "track"),
        (api.post("records", track="t", camera="c", time="soon"), 400, "time"),
        (api.post("search"), 422, "purpose"),
        (api.post("search", purpose=" "), 400, "purpose"),
        (api.post("search", purpose="a\0"), 400, "control"),
        (api.post("search", purpose="p", k=0), 400, "k is 0"),
        (api.post("search", purpose="p", false_match_rate="nan"), 400, "false_match_rate"),
        (api.post("search", [api.image] * 65, purpose="p"), 413, "64"),
        (api.post("search", [bytes(17 << 20)], purpose="p"), 413, "MiB"),
        (api.http.post("/v1/search", content=chunked, headers=multipart), 413, "MiB"),
        (api.http.post("/v1/search", content=api.image), 422, "image"),
        (api.http.post("/v1/flows", json={"since": 0, "until": 1, "epsilon": -1}), 400, "epsilon"),
        (api.http.post("/v1/flows", json=[]), 422, "body"),
        (api.http.get("/v1/nothing"), 404, "Not Found"),
    ]:
        assert (reply.status_code, reply.headers["content-type"]) == (
            status,
            "application/problem+json",
        )
        assert word in reply.json()["detail"]
    assert records.count(api.service.gallery) == 40


def test_a_large_upload_never_touches_the_disk(start, monkeypatch):
    api = start(epsilon=50)
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda _: pytest.fail("spooled"))
    assert api.post("search", [api.image + bytes(3 << 20)], purpose="test").status_code == 200


def test_an_answer_that_lacks_a_shard_says_so(start):
    async def dead(*_):
        raise ConnectionError

    api = start(epsilon=50)
    assert api.http.get("/healthz").status_code == 200
    assert "/v1/search" in api.http.get("/openapi.json").json()["paths"]
    api.service.shards[0] = dead
    reply = api.post("search", purpose="test", k=100).json()
    assert (reply["partial"], len(reply["matches"])) == (True, 20)
    assert api.http.get("/healthz").status_code == 503
    api.service.shards[1] = dead
    assert api.post("search", purpose="test").status_code == 503
