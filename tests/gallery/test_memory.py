from dataclasses import astuple

import faiss
import numpy as np
import pytest

from cityguard_ray.gallery.search import memory
from cityguard_ray.gallery.search.memory import Filter, ShardMemory
from cityguard_ray.gallery.search.part import Part
from cityguard_ray.gallery.store.clock import DAY
from cityguard_ray.scoring.weights import TransitWeights
from tests.builders import unit_vectors

SIZE = 30_000
FILTERS = [
    Filter(),
    Filter(cameras=("0", "1", "2", "3")),
    Filter(cameras=("7",), since=500, until=700),
    Filter(since=10, until=13),
    Filter(cameras=("absent",)),
]
needs_gpu = pytest.mark.skipif(not faiss.get_num_gpus(), reason="FAISS finds no GPU")


@pytest.mark.parametrize("kind", ["exact", "hnsw", "ivf-pq", pytest.param("gpu", marks=needs_gpu)])
def test_every_index_gives_k_matches_under_any_filter_and_none_that_is_erased(kind):
    vectors, numbers = unit_vectors(SIZE).astype(np.float16), np.arange(SIZE)
    held, live, queries = ShardMemory(16), np.ones(SIZE, bool), unit_vectors(10, seed=1)
    cameras, (part,) = (numbers % 8).astype(str), held.parts
    for rows in np.split(numbers, [SIZE - 2000]):
        held.append(rows, cameras[rows].tolist(), rows.tolist(), vectors[rows], rows)
        if not part.index:
            part.build_index(kind)
    for erased in ([], numbers[::41], numbers[::3]):
        held.erase(erased)
        live[erased] = False
        for where in FILTERS:
            passing = live & (numbers >= (where.since or 0)) & (numbers < (where.until or SIZE))
            passing &= np.isin(cameras, where.cameras or cameras)
            found = wanted = 0
            for query, hits in zip(
                queries, held.search(queries, 10, where, [None] * 10), strict=True
            ):
                scores = vectors.astype(np.float32) @ query
                best = numbers[passing][np.argsort(-scores[passing])[:10]]
                assert len(hits.records) == len(best)
                assert passing[hits.records].all()
                assert hits.scores == pytest.approx(scores[hits.records], abs=1e-5)
                found, wanted = found + np.isin(best, hits.records).sum(), wanted + len(best)
            assert found >= 0.95 * wanted
    assert (part.kind, len(held.copies(part)[0])) == (kind, live.sum())


def test_expired_and_pruned_records_are_neither_found_nor_in_the_cohort():
    held, vectors, numbers = ShardMemory(16), unit_vectors(100), range(100)
    held.append(numbers, ["a"] * 100, numbers, vectors, ages=numbers)
    held.erase([50], below=10)
    for cutoff, left in ((0, 89), (30, 69), (0, 89)):
        (hits,) = held.search(vectors[:1], 100, Filter(), [None], cutoff)
        assert hits.searched.records == len(hits.records) == left
        assert set(held.cohort(95, cutoff).records) == set(hits.records)


TIMES = np.arange(1000) * DAY / 100
VECTORS = unit_vectors(1000)
CAMERAS = np.array(["a", "b", "c", None] * 250, object)


def filled(order, page=50):
    """A hundred records a day, for ten days. Their numbers follow `order`."""
    held = ShardMemory(16)
    for numbers in np.arange(1000).reshape(-1, page):
        rows = order[numbers]
        held.append(numbers, CAMERAS[rows], TIMES[rows], VECTORS[rows], TIMES[rows])
    return held


@pytest.fixture
def days(monkeypatch):
    monkeypatch.setattr(memory, "FULL", 100)
    return filled(np.arange(1000))


def test_a_search_reads_only_the_parts_of_its_period(days, monkeypatch):
    read, nearest = [], Part.nearest
    monkeypatch.setattr(Part, "nearest", lambda p, *asked: read.append(p) or nearest(p, *asked))
    (hits,) = days.search(VECTORS[:1], 200, Filter(since=3 * DAY, until=4 * DAY), [None])
    assert (len(days.parts), read) == (10, [days.parts[3]])
    assert sorted(hits.records) == list(range(300, 400))


def test_expiry_drops_whole_parts_and_leaves_the_others_as_they_are(days):
    later = days.parts[3:]
    days.erase([], below=300)
    assert days.parts == later
    assert not any(part.erased for part in later)


@pytest.mark.parametrize("order", [np.arange(1000), np.random.default_rng(0).permutation(1000)])
def test_parts_answer_as_one_does_in_whatever_order_records_came(order, monkeypatch):
    whole = filled(order)
    monkeypatch.setattr(memory, "FULL", 100)
    parted = filled(order)
    for part in [part for part in parted.parts if parted.is_overfull(part)]:
        parted.replace(part, parted.copies(part), parted.last_record)
    parted = ShardMemory.restored(*parted.dump())
    assert (len(whole.parts), len(parted.parts)) == (1, 10)
    # The last query's nearest all lie in one part, which must be asked again.
    crowd = np.arange(1000, 1060), ["a"] * 60, [DAY] * 60, VECTORS[[7] * 60] * 0.99, [DAY] * 60
    weights = [None, TransitWeights("a", 2 * DAY - 60, {"b": (np.log(900), 0.5)}), None]
    for held in (whole, parted):
        held.append(*crowd)
        held.erase(range(0, 1000, 9))
    for where in (Filter(), Filter(("a", "b"), 1.5 * DAY, 7.2 * DAY)):
        found = (held.search(VECTORS[5:8], 50, where, weights) for held in (whole, parted))
        for one, other in zip(*found, strict=True):
            assert one.scores == pytest.approx(other.scores, abs=1e-6)
            assert astuple(one.searched) == pytest.approx(astuple(other.searched))
    assert set(whole.cohort(64).records) == set(parted.cohort(64).records)
