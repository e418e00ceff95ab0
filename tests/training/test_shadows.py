import pytest
import torch

from cityguard_ray.errors import InputError
from cityguard_ray.model.folder import Model, load_model, save_model
from cityguard_ray.progress import silent
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.runs.run_folder import RunFolder
from cityguard_ray.training.shadows import ShadowRecipe
from tests.builders import tiny_config


@pytest.fixture(scope="module")
def fine_tuned(city_folder, model_folder, tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("fine-tuned") / "run")
    config = tiny_config({"epochs": 0})
    plan = make_plan([city_folder], config, start_from=load_model(model_folder))
    with run.claim(plan):
        save_model(Model(plan.network(), plan.card), run.model)
    return run


def test_the_shadows_of_a_fine_tuned_run_start_where_it_did(fine_tuned, city, model_folder):
    parent, audited = load_model(model_folder), load_model(fine_tuned.model)
    for wrong in (None, fine_tuned.model):
        with pytest.raises(InputError, match=parent.fingerprint[:12]):
            ShadowRecipe(fine_tuned.config(), audited, wrong)
    recipe = ShadowRecipe(fine_tuned.config(), audited, model_folder)
    first, _ = recipe.train(city.split("train"), 0, silent)
    torch.testing.assert_close(
        first.network.backbone.state_dict(), parent.network.backbone.state_dict()
    )


def test_the_audit_asks_for_the_run_s_start(cli, fine_tuned, city_folder, model_folder):
    audit = ["privacy", "audit", city_folder, "--model", fine_tuned.path, "--shadows", 1]
    error = cli(*audit, status=2)["error"]
    assert "as --from, or skip the membership attack with --shadows 0" in error
    assert cli(*audit, "--from", model_folder, "--people", 16)["membership"]["people"] == 16
