"""What keeps fine-tuning from undoing a start that already matches people."""

import pytest
import torch
import torch.nn.functional as F

from cityguard_ray.model.downloads import WeightsUnavailableError
from cityguard_ray.model.folder import load_model
from cityguard_ray.training import config as recipes
from cityguard_ray.training.blending import blended
from cityguard_ray.training.step.objective import Learner, LossConfig


def test_blending_keeps_a_share_of_the_change_and_the_last_counts():
    first = {"weight": torch.tensor([0.0, 10.0]), "batches": torch.tensor(1)}
    last = {"weight": torch.tensor([5.0, 0.0]), "batches": torch.tensor(9)}
    found = blended(first, last, 0.8)
    assert (found["weight"].tolist(), found["batches"].item()) == (pytest.approx([4, 2]), 9)


@pytest.mark.parametrize("centred", [False, True])
def test_an_imprinted_classifier_knows_its_people_before_any_step(model_folder, centred):
    network = load_model(model_folder).network
    learner = Learner(network, 20, LossConfig(centred=centred), torch.float32)
    labels, cameras = torch.arange(20).repeat(2), torch.arange(2).repeat_interleave(20)
    looks, casts = torch.eye(network.dim)[:22].split(20)
    learner.imprint(looks[labels] + 3 * casts[cameras], labels, cameras)
    assert torch.equal(learner.logits(looks).argmax(dim=1), torch.arange(20))
    of_the_cameras = (F.normalize(learner.prototypes) @ casts.T).abs().max()
    assert of_the_cameras < 0.3 if centred else of_the_cameras > 0.6


def test_the_default_recipe_fine_tunes_unless_it_cannot(monkeypatch):
    def unreachable(name):
        raise WeightsUnavailableError(f"{name} is out of reach.")

    accurate, cpu, told = recipes.load_config("accurate"), recipes.load_config("cpu"), []
    monkeypatch.setattr(recipes, "start_folder", lambda name: None)
    assert recipes.default_config({}, has_start=False) == accurate
    assert recipes.default_config({"model.dim": 64}, has_start=False).start is None
    assert recipes.default_config({}, has_start=False, varied=["model.fusion"]) == cpu
    monkeypatch.setattr(recipes, "start_folder", unreachable)
    assert recipes.default_config({}, has_start=True) == accurate
    assert recipes.default_config({}, has_start=False, on_progress=told.append) == cpu
    assert "intel-0287 is out of reach" in told[0].stage
