"""The transit prior from labels that are partly wrong."""

from dataclasses import replace

import numpy as np
import pytest

from cityguard_ray.data.cameras import Camera, CameraMap
from cityguard_ray.model.transit import TransitPrior
from tests.builders import manifest_of


def paired(right, wrong, seconds=7200, seed=0):
    """People of two tracks each. The right pairs are about a minute apart."""
    rng, count = np.random.default_rng(seed), right + wrong
    left = rng.uniform(0, seconds, count)
    came = np.r_[left[:right] + 60 * rng.lognormal(0, 0.25, right), rng.uniform(0, seconds, wrong)]
    return manifest_of(
        identity=list(map(str, range(count))) * 2,
        camera=["a"] * count + ["b"] * count,
        time=[*left, *came],
    )


@pytest.mark.parametrize(("right", "wrong"), [(8, 0), (20, 20), (300, 700)])
def test_wrong_pairs_do_not_move_the_gap(right, wrong):
    mean, spread = TransitPrior.fit(paired(right, wrong)).pairs["a"]["b"]
    assert np.expm1(mean) == pytest.approx(60, rel=0.25)
    assert spread < 0.6


@pytest.mark.parametrize("seconds", [300, 7200, 86_400])
@pytest.mark.parametrize(("right", "wrong"), [(1, 0), (0, 5), (0, 50), (0, 2000)])
def test_few_or_only_wrong_pairs_teach_nothing(right, wrong, seconds):
    assert TransitPrior.fit(paired(right, wrong, seconds)) is None


def test_wrong_pairs_leave_the_map_s_gap_and_right_ones_correct_it():
    far = CameraMap(cameras={"a": Camera(x=0, y=0), "b": Camera(x=600, y=0)})
    for right, gap in ((0, 600), (100, 60)):
        mean, _ = TransitPrior.fit(replace(paired(right, 100), camera_map=far)).pairs["a"]["b"]
        assert np.expm1(mean) == pytest.approx(gap, rel=0.15)


@pytest.mark.parametrize(("right", "wrong", "known"), [(300, 0, True), (300, 300, False)])
def test_wrong_pairs_do_not_pass_for_people_who_stop_on_the_way(right, wrong, known):
    assert bool(TransitPrior.fit(paired(right, wrong)).delays) == known
