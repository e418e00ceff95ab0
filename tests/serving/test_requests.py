"""Boxes, stored tracks, batches, warnings and people's rights, over HTTP."""

import io
import json

import pytest
from PIL import Image

from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import keys
from cityguard_ray.serving import client
from tests.builders import logged, spent, sqlite_only


def names(reply):
    return [match["track"] for match in reply["matches"]]


def crops(city, count):
    return [city.split("query").source(2 * row)[0].read_bytes() for row in range(count)]


@sqlite_only
def test_a_box_in_a_frame_finds_what_its_crop_finds(start):
    api, frame = start(epsilon=50), Image.new("RGB", (1000, 800), "green")
    frame.paste(crop := Image.open(io.BytesIO(api.image)), (300, 200))
    frame.save(file := io.BytesIO(), "PNG")
    box = {"x": 300, "y": 200, "w": crop.width, "h": crop.height}
    alone, boxed, whole = (
        api.post("search", images, purpose="test", **fields).json()["matches"]
        for images, fields in ((None, {}), ([file.getvalue()], box), ([file.getvalue()], {}))
    )
    assert alone == boxed != whole


def test_a_stored_track_is_a_query_that_costs_nothing(start):
    api = start(epsilon=50, query_epsilon=4)
    pictured = api.post("search", purpose="test", k=40).json()["matches"]
    last = pictured[-1]
    for field in ({"track": last["track"]}, {"record": last["id"]}):
        reply = api.http.post("/v1/search", data={"purpose": "test", **field}).json()
        assert (reply["matches"][0]["id"], reply["searched"]) == (last["id"], 40)
    assert api.http.get("/v1/budget").json()["spent"] == 4
    both = api.post("search", purpose="test", k=40, record=last["id"]).json()
    assert names(both).index(last["track"]) < 39
    assert logged(api.service.gallery, "search")[-1]["ids"] == [last["id"]]
    api.post("records", track=last["track"], camera="another")
    assert "2 records" in api.post("search", purpose="test", track=last["track"]).json()["detail"]


@sqlite_only
@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"cameras": "CAM01"}, "'CAM01'. The nearest is 'cam01'"),
        ({"cameras": "cam01, cma02"}, "'cma02'. The nearest is 'cam02'"),
        ({"camera": "cam 01"}, "nearest is 'cam01'"),
        ({"since": 9, "until": 1}, "since is not earlier"),
        ({"camras": "cam01"}, "'camras'"),
        ({"cameras": ["cam01,cam02", "north, upper"]}, None),
    ],
)
def test_a_filter_that_may_be_a_mistake_gets_a_warning(start, fields, warning):
    api = start(epsilon=50)
    api.post("records", track="t", camera="north, upper")
    found = api.post("search", purpose="test", **fields).json()["warnings"]
    assert [warning in text for text in found] == [True] * bool(warning)


def test_a_batch_is_its_searches_each_audited_and_counted_or_else_none(start, city):
    api, images = start(epsilon=50), crops(city, 5)
    key, fields = api.key("search", quota=7), {"purpose": "test", "k": 3}
    assert (
        "Image 3" in api.post("search/batch", [*images[:2], b"x"], key, **fields).json()["detail"]
    )
    results = api.post("search/batch", images, key, **fields).json()["results"]
    assert api.post("search/batch", images, key, **fields).status_code == 429
    entries = logged(api.service.gallery, "search")
    assert [result["audit"]["hash"] for result in results] == [entry["hash"] for entry in entries]
    assert len({entry["query"] for entry in entries}) == 5
    assert api.http.get("/v1/budget", headers=key).json()["queries_today"] == 5
    singles = [api.post("search", [image], **fields).json() for image in images]
    assert list(map(names, results)) == list(map(names, singles))


@sqlite_only
def test_a_batch_that_the_budget_cannot_cover_is_not_charged(start, city):
    api = start(epsilon=50, query_epsilon=4)
    key, images = api.key("search", budget=9), crops(city, 3)
    assert api.post("search/batch", images, key, purpose="test").status_code == 403
    assert api.post("search/batch", images[:2] * 2, key, purpose="test").status_code == 200
    assert api.http.get("/v1/budget", headers=key).json()["spent"] == 8


@sqlite_only
def test_the_client_adds_and_searches_in_batches(new_service, listen, city, monkeypatch):
    service, images = new_service(mechanism="none"), crops(city, 5)
    monkeypatch.setattr(client, "_BATCH_IMAGES", 3)
    new = [{"images": [i, i], "track": f"t{n}", "camera": "gate"} for n, i in enumerate(images)]
    new[0] |= {"images": images[0], "time": 60}
    with client.Client(listen(service), keys.create_key(service.gallery, "k", "admin")) as http:
        assert not http.add(**new[2])["duplicate"]
        assert [r["duplicate"] for r in http.add_batch(new)] == [False, False, True, False, False]
        found = http.search_batch(images, "test", k=1, cameras="gate", camera=["gate"] * 5)
        assert list(map(names, found)) == [[f"t{n}"] for n in range(5)]
        assert http.erase("t0", purpose="asked")["receipt"]["id"]
    assert logged(service.gallery, "erase")[0]["purpose"] == "asked"


def test_an_officer_finds_exports_and_erases_a_person_s_records(start):
    api = start(epsilon=500)
    gallery, officer = api.service.gallery, api.key("officer")
    for camera in ("gate", "yard"):
        api.post("records", track="7", camera=camera)
    found = api.post("subjects/search", headers=officer, purpose="request", k=2).json()
    assert (names(found), found["epsilon_total"]) == (["7", "7"], 1000)
    theirs = {"records": [match["id"] for match in found["matches"]], "purpose": "request"}

    def ask(route, **more):
        return api.http.post(f"/v1/{route}", json=theirs | more, headers=officer).json()

    preview = ask("erasures", dry_run=True)
    assert (preview["cameras"], records.count(gallery)) == ({"gate": 1, "yard": 1}, 42)
    export = ask("subjects/export")
    assert (export["epsilon_total"], len(export["records"][0]["embedding"])) == (1000, 32)
    assert [access["action"] for access in export["accesses"]] == ["results", "preview-erasure"]
    assert (ask("erasures")["erased"], spent(gallery, "7", "gate")) == (2, 500)
    assert ask("subjects/export")["status"] == 404
    counts = {c["camera"]: c["records"] for c in api.http.get("/v1/cameras").json()["cameras"]}
    assert (counts["gate"], sum(counts.values())) == (0, 40)


@sqlite_only
def test_who_has_seen_a_track_has_an_answer_once_results_are_logged(start):
    api = start(epsilon=50)
    best, *_, worst = names(api.post("search", purpose="unlogged", k=40).json())
    api.service.gallery.configured(log_results=True)
    api.post("search", purpose="seen", k=1, cameras=[], since=0)

    def purposes(**where):
        return [e["purpose"] for e in api.http.get("/v1/audit", params=where).json()["entries"]]

    assert (purposes(track=best), purposes(track=worst)) == (["seen"], [])
    assert purposes(actor="key0", action="search") == ["unlogged", "seen"]
    first, second = logged(api.service.gallery, "search")
    assert (first["query"], second["since"]) == (second["query"], "1970-01-01T00:00:00Z")
    assert best not in json.dumps(logged(api.service.gallery))
