import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from cityguard_ray.data.cameras import Camera, CameraMap
from cityguard_ray.errors import BudgetError, InputError, TooLargeError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.flows import FlowQuery, crossings as matching, private_flows
from cityguard_ray.gallery.flows.counting import Tally
from cityguard_ray.gallery.flows.crossings import Route, Sightings, crossings
from cityguard_ray.gallery.info import gallery_info
from tests.builders import logged, sqlite_only, unit_vectors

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
    monkeypatch.setattr(Tally, "exact", lambda *_: pytest.fail("computed"))
    assert private_flows(gallery, replace(query, epsilon=0.001, until=1e6 + 3)) == noisy[3]
    with pytest.raises(BudgetError):
        private_flows(gallery, replace(query, epsilon=1))
    assert gallery_info(gallery)["flows_spent"] == pytest.approx(1000.02)
    assert sum(e.get("epsilon", 0) for e in logged(gallery, "flows")) == pytest.approx(1000.02)


@given(st.integers(0, 10**6))
def test_the_flow_is_as_large_as_scipy_s_matching(seed):
    rng = np.random.default_rng(seed)
    a, b = (Sightings(np.sort(rng.uniform(0, 9, n)), unit_vectors(n, 3, seed + n)) for n in (9, 14))
    gaps = b.times - a.times[:, None]
    graph = sparse.csr_array((a.vectors @ b.vectors.T >= 0.2) & (gaps >= 1) & (gaps <= 3))
    assert crossings(a, b, ROUTE, 0.2) == (maximum_bipartite_matching(graph) >= 0).sum()


def test_too_many_possible_crossings_are_refused(monkeypatch):
    monkeypatch.setattr(matching, "MAX_EDGES", 40)
    with pytest.raises(TooLargeError, match="shorter period"):
        crossings(*(Sightings(np.full(10, at), np.ones((10, 1))) for at in (0, 2)), ROUTE, 0)


@sqlite_only
def test_mistakes_are_refused_before_the_charge_and_another_order_is_a_free_repeat(bare_gallery):
    gallery = bare_gallery(epsilon=5, camera_map=STREET, retention_days=10)
    now = time.time()
    query = FlowQuery(now - 3600, now, 1, (("a", "b"), ("c", "b")), threshold=0.5)
    for change, cause in (
        ({"pairs": (("a", "B "),)}, "nearest is 'b'"),
        ({"since": now + 60, "until": now + 120}, "future"),
        ({"since": 0, "until": 1}, "keeps nothing"),
    ):
        with pytest.raises(InputError, match=cause):
            private_flows(gallery, replace(query, **change))
    first = private_flows(gallery, query, actor="Planning")["flows"]
    again = private_flows(gallery, replace(query, epsilon=1.0, pairs=query.pairs[::-1]))["flows"]
    assert (again, gallery_info(gallery)["flows_spent"]) == (first[::-1], 1)
    paid, free = logged(gallery, "flows")
    assert (paid["actor"], paid["epsilon"], paid["pairs"]) == (
        "Planning",
        1,
        [["a", "b"], ["c", "b"]],
    )
    assert "epsilon" not in free


@sqlite_only
@pytest.mark.parametrize(("threshold", "true"), [(0.2, 0), (0.7, 0), (0.7, 150)])
def test_the_truth_lies_within_both_errors_whatever_impostors_add(bare_gallery, threshold, true):
    gallery, rng = bare_gallery(mechanism="none", flow_budget=100), np.random.default_rng(0)
    times, people = rng.uniform(0, 9000, 1200), unit_vectors(1200)
    times[600:][:true], people[600:][:true] = times[:true] + 60, people[:true]
    seen = [records.Track(str(n), "ab"[n >= 600], at, "") for n, at in enumerate(times)]
    records.add(gallery, seen, people)
    (flow,) = private_flows(gallery, FlowQuery(0, 1e4, 100, (("a", "b"),), threshold))["flows"]
    assert flow["chance"] > 5
    assert abs(flow["count"] - true) <= min(flow["error"] + flow["matching_error"], 45)
