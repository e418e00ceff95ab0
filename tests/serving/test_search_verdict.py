"""The verdict as callers get it: over HTTP, and from the command line."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest

from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import keys
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.ingest.add import add_data
from cityguard_ray.ingest.provision import open_encoder
from cityguard_ray.library.gallery import Gallery, create_gallery
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.model.site import Adaptation
from cityguard_ray.scoring.verdict import NO_THRESHOLD
from cityguard_ray.serving.service import Service
from tests.builders import sqlite_only


def with_card(model_folder, out, **changes):
    model = load_model(model_folder)
    save_model(replace(model, card=model.card.model_copy(update=changes)), out)
    return out


@sqlite_only
def test_the_threshold_follows_the_records_that_were_really_searched(start, city):
    api, stored = start(epsilon=50), city.split("gallery")

    def search(**fields):
        return api.post("search", purpose="test", k=100, false_alarm_rate=0.05, **fields).json()

    whole, narrow = search(), search(cameras="cam01")
    at_camera = set(stored.text("track")[stored.text("camera") == "cam01"])
    assert (whole["searched"], narrow["searched"]) == (40, len(at_camera))
    assert (1 - whole["false_match_rate"]) ** 40 == pytest.approx(0.95)
    assert narrow["threshold"] < whole["threshold"]
    api.http.delete(f"/v1/records/{at_camera.pop()}")
    assert search()["searched"] == 39
    api.service.shards.shards[0] = lambda *_: 1 / 0
    half = search()
    assert half["partial"]
    assert half["searched"] == len(half["matches"]) < 21
    assert search(cameras="nowhere", camera="cam01", time=0)["matches"] == []


@sqlite_only
def test_the_verdict_is_per_search_unless_a_rate_per_comparison_is_given(start, city):
    api, query = start(epsilon=50), city.split("query")
    seen = {"camera": query.text("camera")[0], "time": query.times[0]}
    for fields in ({}, seen, seen | {"false_match_rate": 0.2}):
        reply = api.post("search", purpose="test", k=100, **fields).json()
        expected = 1 - 0.8**40 if "false_match_rate" in fields else 0.05
        assert reply["false_alarm_rate"] == pytest.approx(expected)
        assert reply["warnings"] == []
        for m in reply["matches"]:
            assert m["match"] == (m["score"] >= reply["threshold"]) == (m["confidence"] >= 0.5)
    assert {m["match"] for m in reply["matches"]} == {True, False}
    for bad in ({"false_alarm_rate": 0}, {"false_alarm_rate": 0.1, "false_match_rate": 0.1}):
        assert "false_alarm_rate" in api.post("search", purpose="test", **bad).json()["detail"]
    for unused in ({"time": 0}, {"time": 0, "camera": "new"}):
        *others, warning = api.post("search", purpose="test", **unused).json()["warnings"]
        assert ["'new', is unknown" in other for other in others] == [True] * ("camera" in unused)
        assert "time was not used" in warning


@sqlite_only
def test_the_command_asks_for_a_rate_per_search_and_shows_the_confidence(
    new_service, listen, cli, city
):
    service = new_service(epsilon=50)
    key = keys.create_key(service.gallery, "desk", "search")
    image = city.split("query").source(0)[0]
    search = ("search", image, "--url", listen(service), "--key", key, "--purpose", "test")
    reply = cli(*search)
    assert reply["false_alarm_rate"] == 0.05
    assert cli(*search, "--false-match-rate", 0.01)["false_match_rate"] == 0.01
    printed = cli(*search, as_json=False)
    assert f" {int(100 * reply['matches'][1]['confidence'])}% " in printed
    assert "40 tracks" in printed


def test_a_model_without_a_threshold_warns_everywhere(model_folder, tmp_path, listen, cli, city):
    model, path = with_card(model_folder, tmp_path / "model", scores={}), tmp_path / "gallery"
    created = cli("gallery", "create", path, "--model", model, "--epsilon", 50, as_json=False)
    assert NO_THRESHOLD in created
    assert NO_THRESHOLD in cli("gallery", "info", path)["warnings"]
    gallery = Gallery.open(path)
    add_data(gallery, encoder := open_encoder(gallery), city.split("query"))
    url = listen(
        Service(gallery, encoder, [partial(asyncio.to_thread, Shard(gallery, 0, 1).answer)])
    )
    key = keys.create_key(gallery, "desk", "search")
    search = ("search", city.source(0)[0], "--url", url, "--key", key, "--purpose", "test")
    reply = cli(*search)
    assert reply["warnings"] == [NO_THRESHOLD]
    assert {(m["match"], m["confidence"]) for m in reply["matches"]} == {(None, None)}
    assert NO_THRESHOLD in cli(*search, as_json=False)


def test_an_adapted_model_is_said_to_be_outside_the_guarantee(model_folder, tmp_path, cli):
    site = Adaptation(site="station", layout="manifest", tracks=1200, pairs=9, kept=("centring",))
    model = with_card(model_folder, tmp_path / "model", adaptations=(site,))
    for folder, adapted in ((model, True), (model_folder, False)):
        gallery = create_gallery(tmp_path / str(adapted), folder, Policy(epsilon=50), dim=8)
        info = cli("gallery", "info", gallery.path)
        assert info["adapted_on"] == (["station"] if adapted else None)
        assert ("adapted on" in info["guarantee"]) == adapted
        assert any("1,200 tracks of station" in note for note in info["warnings"]) == adapted
