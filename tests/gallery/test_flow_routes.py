"""The default pairs, and the corrections that come from the model's card."""

import json
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from cityguard_ray.data.cameras import Camera, CameraMap
from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.flows import FlowQuery, flow_series, private_flows
from cityguard_ray.gallery.flows.routes import Streets
from cityguard_ray.library.gallery import Gallery
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.privacy.scores import ScoreCalibration
from tests.builders import manifest_of, unit_vectors

# People walk a, b, c, though c is nearer to both a and b than they are to each other.
PLACES = {"a": (0, 0), "b": (120, 0), "c": (60, 40)}
MAP = CameraMap(cameras={name: Camera(x=x, y=y) for name, (x, y) in PLACES.items()})
QUERY = FlowQuery(0, 20_000, 1000)


def crowd(size, seed):
    """Half go on from b to c, a fifth stop on the way, and their looks vary."""
    rng, seen = np.random.default_rng(seed), []
    for person in range(size):
        time = rng.uniform(0, 18_000)
        for camera, walk in zip("abc"[: 2 + person % 2], (100, 60, 0), strict=False):
            seen.append((person, camera, time))
            time += walk * rng.lognormal(0, 0.15) + (rng.random() < 0.2) * rng.uniform(200, 900)
    people, cameras, times = map(list, zip(*seen, strict=True))
    vectors = unit(unit_vectors(size, 16, seed)[people] + rng.normal(0, 0.15, (len(seen), 16)))
    labelled = manifest_of(identity=list(map(str, people)), camera=cameras, time=times)
    return replace(labelled, camera_map=MAP), vectors.astype(np.float32)


@pytest.fixture(scope="module")
def prior():
    return TransitPrior.fit(crowd(1000, seed=1)[0])


def pairs(streets):
    return {route.start + route.end for route in streets.routes(QUERY)}


def test_the_prior_adds_the_routes_that_the_map_misses_but_only_on_its_own_site(prior):
    neighbours = {"ac", "ca", "bc", "cb"}
    assert prior.onward == {"a": {"b": (1, 1)}, "b": {"c": (0.5, 1)}}
    assert pairs(Streets(MAP, TransitPrior(pairs={}))) == neighbours
    assert pairs(Streets(MAP, prior, MAP)) == {*neighbours, "ab"}
    assert pairs(Streets(None, prior)) == {"ab", "bc"}
    assert pairs(Streets(None, TransitPrior(pairs=prior.pairs))) == {"ab", "ba", "bc", "cb"}
    elsewhere = CameraMap(cameras=MAP.cameras | {"b": Camera(x=150, y=0)})
    assert pairs(Streets(elsewhere, prior, MAP)) == neighbours


def test_counts_are_corrected_for_misses_stops_and_chance_from_other_people_s_facts(
    prior, tmp_path
):
    known, vectors = crowd(600, seed=1)
    cosines, people = vectors @ vectors.T, known.text("identity")
    same = people[:, None] == people
    different, own = (
        np.histogram(cosines[np.triu(kind, 1)], 400, (-1, 1))[0] for kind in (~same, same)
    )
    (model := tmp_path / "model").mkdir()
    (model / "model.json").write_text(json.dumps({"transit": prior.model_dump()}))
    config = GalleryConfig(
        policy=Policy(mechanism="none", flow_budget=3000),
        fingerprint="",
        dim=16,
        camera_map=MAP,
        record_scores=ScoreCalibration.fit(different, same=own),
    )
    gallery, (today, vectors) = Gallery.create(tmp_path / "g", config, model), crowd(1500, seed=2)
    seen = list(zip(today.text("identity"), today.text("camera"), today.times, strict=True))
    records.add(gallery, [records.Track(*each, "") for each in seen], vectors)
    legs = [(a[1] + b[1], b[2] - a[2]) for a, b in pairwise(seen) if a[0] == b[0]]

    def assert_near(tables, longest=np.inf):
        true = Counter(pair for pair, gap in legs if gap <= longest)
        for pair in ("ab", "bc"):
            flows = [f for table in tables for f in table["flows"] if f["from"] + f["to"] == pair]
            assert sum(flow["count"] for flow in flows) == pytest.approx(true[pair], rel=0.06)

    reply = private_flows(gallery, QUERY)
    assert reply["flows"][0]["found"] < 0.8
    assert reply["left_out"] == [["b", "a"]]
    assert "not counted: b to a." in reply["warnings"][-1]
    assert_near([reply])
    assert_near(flow_series(gallery, QUERY, "1h")["periods"])
    assert_near([private_flows(gallery, replace(QUERY, max_seconds=180))], longest=180)
    gallery.store.close()
