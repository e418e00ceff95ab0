import pytest
import torch

from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.hardening import AttackConfig, attacked
from cityguard_ray.training.step.objective import Batch, Learner
from tests.builders import tiny_config


@pytest.mark.parametrize(("done", "radius"), [(0.125, 0.5), (0.5, 2), (0.9, 2)])
def test_the_attack_grows_along_its_ramp_and_takes_its_share(done, radius):
    config, rows = tiny_config(), torch.arange(8)
    learner = Learner(network := ReidNetwork(config.model), 8, config.loss, torch.float32)
    batch = Batch(torch.rand(8, 3, 32, 16), rows, rows, network.bias([""] * 8), rows, rows.float())
    images = attacked(learner, batch, 0.5, AttackConfig(radius=2, ramp=0.5), done).images
    moved = 255 * (images - batch.images).abs().flatten(1).amax(dim=1)
    assert sorted(moved.tolist()) == pytest.approx([0] * 4 + [radius] * 4, abs=1e-3)
    assert network.training
