"""What the service must not tell: counts to impostors, and one person's request to another."""

import json

import pytest

from cityguard_ray.gallery.governance import keys
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.serving.http import pages


@pytest.fixture
def new_store():
    return lambda: None


def test_metrics_need_a_key_that_may_know_counts(start, monkeypatch):
    api = start(epsilon=50)
    monitor, revoked = api.key("monitor"), api.key("monitor")
    keys.revoke_key(api.service.gallery, "key2")

    def scrape(headers):
        reply = api.http.get("/metrics", headers=headers)
        return reply.status_code, "cityguard_shard_records{" in reply.text

    assert scrape(monitor) == (200, True)
    assert scrape({"Authorization": ""}) == scrape(revoked) == (401, False)
    assert scrape(api.key("aggregate")) == (403, False)
    assert api.http.get("/v1/cameras", headers=monitor).status_code == 403

    def store_is_down(*_):
        raise StoreUnavailableError

    monkeypatch.setattr(pages, "authenticate", store_is_down)
    lines = api.http.get("/metrics", headers=monitor).text.splitlines()
    assert [line for line in lines if line[0] != "#"] == ["cityguard_store_up 0.0"]


def test_an_export_holds_nobody_else_s_purpose_and_says_what_it_leaves_out(start):
    api = start(epsilon=500)
    api.post("subjects/search", purpose="request 30 from Ada")
    found = api.post("subjects/search", purpose="request 31").json()
    asked = {"records": [found["matches"][0]["id"]], "purpose": "request 31"}
    export = api.http.post("/v1/subjects/export", json=asked).json()
    assert [access["purpose"] for access in export["accesses"]] == [None, "request 31"]
    assert "does not log their results" in export["warnings"][0]
    assert "purposes of other requests" in export["warnings"][1]
    after = export["accesses"][0]["entry"] - 1
    (entry,) = api.http.get("/v1/audit", params={"after": after, "limit": 1}).json()["entries"]
    assert entry["purpose"] == "request 30 from Ada"

    api.service.gallery.configured(log_results=True)
    api.post("search", purpose="looking for Ada")
    export = api.http.post("/v1/subjects/export", json=asked).json()
    assert len(export["accesses"]) == 4 and "Ada" not in json.dumps(export)
    assert "only for the time" in export["warnings"][0]
