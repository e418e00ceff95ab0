import asyncio
import io
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import pytest
from PIL import Image, ImageFile
from prometheus_client.parser import text_string_to_metric_families

from cityguard_ray.data.imaging.images import ImageError
from cityguard_ray.errors import BudgetError, InputError
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.gallery.governance import keys
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.ingest.add import add_data
from cityguard_ray.library.requests import Request, Search, Sighting, Stored
from cityguard_ray.serving.http import gate
from cityguard_ray.serving.replicas import fanout
from tests.builders import stored
from tests.processes import eventually


def test_a_record_is_searchable_at_once_and_gone_once_deleted(start):
    api, name = start(mechanism="none"), "a/b ?'; DROP TABLE records"
    fields = {"track": name, "camera": "gate", "time": "2026-05-04T10:00:00+02:00"}
    assert api.post("records", **fields).json() == {
        "track": name,
        "epsilon": None,
        "duplicate": False,
    }
    assert api.post("records", **fields).json()["duplicate"]
    assert api.post("records", **fields | {"time": "2026-05-04T08:01Z"}).status_code == 409
    best = api.post("search", purpose="test", k=1000).json()["matches"]
    assert len(best) == 41
    assert (best[0]["track"], best[0]["time"], best[0]["match"]) == (
        name,
        "2026-05-04T08:00:00Z",
        True,
    )
    assert best[0]["score"] == pytest.approx(1, abs=0.03)  # The query's camera is inferred.
    assert best[-1]["match"] is False
    assert best[-1]["confidence"] < 0.1 < 0.9 < best[0]["confidence"]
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
    assert max(m["score"] for m in timed) != max(m["score"] for m in plain)
    assert [m["score"] for m in timed] == sorted((m["score"] for m in timed), reverse=True)


def test_each_role_opens_only_its_own_routes(start):
    api = start(epsilon=5)
    window = {"since": 0, "until": "2030-01-01", "epsilon": 0.1}
    calls = {
        "search": lambda h: api.post("search", headers=h, purpose="test"),
        "ingest": lambda h: api.post("records", headers=h, track="t", camera="c"),
        "aggregate": lambda h: api.http.post("/v1/flows", headers=h, json=window),
        "officer": lambda h: api.post("subjects/search", headers=h, purpose="test"),
        "audit": lambda h: api.http.get("/v1/audit", headers=h),
    }
    for role in [*calls, "admin"]:
        key = api.key(role)
        statuses = {needed: call(key).status_code for needed, call in calls.items()}
        opened = calls if role == "admin" else [role, *["audit"] * (role == "officer")]
        assert statuses == {needed: 200 if needed in opened else 403 for needed in calls}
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
    first, again, another = (
        api.post(route, images, key, purpose="test").json() | {"audit": None}
        for images in (None, None, other)
    )
    assert first == again != another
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
        (api.post("records", track=["t", "u"], camera="c"), 400, "2 times"),
        (api.post("search", purpose="p", x=1, y=1), 400, "all of x"),
        (api.post("search", purpose="p", x=900, y=0, w=5, h=5), 400, "outside"),
        (api.post("search", purpose="p", x="nan", y=0, w=5, h=5), 400, "finite"),
        (api.post("search", purpose="p", track="nobody"), 400, "'nobody'"),
        (api.post("search", purpose="p", record="7"), 400, "id"),
        (api.http.post("/v1/search", data={"purpose": "p"}), 400, "image"),
        (api.post("search"), 422, "purpose"),
        (api.post("search", purpose=" "), 400, "purpose"),
        (api.post("search", purpose="a\0"), 400, "control"),
        (api.post("search", purpose="p", k=0), 400, "k is 0"),
        (api.post("search", purpose="p", false_match_rate="nan"), 400, "false_match_rate"),
        (api.post("search", [api.image] * 65, purpose="p"), 413, "64"),
        (api.post("search", [bytes(17 << 20)], purpose="p"), 413, "MiB"),
        (api.http.post("/v1/search", content=chunked, headers=multipart), 413, "MiB"),
        (api.http.post("/v1/search", content=api.image), 422, "purpose"),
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
    alive, api.service.shards.shards[0] = api.service.shards.shards[0], dead
    reply = api.post("search", purpose="test", k=100).json()
    assert (reply["partial"], len(reply["matches"])) == (True, 20)
    assert api.http.get("/healthz").status_code == 503
    assert 'cityguard_shard_up{shard="0"} 0.0' in api.http.get("/metrics").text
    api.service.shards.shards[1] = dead
    assert api.post("search", purpose="test").status_code == 503
    api.service.shards.shards[0] = alive
    eventually(lambda: api.post("search", purpose="test").status_code == 200)


def test_a_silent_shard_is_waited_for_only_once(start, monkeypatch):
    async def silent(queries, _):
        asked.append(len(queries))
        await asyncio.Event().wait()

    api, asked = start(epsilon=50), []
    monkeypatch.setattr(fanout, "_PATIENCE_SECONDS", 0.2)
    api.service.shards.shards[0] = silent
    assert all(api.post("search", purpose="test").json()["partial"] for _ in range(3))
    assert sum(asked) == 1


def pipeline_of(service):
    service.use(Shard(service.gallery, 0, 1))
    return service.pipeline


def test_in_one_group_each_request_succeeds_or_fails_alone(new_service, city):
    pipeline = pipeline_of(new_service(epsilon=50))
    gallery, frames = pipeline.gallery, [city.source(row)[0].read_bytes() for row in (0, 1, 50)]
    key = keys.authenticate(gallery, keys.create_key(gallery, "k", "search", quota=3))

    def request(seen, key=key, **options):
        return Request.to_search(gallery, key, [Search(seen, "p", **options)])

    group = [
        request(Sighting(frames[:2], "cam01"), k=3),
        request(Sighting([b"no image"])),
        request(Sighting(frames[:1]), stored=Stored(["nobody"])),
        request(Sighting(frames[2:], "cam02"), where=Filter(("cam01",))),
        request(Sighting(frames[2:])),
        request(Sighting(frames[1:2]), key=None),
    ]
    outcomes = pipeline.search(group)
    errors = {n: type(each) for n, each in enumerate(outcomes) if isinstance(each, Exception)}
    assert errors == {1: ImageError, 2: InputError, 4: keys.QuotaError}
    for number in (0, 3, 5):
        ((alone,),) = pipeline.search([Request.to_search(gallery, None, group[number].searches)])
        together = {match["id"]: match["score"] for match in outcomes[number][0]["matches"]}
        assert together == pytest.approx({m["id"]: m["score"] for m in alone["matches"]}, abs=1e-2)


def test_in_one_group_a_budget_is_not_spent_twice(new_service, city):
    pipeline = pipeline_of(new_service(epsilon=50, query_epsilon=50))
    gallery = pipeline.gallery
    key = keys.authenticate(gallery, keys.create_key(gallery, "k", "search", budget=50))
    searches = [Search(Sighting([city.source(row)[0].read_bytes()]), "p") for row in (0, 1)]
    first, second = pipeline.search([Request.to_search(gallery, key, [s]) for s in searches])
    assert (len(first[0]["matches"]), type(second)) == (10, BudgetError)
    assert keys.budget_of(gallery, key)["spent"] == 50


def test_overload_is_refused_at_once_and_the_rest_are_served(start, monkeypatch):
    api, release = start(epsilon=50), threading.Event()
    features = api.service.encoder.features
    monkeypatch.setattr(gate, "MAX_IN_FLIGHT", 4)
    monkeypatch.setattr(
        api.service.encoder, "features", lambda *a: release.wait(60) and features(*a)
    )
    with ThreadPoolExecutor(3) as pool:
        calls = as_completed(pool.submit(api.post, "search", purpose="test") for _ in range(3))
        first = next(calls).result()
        release.set()
        assert [call.result().status_code for call in calls] == [200, 200]
    assert (first.status_code, first.headers["retry-after"]) == (503, "1")
    assert first.headers["content-type"] == "application/problem+json"


def test_too_many_pixels_are_refused_before_decoding(start, monkeypatch):
    api = start(epsilon=50)
    Image.new("1", (5000, 5000)).save(large := io.BytesIO(), "PNG")
    Image.new("1", (7000, 7000)).save(huge := io.BytesIO(), "PNG")
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    for images in ([large.getvalue()] * 2, [huge.getvalue()]):
        assert api.post("search", images, purpose="test").status_code == 413


def test_an_empty_gallery_gives_no_matches(start):
    api = start(epsilon=50)
    records.erase(api.service.gallery, before=2e9)
    reply = api.post("search", purpose="test", camera="cam01", time=0, cameras="cam02").json()
    assert (reply["matches"], reply["partial"]) == ([], False)


def test_matches_link_to_the_video_system(start):
    api = start(mechanism="none", video_url="vms://play?c={camera}&t={epoch}&id={track}")
    api.post("records", track="a&b {time}", camera="gate 1", time=60.5)
    api.post("records", track="untimed", camera="gate 1")
    matches = api.post("search", purpose="test", cameras="gate 1").json()["matches"]
    assert {match["track"]: match["link"] for match in matches} == {
        "a&b {time}": "vms://play?c=gate%201&t=60&id=a%26b%20%7Btime%7D",
        "untimed": None,
    }


def test_metrics_count_by_route_and_hold_nothing_that_a_caller_wrote(start):
    api = start(epsilon=50)
    api.post("search", purpose="secret")
    api.http.delete("/v1/records/secret")
    api.http.request("SECRET", "/v1/secret")
    text = api.http.get("/metrics").text
    assert "secret" not in text.lower()
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    counted = {tuple(s.labels.values()): s.value for s in samples if s.name.endswith("s_count")}
    assert counted[("DELETE", "/v1/records/{track:path}", "200")] == 1
    assert counted[("POST", "/v1/search", "200")] == 1
    assert sum(s.value for s in samples if s.name == "cityguard_shard_records") == 40


def test_a_camera_s_footage_shows_in_the_metrics_but_not_to_a_key_that_only_counts(start):
    api = start(epsilon=50)
    for span in ((0, 60), (90, 120)):
        camera_status.report(api.service.gallery, 'gate "1"', read=span, error="A file is cut.")
    families = text_string_to_metric_families(
        api.http.get("/metrics", headers=api.key("monitor")).text
    )
    shown = {
        sample.labels.get("state", sample.name.removeprefix("cityguard_camera_")): sample.value
        for family in families
        for sample in family.samples
        if sample.labels.get("camera") == 'gate "1"'
    }
    expected = {"failing": 1, "current": 0, "read_until_seconds": 120, "gap_seconds": 30}
    assert shown.items() >= (expected | {"gaps": 1, "errors_total": 2}).items()
    assert shown["lag_seconds"] > 1e9
    assert api.http.get("/v1/cameras").json()["cameras"][-1]["footage"]["gaps"][0]["seconds"] == 30
    counter = api.key("aggregate")
    assert {api.http.get(p, headers=counter).status_code for p in ("/metrics", "/v1/cameras")} == {
        403
    }
    assert "gate " not in api.http.get("/v1/site", headers=counter).text


def test_a_series_its_balance_and_what_was_released(start):
    api = start(epsilon=50)
    key, days = api.key("aggregate"), {"since": "2026-05-04", "until": "2026-05-06"}
    question = days | {"epsilon": 4, "every": "1d", "zone": "Asia/Tokyo"}
    series = api.http.post("/v1/flows/series", headers=key, json=question).json()
    assert [table["since"][5:13] for table in series["periods"]] == ["05-03T15", "05-04T15"]
    assert api.http.get("/v1/flows/released", headers=key).json()["periods"] == series["periods"]
    for period, left in ((days, 6), ({"since": "2026-05-06"}, 10)):
        assert api.http.get("/v1/flows/budget", params=period).json()["remaining"] == left
    assert api.http.post("/v1/flows/series", json=question | {"zone": "Tokio"}).status_code == 400
    other = api.key("search")
    assert api.http.post("/v1/flows/series", headers=other, json=question).status_code == 403
    for route in ("released", "budget"):
        assert api.http.get(f"/v1/flows/{route}", headers=other).status_code == 403


def test_the_docs_page_lists_every_route_and_loads_nothing_remote(start):
    api = start(epsilon=50)
    for page in ("/", "/docs"):
        reply = api.http.get(page)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert "://" not in reply.text
    assert all(path in reply.text for path in api.http.get("/openapi.json").json()["paths"])


def test_the_docs_give_a_meaning_for_every_field(start):
    def unexplained(part):
        if isinstance(part, dict):
            fields = part.get("properties", {}) | {p["name"]: p for p in part.get("parameters", ())}
            yield from (name for name, field in fields.items() if not field.get("description"))
        for inner in part.values() if isinstance(part, dict) else part:
            yield from unexplained(inner) if isinstance(inner, dict | list) else ()

    assert not list(unexplained(start(epsilon=50).http.get("/openapi.json").json()))
