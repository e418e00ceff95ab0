import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from cityguard_ray.federated.methods import styles
from cityguard_ray.federated.site import CameraConfig, CapConfig, capped, with_cameras
from cityguard_ray.privacy.accounting import calibrate_sigma
from tests.builders import manifest_of


def test_restyled_images_have_the_drawn_statistics():
    images = torch.rand(2, 3, 16, 8, generator=torch.Generator().manual_seed(0))
    drawn = torch.tensor([[0.3, 0.5, 0.6, 0.05, 0.1, 0.2], [0.7, 0.4, 0.2, 0.15, 0.2, 0.1]])
    restyled = styles.restyle(images, drawn).numpy()
    np.testing.assert_allclose(restyled.mean(axis=(2, 3)), drawn[:, :3], atol=1e-4)
    np.testing.assert_allclose(restyled.std(axis=(2, 3)), drawn[:, 3:], atol=1e-4)
    assert np.corrcoef(restyled[0, 0].ravel(), images[0, 0].ravel())[0, 1] > 0.9999


def test_restyling_keeps_colours_valid_and_a_flat_image_flat():
    harsh = torch.tensor([[0.9, 0.5, 0.1, 0.5, 0.5, 0.5]])
    restyled = styles.restyle(torch.linspace(0, 1, 96).view(1, 3, 8, 4), harsh)
    assert (restyled.min(), restyled.max()) == (0, 1)
    flat = styles.restyle(torch.full((1, 3, 8, 4), 0.25), harsh)
    torch.testing.assert_close(flat, harsh[:, :3, None, None].expand_as(flat))


def test_a_template_is_the_mean_of_its_cameras_images():
    found = styles.camera_templates(np.arange(18.0).reshape(3, 6), np.array([1, 0, 1]))
    np.testing.assert_array_equal(found, [np.arange(6, 12), np.arange(6, 12)])


def test_no_template_is_shared_of_a_camera_that_saw_few_people():
    cameras, people = np.repeat([0, 1], 10), np.array([0, 1, 2, 3, 3] * 2 + [0, 1, 2, 3, 4] * 2)
    found = styles.shared_templates(np.repeat(cameras[:, None], 6, axis=1), cameras, people)
    np.testing.assert_array_equal(found, np.ones((1, 6)))


@given(st.integers(0, 2**32 - 1), st.integers(1, 6), st.floats(0.01, 1))
def test_one_person_moves_the_private_totals_by_at_most_the_sensitivity(seed, cameras, clip):
    rng = np.random.default_rng(seed)
    seen = np.concatenate([np.arange(cameras), rng.integers(cameras, size=40)])
    people = np.concatenate([np.ones(cameras, int), [0], rng.integers(3, size=39)])
    values = rng.integers(2, size=(len(seen), 6)) * 3.0
    others = people != 0
    moved = styles.bounded_totals(values, seen, people, clip) - styles.bounded_totals(
        values[others], seen[others], people[others], clip
    )
    assert np.linalg.norm(moved) == pytest.approx(math.sqrt(2) * clip, rel=1e-9)


def test_private_templates_carry_the_calibrated_noise():
    people, config = np.arange(100), styles.StyleConfig(epsilon=1)
    values, cameras = np.tile(styles.NEUTRAL + 0.02, (100, 1)), np.zeros(100)
    rng = np.random.default_rng(0)
    draws = np.array(
        [styles.private_templates(values, cameras, people, config, rng)[0] for _ in range(60)]
    )
    sigma = calibrate_sigma(1, 1e-5, math.sqrt(2) * 0.25) / 100
    assert (draws - values[0]).mean() == pytest.approx(0, abs=0.003)
    assert (draws - values[0]).std() == pytest.approx(sigma, rel=0.12)
    twice = [styles.private_templates(values, cameras, people, config) for _ in range(2)]
    assert not np.array_equal(*twice)


def test_missing_cameras_are_grouped_by_style_and_known_ones_are_kept():
    manifest = manifest_of(camera=["gate", None, None, None, None])
    values = np.array([0.1, 0.1, 0.9, 0.12, 0.88])[:, None].repeat(6, axis=1)
    gate, dark, light, *rest = with_cameras(
        manifest, lambda: values, CameraConfig(groups=2), 0
    ).text("camera")
    assert gate == "gate" and rest == [dark, light] and len({gate, dark, light}) == 3
    ignored = with_cameras(manifest, lambda: values, CameraConfig(groups=2, ignore=True), 0).text(
        "camera"
    )
    assert ignored[0] == ignored[1] != ignored[2]


def test_camera_noise_makes_exactly_its_share_of_labels_wrong():
    manifest = manifest_of(camera=list("abcd") * 25)
    noised = with_cameras(manifest, pytest.fail, CameraConfig(noise=0.3), 0)
    assert (noised.text("camera") != manifest.text("camera")).sum() == 30
    assert noised.distinct("camera") == list("abcd")


def test_a_cap_keeps_each_persons_rare_camera():
    manifest = manifest_of(identity=list("p" * 9 + "q" * 9 + "r" * 9), camera=list("aaaaaaaab") * 3)
    kept = capped(manifest, CapConfig(people=2, images=2))
    assert len(kept.distinct("identity")) == 2 and sorted(kept.text("camera")) == list("aabb")
