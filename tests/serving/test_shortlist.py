"""The shortlist, and the scores behind it, as callers get them."""

import asyncio
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from cityguard_ray import Policy, create_gallery
from cityguard_ray.gallery import records
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.add import add_data
from cityguard_ray.library import wording
from tests.builders import sqlite_only, tracks, unit_vectors


@pytest.mark.parametrize(
    ("matches", "shortlist", "words"),
    [
        (1, 5, "1 match, and 4 more to check"),
        (2, 2, "2 matches"),
        (0, 6, "No sure match; check these 6"),
        (0, 1, "No sure match; check this one"),
    ],
)
def test_the_summary(matches, shortlist, words):
    assert wording.summary(matches, shortlist) == words


@sqlite_only
def test_a_reply_says_when_the_list_is_cut_or_would_be_too_long(start):
    api = start(epsilon=3)
    whole, cut = (api.post("search", purpose="test", k=k).json() for k in (40, 2))
    assert (whole["shortlist_status"], whole["advice"]) == ("complete", [])
    assert 10 < whole["shortlist"] == whole["shortlist_needed"] == cut["shortlist_needed"] < 40
    assert (cut["shortlist"], cut["shortlist_status"]) == (2, "cut")
    assert f"has {whole['shortlist']} tracks" in cut["advice"][0]
    records.add(api.service.gallery, tracks(300), unit_vectors(300, 32))
    crowded = api.post("search", purpose="test", camera="cam01").json()
    assert (crowded["shortlist"], crowded["shortlist_needed"]) == (10, None)
    assert crowded["shortlist_status"] == "too_long"
    assert "more pictures, the time" in crowded["advice"][1]
    empty = api.post("search", purpose="test", cameras="nowhere").json()
    assert (empty["shortlist"], empty["summary"]) == (0, "No track was searched")


@sqlite_only
def test_a_record_in_the_query_does_not_use_up_the_shortlist(start):
    api = start(epsilon=20)
    first = api.post("search", purpose="test").json()["matches"][0]["id"]
    again = api.http.post("/v1/search", data={"purpose": "test", "record": first, "k": 40}).json()
    assert again["matches"][0]["id"] == first
    assert again["shortlist"] > sum(match["match"] for match in again["matches"])


@sqlite_only
def test_a_score_depends_on_neither_shards_nor_filters_nor_erased_records(start):
    api = start(epsilon=50)
    gallery = api.service.gallery

    def scores(shards=None, **fields):
        if shards:
            parts = [Shard(gallery, n, shards).answer for n in range(shards)]
            api.service.use([partial(asyncio.to_thread, part) for part in parts])
        reply = api.post("search", purpose="test", k=30, **fields).json()
        return {match["id"]: match["score"] for match in reply["matches"]}

    before = scores()
    records.add(gallery, tracks(700), unit_vectors(700, 32))
    grown = scores()
    records.erase(gallery, before=2000)
    assert scores() == pytest.approx(before, abs=1e-5)
    records.add(gallery, tracks(1400)[700:], unit_vectors(700, 32))
    whole = scores()
    assert whole == pytest.approx(scores(1), abs=1e-5)
    assert whole == pytest.approx(scores(5), abs=1e-5)
    narrow = scores(cameras="cam0")
    assert (shared := {name: whole[name] for name in narrow if name in whole})
    assert {name: narrow[name] for name in shared} == pytest.approx(shared, abs=1e-5)
    assert any(abs(grown[name] - before[name]) > 0.01 for name in grown.keys() & before.keys())


@sqlite_only
def test_a_query_without_a_camera_takes_the_one_that_it_looks_like(new_service, encoder):
    pipeline = new_service(epsilon=50).pipeline
    (model,) = pipeline.models.ready(pipeline.gallery.config.models)
    frames = np.random.default_rng(0).integers(0, 256, (1, *encoder.size, 3), np.uint8)
    model = replace(model, encoder=Encoder(encoder.model))
    network = model.encoder.network
    network.centres = network.centres.clone()
    own = torch.nn.functional.normalize(torch.from_numpy(encoder.features(frames, [""])))
    network.centres[1] = (network.centres[1] + own[0]) / 2
    expected = model.encoder.finish(encoder.features(frames, [""]), network.cameras[1:2])
    inferred, named = model.encode([(frames, ""), (frames, network.cameras[2])])
    assert inferred == pytest.approx(encoder.model.project(expected, 32)[0], abs=1e-4)
    assert named != pytest.approx(inferred, abs=1e-2)


def test_a_subject_request_takes_a_camera_and_a_time(tmp_path, model_folder, encoder, city, cli):
    query = city.split("query")
    with create_gallery(tmp_path / "g", model_folder, Policy(epsilon=50), dim=32) as gallery:
        add_data(gallery, encoder, city.split("gallery"))
    command = ("gallery", "subject", gallery.path, query.source(0)[0], "--purpose", "request")
    placed = (*command, "--camera", query.text("camera")[0])
    plain, timed = cli(*placed), cli(*placed, "--time", query.times[0])
    assert [m["score"] for m in plain["matches"]] != [m["score"] for m in timed["matches"]]
    assert timed["epsilon_total"] == pytest.approx(50 * timed["shortlist"])
    assert cli(*placed, as_json=False).startswith(plain["summary"])
