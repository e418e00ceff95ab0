from collections import Counter

import numpy as np
import pytest
from hypothesis import given, strategies as st

from cityguard_ray.data.sampler import IdentitySampler, SamplerConfig
from cityguard_ray.errors import InputError
from tests.builders import manifest_of


@given(
    sizes=st.lists(st.integers(1, 7), min_size=6, max_size=14),
    cameras=st.integers(1, 3),
    workers=st.integers(1, 3),
    similar=st.integers(1, 4),
)
def test_workers_step_together_on_different_people(sizes, cameras, workers, similar):
    people = np.repeat(np.arange(len(sizes)), sizes)
    seen_by = np.arange(len(people)) % cameras
    manifest = manifest_of(
        identity=people.astype(str).tolist(), camera=seen_by.astype(str).tolist()
    )
    config = SamplerConfig(identities=4, images=4, similar=similar)
    neighbours = np.random.default_rng(0).random((len(sizes), len(sizes))).argsort(axis=1)
    samplers = [IdentitySampler(manifest, config, 0, rank, workers) for rank in range(workers)]
    for step in zip(*(sampler.epoch(1, neighbours) for sampler in samplers), strict=True):
        groups = np.stack(step).reshape(-1, 4)
        assert len(set(people[groups[:, 0]])) == len(groups)
        for rows in groups:
            (person,) = set(people[rows])
            assert len(set(rows)) == min(4, sizes[person])
            assert set(seen_by[rows]) == set(seen_by[people == person])


def test_epochs_differ_and_repeat(city):
    sampler = IdentitySampler(city, SamplerConfig(), seed=3)
    first, again, second = (np.stack(list(sampler.epoch(epoch))) for epoch in (0, 0, 1))
    assert (first == again).all()
    assert (first != second).any()


def test_look_alikes_share_a_batch():
    manifest = manifest_of(identity=[f"{n:02d}" for n in range(40)])
    twins = np.arange(40)[:, None] ^ 1
    sampler = IdentitySampler(manifest, SamplerConfig(identities=2, images=2, similar=2), 0)
    assert all(rows[0] ^ 1 == rows[2] for rows in sampler.epoch(0, twins))


def test_clips_come_from_one_track(city):
    for rows in IdentitySampler(city, SamplerConfig(clip=2), 0).epoch(0):
        names = city.text("track")[rows]
        assert (names[::2] == names[1::2]).all()


def test_balancing_draws_a_rare_group_as_often_as_a_common_one():
    manifest = manifest_of(
        identity=list(map(str, range(200))), group=["rare"] * 20 + ["common"] * 180
    )
    config = SamplerConfig(identities=2, images=2, balance="group", steps=500)
    drawn = Counter(
        manifest.text("group")[np.concatenate(list(IdentitySampler(manifest, config, 0).epoch(0)))]
    )
    assert drawn["rare"] / drawn.total() == pytest.approx(0.5, abs=0.05)


def test_too_few_people_for_the_workers():
    with pytest.raises(InputError, match="fewer workers"):
        IdentitySampler(manifest_of(identity=list("abc")), SamplerConfig(), 0, workers=2)
