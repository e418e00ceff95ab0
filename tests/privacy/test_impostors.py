"""The stated rates, on simulated people whom the calibration has not seen."""

import numpy as np
import pytest
from scipy.special import betainc, expit

from cityguard_ray.data.embeddings import unit
from cityguard_ray.privacy.impostors import ImpostorScores
from cityguard_ray.privacy.mechanisms import Gaussian, NoNoise, PrivUnit
from cityguard_ray.scoring.verdict import Rate
from tests.builders import unit_vectors

DIM = 32


def people(count, rng):
    """As from a real model, some directions matter more, and everybody has something in common."""
    looks = unit(rng.normal(size=(count, DIM)) * np.arange(1, DIM + 1) ** -0.3)
    return unit(looks + 0.4 * np.eye(DIM)[-1]).astype(np.float32)


def histogram(cosines):
    return np.histogram(cosines, 400, (-1, 1))[0]


@pytest.mark.parametrize("noises", [[], [PrivUnit(20, DIM)], [Gaussian(100, DIM)] * 2])
def test_the_tail_of_random_directions_is_right_far_beyond_the_sample(noises):
    cosines = unit_vectors(1000, DIM, seed=0) @ unit_vectors(1000, DIM, seed=1).T
    impostors = ImpostorScores.fit(histogram(cosines), noises)
    for rate in (1e-3, 1e-6, 1e-9):  # Noise leaves random directions random.
        exact = betainc((DIM - 1) / 2, (DIM - 1) / 2, (1 - impostors.threshold(rate)) / 2)
        assert rate / 2 < exact < 2 * rate


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        (NoNoise(DIM), NoNoise(DIM)),
        (PrivUnit(50, DIM), NoNoise(DIM)),
        (Gaussian(200, DIM), Gaussian(200, DIM)),
    ],
)
def test_the_rate_per_search_holds_in_small_and_large_galleries(stored, asked):
    rng, rate = np.random.default_rng(0), Rate(0.05, per_search=True)
    sample = histogram(people(700, rng) @ people(700, rng).T)
    impostors = ImpostorScores.fit(sample, [stored, asked])
    records = stored.release(people(30_000, rng), rng)
    queries = asked.release(people(2000, rng), rng)
    for size in (10, 1000, 30_000):
        galleries = records.reshape(-1, size, DIM)
        best = [
            (some @ galleries[n % len(galleries)].T).max(axis=1)
            for n, some in enumerate(np.split(queries, 20))
        ]
        alarms = np.mean(np.concatenate(best) >= impostors.threshold(rate.for_each(size)))
        # Far beyond the sample, the fitted tail errs on the safe side for such people.
        assert (0.025 if size <= 1000 else 0.0125) < alarms < 0.075, size


def test_look_alikes_are_not_smoothed_away():
    cosines = np.r_[np.random.default_rng(0).normal(0, 0.1, 100_000), [0.9] * 25]
    assert ImpostorScores.fit(histogram(cosines)).threshold(1e-4) > 0.89


@pytest.mark.parametrize("cosines", [[0.2], [0.2] * 1000, [1.0] * 50, [-1, 0, 0.5]])
def test_any_sample_gives_thresholds_in_order(cosines):
    impostors = ImpostorScores.fit(histogram(cosines), [PrivUnit(50, 2)])
    rates = np.geomspace(0.5, 1e-12, 20)
    thresholds = [impostors.threshold(rate) for rate in rates]
    assert (np.diff(thresholds) > 0).all()
    assert expit(-impostors.log_odds_of(thresholds)) == pytest.approx(rates, rel=1e-6, abs=0)
