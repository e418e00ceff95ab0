import math

import pytest
from opacus.accountants import PRVAccountant, RDPAccountant

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.accounting import Spend, calibrate_sigma, rank1_ceiling
from cityguard_ray.privacy.mechanisms import Gaussian

SIGMAS = {
    0.5: 14.0637,
    1: 7.4613,
    2: 3.9876,
    5: 1.7837,
    10: 0.9998,
    20: 0.5801,
    50: 0.2995,
    100: 0.1893,
    1000: 0.0492,
}


@pytest.mark.parametrize(("epsilon", "sigma"), SIGMAS.items())
def test_sigma_has_its_known_values_and_the_accountant_inverts_it(epsilon, sigma):
    assert calibrate_sigma(epsilon, 1e-5, 2) == pytest.approx(sigma, abs=5e-5)
    assert Gaussian(epsilon, 8).cost.epsilon(1e-5) == pytest.approx(epsilon, rel=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("releases", [1, 10, 100])
def test_composition_agrees_with_opacus(releases):
    sigma = calibrate_sigma(2, 1e-5, 2, releases)
    assert sigma == pytest.approx(3.9876 * math.sqrt(releases), rel=1e-4)
    spent = sum([Spend(mu_squared=(2 / sigma) ** 2)] * releases, Spend())
    assert spent.epsilon(1e-5) == pytest.approx(2)
    for accountant, expected in ((PRVAccountant(), 2.010), (RDPAccountant(), 2.173)):
        accountant.history = [(sigma / 2, 1.0, releases)]
        assert accountant.get_epsilon(1e-5) == pytest.approx(expected, abs=2e-3)


def test_pure_releases_add_and_rounding_does_not_cost_the_last_one():
    spent = sum([Spend(pure=0.1)] * 3, Spend())
    assert spent.fits(0.3, 1e-5)
    assert not (spent + Spend(pure=1e-6)).fits(0.3, 1e-5)


def test_the_ceiling_on_rank_1():
    assert [rank1_ceiling(e, 750) for e in (2, 5, 1000)] == pytest.approx(
        [0.0098, 0.165, 1], abs=1e-3
    )


@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf])
def test_bad_parameters_are_refused_by_name(bad):
    for name in ("epsilon", "delta", "sensitivity"):
        with pytest.raises(InputError, match=name):
            calibrate_sigma(**{"epsilon": 1, "delta": 1e-5, "sensitivity": 2} | {name: bad})
    with pytest.raises(InputError, match="delta"):
        calibrate_sigma(1, 1, 2)
