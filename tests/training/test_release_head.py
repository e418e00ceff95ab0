import numpy as np
import pytest

from cityguard_ray.training.release_head import fit_release_head


def test_a_release_head_is_fitted_on_fewer_images_than_dimensions():
    rng = np.random.default_rng(8)  # Its float32 scatter matrix does not decompose.
    vectors = np.maximum(rng.normal(size=(150, 512)), 0).astype(np.float32)
    vectors[:, rng.random(512) < 0.5] = 0
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    head = fit_release_head(vectors, np.arange(150) // 6, np.arange(150) % 2, 256, steps=0)
    assert np.linalg.norm(vectors @ head, axis=1) == pytest.approx(1, abs=1e-4)
