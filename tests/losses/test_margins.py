import pytest
import torch

from cityguard_ray.losses.act import ActConfig, AdaptiveMargins, relative_divergence


def margins_of(spreads, divergence):
    """At a real embedding's size, with the two images a step that the recipes take."""
    torch.manual_seed(0)
    people, labels = torch.arange(len(spreads)), torch.arange(len(spreads)).repeat_interleave(2)
    margins = AdaptiveMargins(len(spreads), 512, ActConfig(divergence=divergence))
    centres = torch.randn(len(spreads), 512).sign()
    for _ in range(30):
        margins.update(
            centres[labels] + spreads[labels, None] * torch.randn(len(labels), 512), labels
        )
    return margins(people) / 0.4 - 1


def test_margins_follow_spreads_that_differ_as_little_as_real_ones():
    spreads = torch.linspace(0.5, 0.7, 21)
    growth = margins_of(spreads, "relative")
    assert growth[:9].tolist() == pytest.approx([0] * 9, abs=1e-6)
    assert 0 < growth[13] < growth[16] < growth[20] and 0.18 < growth[20] <= 0.2
    assert margins_of(spreads, "absolute").max() < 0.02


def test_equal_spreads_get_nearly_equal_margins():
    assert margins_of(torch.full((21,), 0.6), "relative").max() < 0.04


def test_the_relative_divergence_by_hand():
    wide, tight = (2 - 1 - 0.693147) / 2, (0.5 - 1 + 0.693147) / 2
    found = relative_divergence(torch.tensor([4.0, 1.0, 2.0]), torch.tensor(2.0))
    assert found.tolist() == pytest.approx([wide / ((wide + tight) / 3), 0, 0], rel=1e-4)
