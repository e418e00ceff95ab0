import math

import numpy as np
import pytest
import torch

from cityguard_ray.data.embeddings import unit
from cityguard_ray.privacy.mechanisms import PrivUnit
from cityguard_ray.training.calibration.heads import open_set_loss, trained_heads
from cityguard_ray.training.calibration.linear import principal_heads, whitening_of


def test_heads_and_whitening_are_fitted_on_fewer_images_than_dimensions():
    rng = np.random.default_rng(8)  # Its float32 scatter matrix does not decompose.
    vectors = np.maximum(rng.normal(size=(150, 512)), 0).astype(np.float32)
    vectors[:, rng.random(512) < 0.5] = 0
    vectors = unit(vectors)
    head = principal_heads(vectors.T @ vectors, [256])[256]
    assert np.linalg.norm(vectors @ head, axis=1) == pytest.approx(1, abs=1e-4)
    assert np.isfinite(whitening_of(vectors.T @ vectors, 0.2)).all()


def test_the_open_set_loss_compares_each_match_with_every_search_s_impostors():
    """Both queries rank their match first, but the second's impostor beats the first's match."""
    logits = torch.tensor([[1.0, 0.0], [2.0, 3.0]])
    terms = [math.log1p(math.exp(impostor - match)) for match in (1, 3) for impostor in (0, 2)]
    assert open_set_loss(0.07 * logits) == pytest.approx(sum(terms) / 4)


def test_a_trained_head_finds_impostors_better_under_noise_than_its_start():
    def people(seed):
        """Half of the strongest directions say who somebody is, and half only vary."""
        rng = np.random.default_rng(seed)
        looks = rng.normal(size=(400, 1, 16)) * np.repeat([0.1, 1.0], 8)
        varying = rng.normal(size=(400, 2, 16)) * np.repeat([1.0, 0.2], 8)
        return unit((looks + varying).reshape(800, 16)).astype(np.float32)

    def found(head):
        queries, records = unit(people(1) @ head).reshape(400, 2, -1).transpose(1, 0, 2)
        noised = PrivUnit(20, 12).release(records, np.random.default_rng(0))
        return ((queries @ noised.T).argmax(axis=1) == np.arange(400)).mean()

    start = principal_heads(people(0).T @ people(0), [12])
    trained = trained_heads(start, people(0), np.arange(800) // 2, np.arange(800) % 2, 100)
    assert found(trained[12]) > found(start[12]) + 0.03
