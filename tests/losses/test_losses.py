import math

import numpy as np
import ot
import pytest
import torch

from cityguard_ray.losses.act import ActConfig, AdaptiveMargins, cosface_loss, excess_divergence
from cityguard_ray.losses.transport import (
    TransportConfig,
    sinkhorn,
    split_across_cameras,
    transport_loss,
)
from cityguard_ray.losses.triplet import contrastive_loss, cosine_distances, triplet_loss

LABELS = torch.tensor([0, 0, 1, 1])
CAMERAS = torch.tensor([0, 1, 0, 1])
HALVES = tuple(map(torch.from_numpy, split_across_cameras(LABELS.numpy(), CAMERAS.numpy())))
DISTANCES = torch.tensor(
    [[0, 0.5, 0.2, 0.6], [0.5, 0, 0.3, 0.4], [0.2, 0.3, 0, 0.1], [0.6, 0.4, 0.1, 0]]
)


def test_triplets_by_hand():
    assert triplet_loss(DISTANCES, LABELS, 0.3, "hard") == pytest.approx((0.6 + 0.5 + 0.2 + 0) / 4)
    # The first anchor has a negative beyond its positive. The second falls back to its nearest.
    assert triplet_loss(DISTANCES, LABELS, 0.3, "semi-hard") == pytest.approx((0.2 + 0.5 + 0.2) / 4)


def test_cosface_by_hand():
    loss = cosface_loss(torch.tensor([[0.8, 0.3]]), torch.tensor([0]), torch.tensor([0.4]), 30)
    assert loss == pytest.approx(math.log(1 + math.exp(30 * (0.3 - 0.4))), rel=1e-4)


def test_contrastive_by_hand():
    apart = (LABELS[:, None] != LABELS).float()
    assert contrastive_loss(apart, LABELS, 0.5) == pytest.approx(math.log(1 + 2 * math.exp(-2)))


def test_only_excess_variance_counts():
    divergence = excess_divergence(torch.tensor([[4.0, 1.0], [0.1, 0.1]]), torch.ones(2))
    assert divergence.tolist() == pytest.approx([(3 - math.log(4)) / 4, 0])


def test_a_wider_identity_gets_a_larger_margin_within_bounds():
    torch.manual_seed(0)
    margins, labels = AdaptiveMargins(4, 16, ActConfig()), torch.arange(4).repeat_interleave(4)
    assert margins(torch.arange(4)).tolist() == pytest.approx([0.4] * 4)
    spread, centres = torch.tensor([0.05, 0.05, 0.05, 0.5])[labels, None], torch.randn(4, 16)
    for _ in range(20):
        margins.update(centres[labels] + spread * torch.randn(16, 16), labels)
    *tight, wide = margins(torch.arange(4)).tolist()
    assert tight == pytest.approx([0.4] * 3)
    assert 0.42 < wide < 0.48


def test_the_halves_are_cut_across_cameras():
    first, second = split_across_cameras(np.array([5, 5, 5, 5, 9]), np.array([1, 0, 1, 0, 0]))
    assert (first.tolist(), second.tolist()) == ([1, 3], [0, 2])


def test_the_plan_is_that_of_pot():
    cost = torch.rand(3, 4, generator=torch.Generator().manual_seed(0))
    rows, columns = torch.tensor([0.2, 0.3, 0.5]), torch.full((4,), 0.25)
    wanted = ot.bregman.sinkhorn_log(rows, columns, cost, 0.1, 3, stopThr=0, warn=False)
    torch.testing.assert_close(sinkhorn(cost, rows, columns, 0.1, 3).exp(), wanted)


def test_transport_by_hand_and_collapse_is_not_its_minimum():
    config = TransportConfig(epsilon=0.5)
    apart = (LABELS[:, None] != LABELS).float()
    assert transport_loss(apart, LABELS, HALVES, config) == pytest.approx(
        math.log(1 + math.exp(-2)), rel=1e-4
    )
    assert transport_loss(torch.zeros(4, 4), LABELS, HALVES, config) == pytest.approx(math.log(2))


def test_descending_the_transport_loss_joins_identities():
    torch.manual_seed(1)
    features = torch.randn(4, 8, requires_grad=True)
    for _ in range(30):
        loss = transport_loss(cosine_distances(features), LABELS, HALVES, TransportConfig())
        features.data -= torch.autograd.grad(loss, features)[0]
    assert loss < 0.02
