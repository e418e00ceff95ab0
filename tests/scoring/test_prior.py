"""The verdict with the query's camera and time, on simulated walks and vectors."""

from dataclasses import dataclass

import numpy as np
import pytest

from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery.search.memory import Filter, ShardMemory
from cityguard_ray.privacy.impostors import ImpostorScores
from cityguard_ray.privacy.mechanisms import PrivUnit
from cityguard_ray.scoring.verdict import Rate, decide, with_prior
from cityguard_ray.scoring.weights import TransitWeights
from tests.builders import unit_vectors

PEOPLE, DIM = 600, 32
NOISE, PER_SEARCH = PrivUnit(50, DIM), Rate(0.05, per_search=True)
RIGHT, WRONG = (np.log(60), 0.3), (np.log(900), 0.2)


@pytest.fixture(scope="module")
def impostors():
    cosines = unit_vectors(500, DIM, seed=1) @ unit_vectors(500, DIM, seed=2).T
    return ImpostorScores.fit(np.histogram(cosines, 400, (-1, 1))[0], [NOISE])


@dataclass
class Outcome:
    first: float  # The share of searches whose best record is the person's first.
    found: float  # The share in which that record matches.
    alarms: float
    false_matches: float


class Street:
    """Everybody is asked for at camera a, and has one record for each (camera, gap) of the walk."""

    def __init__(self, impostors, walk):
        rng, looks = np.random.default_rng(0), unit_vectors(PEOPLE, DIM, seed=3)
        self.impostors, self.memory = impostors, ShardMemory(DIM)
        self.starts = rng.uniform(0, 7200, PEOPLE)
        self.queries, *seen = (
            unit(looks + 0.15 * rng.normal(size=looks.shape)).astype(np.float32)
            for _ in range(len(walk) + 1)
        )
        self.cameras = np.repeat([camera for camera, _ in walk], PEOPLE)
        self.times = np.concatenate(
            [self.starts + gap * rng.lognormal(0, 0.25, PEOPLE) for _, gap in walk]
        )
        stored = NOISE.release(np.concatenate(seen), rng)
        self.memory.append(
            range(len(stored)), self.cameras.tolist(), self.times, stored, self.times
        )

    def search(self, gap=None, rate=PER_SEARCH, absent=False, window=None):
        queries, outcomes = unit_vectors(PEOPLE, DIM, seed=4) if absent else self.queries, []
        for person, (query, start) in enumerate(zip(queries, self.starts, strict=True)):
            prior = gap and TransitWeights("a", start, dict.fromkeys("bcd", gap))
            where = Filter((), *start + np.array(window)) if window else Filter()
            (hits,) = self.memory.search(query[None], 500, where, [prior])
            scores, searched = hits.scores.astype(float), hits.searched.records
            if prior:
                cameras = self.cameras[hits.records]
                weights = prior.of(cameras, self.times[hits.records], hits.searched)
                scores = with_prior(self.impostors, scores, weights, cameras == "a", searched)
            threshold = self.impostors.threshold(rate.for_each(searched))
            passed = hits.records[decide(self.impostors, scores, threshold, searched).matches]
            first = len(scores) and hits.records[scores.argmax()] == person
            outcomes.append((first, person in passed, len(passed) > 0, len(passed), searched))
        first, found, alarms, passes, searched = np.mean(outcomes, axis=0)
        return Outcome(first, found, alarms, passes / searched)


@pytest.fixture(scope="module")
def street(impostors):
    return Street(impostors, [("b", 60)])


def test_the_time_helps_both_the_ranking_and_the_verdict(street):
    plain, timed = street.search(), street.search(RIGHT)
    assert timed.first > plain.first + 0.1
    assert timed.found > plain.found + 0.2


@pytest.mark.parametrize(
    ("gap", "window"),
    [(RIGHT, None), (WRONG, None), (RIGHT, (30, 120))],
    ids=["right prior", "wrong prior", "only likely records"],
)
def test_the_stated_rates_hold_with_the_time(street, gap, window):
    assert 0.025 < street.search(gap, absent=True, window=window).alarms < 0.08
    each = street.search(gap, Rate(0.01, per_search=False), absent=True, window=window)
    assert each.false_matches == pytest.approx(0.01, rel=0.35)


@pytest.mark.parametrize("gap", [120, 3000])
def test_a_return_to_the_same_camera_is_not_demoted(impostors, gap):
    street = Street(impostors, [("a", gap), ("b", 60), ("c", 60)])
    plain, timed = street.search(), street.search(RIGHT)
    assert timed.found >= plain.found
    assert timed.first > 0.95 * plain.first > 0.2


def test_weights_average_one_and_leave_the_unknown_alone():
    prior = TransitWeights("a", 0, {"b": RIGHT})
    cameras = ["b", "b", "b", "a", "b", "new", None]
    times = np.array([-60, 2, 1e6, 1e6, np.nan, 60, 60])
    weights = prior.of(cameras, times, prior.tally(cameras, np.arange(7), times))
    assert weights.mean() == pytest.approx(1)
    assert weights == pytest.approx([2.6, 0.2, 0.2, 1, 1, 1, 1], abs=0.01)


@pytest.mark.parametrize("rate", [PER_SEARCH, Rate(1e-5, True), Rate(1e-3, per_search=False)])
def test_confidence_agrees_with_the_verdict_and_falls_as_the_gallery_grows(impostors, rate):
    at_one_score = []
    for records in (1, 1000, 10**8):
        threshold = impostors.threshold(rate.for_each(records))
        scores = np.sort(np.r_[np.linspace(-1, 1.1, 500), threshold, np.nextafter(threshold, -1)])
        verdict = decide(impostors, scores, threshold, records)
        assert (verdict.matches == (scores >= threshold)).all()
        assert (verdict.matches == (verdict.confidences >= 0.5)).all()
        assert (np.diff(verdict.confidences) >= 0).all()
        assert verdict.confidences[0] < 0.05 < 0.99 < verdict.confidences[-1]
        at_one_score.append(np.interp(0.7, scores, verdict.confidences))
    assert at_one_score[0] > at_one_score[1] > at_one_score[2]
