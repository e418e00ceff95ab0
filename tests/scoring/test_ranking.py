"""Normalised scores and the shortlist, on simulated people of whom some look common."""

from types import SimpleNamespace

import numpy as np
import pytest

from cityguard_ray.data.embeddings import unit
from cityguard_ray.evaluation.simulated_gallery import SimulatedGallery
from cityguard_ray.model.card import ScoreHistogram
from cityguard_ray.privacy.mechanisms import PrivUnit
from cityguard_ray.scoring.shortlist import needed_length
from cityguard_ray.scoring.tables import ScoreTables
from cityguard_ray.scoring.verdict import PER_SEARCH

PEOPLE, DIM = 400, 48
NOISE = PrivUnit(50, DIM)
GREY = np.eye(DIM)[-1]


def looks(rng, count=PEOPLE):
    """A third of them wear one of two common coats."""
    coats = np.eye(DIM)[rng.integers(0, 2, count)] * rng.choice([0, 0, 0.5], (count, 1))
    return unit(unit(rng.normal(size=(count, DIM))) + coats * rng.choice([-1, 1], (count, 1)))


def seen(rng, people):
    return unit(people + 0.13 * rng.normal(size=people.shape)).astype(np.float32)


@pytest.fixture(scope="module")
def tables():
    people = looks(rng := np.random.default_rng(0), 1000)
    cosines, same = seen(rng, people) @ seen(rng, people).T, np.eye(1000, dtype=bool)
    counts = [np.histogram(cosines[kind], 400, (-1, 1))[0].tolist() for kind in (same, ~same)]
    scores = {DIM: ScoreHistogram(same=counts[0], different=counts[1])}
    return ScoreTables.of(SimpleNamespace(scores=scores, adaptations=()), DIM, NOISE)


def searches(tables, queries, clean):
    stored = NOISE.release(clean, np.random.default_rng(1))
    gallery = SimulatedGallery(stored, np.full(len(clean), ""), np.zeros(len(clean)), tables)
    return [gallery.search(query, stored @ query) for query in queries.astype(np.float32)]


def test_the_shortlist_holds_nine_in_ten_and_the_card_foresees_the_misses(tables):
    people = looks(rng := np.random.default_rng(2))
    found = searches(tables, seen(rng, people), seen(rng, people))
    listed = [n in each.records[: each.shortlist] for n, each in enumerate(found)]
    matched = [n in each.records[each.verdict.matches] for n, each in enumerate(found)]
    assert 0.87 < np.mean(listed) < 0.99
    assert np.mean(matched) < 0.7
    assert 1 - np.mean(matched) == pytest.approx(tables.misses(PER_SEARCH, PEOPLE), abs=0.1)
    lengths = np.array([each.shortlist for each in found])
    assert np.median(lengths[matched]) <= 2 < 5 <= np.median(lengths[np.logical_not(matched)])


@pytest.mark.parametrize("grey_share", [0, 0.2, 0.5])
def test_false_alarms_hold_by_day_and_at_night(tables, grey_share):
    rng = np.random.default_rng(3)
    queries, clean = (seen(rng, looks(rng)) for _ in range(2))
    if grey_share:
        queries = unit(queries + 0.6 * GREY)
        clean = unit(clean + 0.6 * GREY * (rng.random((PEOPLE, 1)) < grey_share))
    found = searches(tables, queries, clean)
    alarms = np.mean([each.verdict.matches.any() for each in found])
    by_cosine = np.mean([each.similarities.max() > each.threshold for each in found])
    if grey_share:
        assert alarms < 0.1 < 0.25 < by_cosine
    else:
        assert 0.02 < alarms < 0.075


@pytest.mark.parametrize("impostors", [60, 2000])
def test_one_persons_many_tracks_do_not_hide_each_other(tables, impostors):
    rng, matched, by_cosine = np.random.default_rng(4), 0, 0
    crowd = seen(rng, looks(rng, impostors))
    for person in looks(rng, 12):
        tracks, query = seen(rng, np.tile(person, (25, 1))), seen(rng, person[None])
        (found,) = searches(tables, query, np.r_[tracks, crowd])
        own = found.records < 25
        matched += found.verdict.matches[own].sum()
        by_cosine += (found.similarities[own] > found.threshold).sum()
    assert matched > 0.8 * by_cosine > 30


@pytest.mark.parametrize("size", [1, 2, 3, 4, 11])
@pytest.mark.parametrize("calibrated", [True, False])
def test_a_tiny_gallery_still_finds_a_copy(tables, size, calibrated):
    clean = looks(np.random.default_rng(5), size)
    (found,) = searches(tables if calibrated else None, clean[:1], clean)
    assert np.isfinite(found.scores).all()
    assert (found.records[0], found.needed) == (0, 1)
    assert found.verdict.matches.tolist() == [calibrated] + [False] * (size - 1)


@pytest.mark.parametrize(
    ("deviates", "searched", "matches", "needed"),
    [
        ([], 0, 0, 0),
        ([6, 2, 2], 1000, 1, 1),
        ([9, 4, 2], 1000, 1, 2),  # A second track is listed, though the first stands out.
        ([1] * 25, 25, 0, 23),
        ([1] * 120, 120, 0, None),
        ([4] * 5, 10**6, 0, None),  # So many others together outweigh them.
        ([0] * 20, 20, 20, 20),
    ],
)
def test_the_length_of_a_shortlist(deviates, searched, matches, needed):
    assert needed_length(np.array(deviates, float), 3, searched, matches) == needed
