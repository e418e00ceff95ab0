from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cityguard_ray.data.cameras import Camera, CameraMap
from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery import flows, records
from cityguard_ray.gallery.flows import FlowQuery, Route, Sightings, crossings, private_flows
from cityguard_ray.gallery.info import gallery_info
from tests.builders import unit_vectors

STREET = CameraMap(cameras={name: Camera(x=100 * n, y=0) for n, name in enumerate("abc")})
ROUTE = Route("a", "b", 1, 3)


def test_the_matching_is_maximum_where_a_greedy_one_would_fall_short():
    leaving = Sightings(np.zeros(2), np.array([[1, 1], [1, 0]]))
    arriving = Sightings(np.full(2, 2), np.array([[1, 0], [0, 0.6]]))
    assert crossings(leaving, arriving, ROUTE, 0.5) == 2


@given(st.integers(0, 10**6))
def test_one_track_moves_a_count_by_at_most_one(seed):
    rng = np.random.default_rng(seed)
    sides = [Sightings(np.sort(rng.uniform(0, 6, 8)), unit_vectors(8, 3, seed + n)) for n in (0, 1)]
    whole = crossings(*sides, ROUTE, 0.1)
    for side, gone in np.ndindex(2, 8):
        fewer = list(sides)
        fewer[side] = Sightings(*(np.delete(a, gone, axis=0) for a in vars(sides[side]).values()))
        assert whole - crossings(*fewer, ROUTE, 0.1) in (0, 1)


def test_flows_are_counted_noised_charged_once_and_refused_over_budget(bare_gallery, monkeypatch):
    gallery = bare_gallery(mechanism="none", camera_map=STREET, flow_budget=1001)
    for camera, delay, people in (("a", 0, 30), ("b", 80, 20), ("c", 81, 20)):
        seen = [records.Track(f"{camera}{n}", camera, 500.0 * n + delay, "") for n in range(people)]
        records.add(gallery, seen, unit_vectors(people))
    query = FlowQuery(0, 1e6, 1000, threshold=0.9)
    sharp = private_flows(gallery, query)
    assert {f["from"] + f["to"]: f["count"] for f in sharp["flows"]} == {
        "ab": 20,
        "ba": 0,
        "bc": 0,
        "cb": 0,
    }
    assert sharp["sensitivity"] == 4
    noisy = [
        private_flows(gallery, replace(query, epsilon=0.001, until=1e6 + n)) for n in range(20)
    ]
    assert len({str(reply["flows"]) for reply in noisy}) > 5
    monkeypatch.setattr(flows, "exact_counts", lambda *_: pytest.fail("computed"))
    assert private_flows(gallery, replace(query, epsilon=0.001, until=1e6 + 3)) == noisy[3]
    with pytest.raises(BudgetError):
        private_flows(gallery, replace(query, epsilon=1))
    assert gallery_info(gallery)["flows_spent"] == pytest.approx(1000.02)
