import math
import random

import mpmath
import numpy as np
import pytest
from scipy import stats

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.counts import error_bar, noisy_counts
from cityguard_ray.privacy.linkage import audit_linkage
from cityguard_ray.privacy.mechanisms import Gaussian, PrivUnit, make_mechanism
from cityguard_ray.privacy.randomness import SYSTEM
from cityguard_ray.privacy.scores import ScoreCalibration
from tests.builders import unit_vectors

GRID = [(dim, epsilon) for dim in (8, 128, 2048) for epsilon in (0.1, 5, 50, 1000)]


def pole(dim, count):
    return np.tile(np.eye(1, dim), (count, 1))


@pytest.mark.parametrize(("dim", "epsilon"), GRID)
def test_privunit_is_uniform_on_its_cap_and_on_the_rest(dim, epsilon):
    mechanism, count, a = PrivUnit(epsilon, dim), 300, (dim - 1) / 2
    p, q = mpmath.mpf(mechanism.p), mpmath.exp(mechanism.log_q)
    assert float(mpmath.log(p * (1 - q) / ((1 - p) * q))) == pytest.approx(epsilon, rel=1e-8)
    # In float64, and from the sideways part: the cap can be 1e-62 across.
    samples = mechanism._noise(pole(dim, count), np.random.default_rng(0))
    sines = (samples[:, 1:] ** 2).sum(axis=1)

    def cdf(cosine, sine_squared):
        depth = mpmath.mpf(sine_squared) / (2 + 2 * abs(cosine))
        share = (depth * (1 - depth)) ** a / (a * mpmath.beta(a, a))
        share *= mpmath.hyp2f1(2 * a, 1, a + 1, depth, maxterms=10**5)
        share = share if cosine > 0 else 1 - share
        return float(p * share / q if share < q else p + (1 - p) * (share - q) / (1 - q))

    assert stats.kstest(list(map(cdf, samples[:, 0], sines)), "uniform").pvalue > 1e-3
    sideways = (1 + samples[:, 1] / np.sqrt(sines)) / 2
    assert stats.kstest(sideways, stats.beta(a - 0.5, a - 0.5).cdf).pvalue > 1e-3
    tolerance = 4 * samples[:, 0].std() / count**0.5 + 0.002
    assert samples[:, 0].mean() == pytest.approx(mechanism.expected_cosine, abs=tolerance)


@pytest.mark.parametrize(("dim", "epsilon"), GRID)
def test_gaussian_releases_have_the_angle_that_sigma_implies(dim, epsilon):
    mechanism = Gaussian(epsilon, dim)
    released = mechanism.release(3 * pole(dim, 400), np.random.default_rng(0))
    ratio = released[:, 0] / np.linalg.norm(released[:, 1:], axis=1) * math.sqrt(dim - 1)
    assert stats.kstest(ratio, stats.nct(dim - 1, 1 / mechanism.sigma).cdf).pvalue > 1e-3


def test_privunit_keeps_more_of_the_vector_than_gaussian_noise():
    gaussian = Gaussian(50, 64).release(pole(64, 500), np.random.default_rng(0))[:, 0].mean()
    assert PrivUnit(50, 64).expected_cosine > 2 * gaussian


def test_system_noise_is_normal_and_no_seed_repeats_it():
    assert stats.kstest(SYSTEM.standard_normal((20_000,)), "norm").pvalue > 1e-9
    releases = []
    for _ in range(2):
        np.random.seed(0), random.seed(0)
        releases.append(PrivUnit(5, 16).release(pole(16, 1)))
    assert (releases[0] != releases[1]).all()


@pytest.mark.parametrize("name", ["privunit", "gaussian", "none"])
@pytest.mark.parametrize(
    ("value", "word"), [(0, "zero"), (math.nan, "not finite"), (math.inf, "not finite")]
)
def test_bad_vectors_are_refused_by_row(name, value, word):
    with pytest.raises(InputError, match=f"row 1 is {word}"):
        make_mechanism(name, 1, 2).release(np.array([[1, 0], [value, 0]]))


@pytest.mark.parametrize(("epsilon", "sensitivity"), [(1, 1), (0.1, 3), (7, 4)])
def test_counts_get_discrete_laplace_noise_within_their_error_bars(epsilon, sensitivity):
    noise = (
        np.array(noisy_counts([5] * 10_000, epsilon, sensitivity, random.Random(0).randrange)) - 5
    )
    law = stats.dlaplace(epsilon / sensitivity)
    points = np.arange(-100, 100)
    assert (noise[:, None] <= points).mean(axis=0) == pytest.approx(law.cdf(points), abs=0.02)
    assert error_bar(epsilon, sensitivity) == law.ppf(0.975)


@pytest.mark.parametrize("kind", [PrivUnit, Gaussian])
def test_the_audit_passes_a_sound_mechanism_and_flags_a_broken_one(kind):
    pair = np.concatenate([pole(8, 1), -pole(8, 1)])
    sound, broken = (
        audit_linkage(kind(true, 8), pair, 1, 1e-5, trials=20_000, rng=np.random.default_rng(0))
        for true in (1, 4)
    )
    assert not sound.violated
    assert 0.2 < sound.lower_bound <= 1
    assert broken.violated


def test_the_threshold_gives_its_false_match_rate_under_noise():
    rng, mechanism = np.random.default_rng(1), PrivUnit(20, 16)
    queries, records = (unit_vectors(500, seed=seed) + 0.2 * pole(16, 500) for seed in (0, 1))
    queries, records = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (queries, records))
    different = np.histogram(queries @ records.T, 400, (-1, 1))[0]
    calibration = ScoreCalibration.fit(different, [mechanism])
    scores = queries @ mechanism.release(records, rng).T
    assert (scores > calibration.threshold(0.01)).mean() == pytest.approx(0.01, rel=0.15)
