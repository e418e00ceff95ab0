import pytest
import torch
from opacus.accountants import PRVAccountant

from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.membership import membership_attack
from cityguard_ray.model.folder import load_model, save_model
from cityguard_ray.training import private
from cityguard_ray.training.config import load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.shadows import ShadowRecipe
from tests.builders import manifest_of, tiny_config

SMALL = {
    "model.backbone.pretrained": False,
    "model.height": 32,
    "model.width": 16,
    "model.stripes": 2,
}


def test_each_identity_is_clipped_on_its_own():
    parameter = torch.zeros(2, requires_grad=True)
    optimizer = private.private_sgd(parameter, lr=1, clip=1, noise_multiplier=0, expected_batch=2)
    private._step(optimizer, parameter, [torch.tensor([100.0, 0]), torch.tensor([0, 0.5])])
    assert parameter.tolist() == pytest.approx([-0.5, -0.25])


def test_an_empty_batch_still_gets_noise_of_the_right_size_that_no_seed_repeats():
    steps = []
    for _ in range(2):
        torch.manual_seed(0)
        steps.append(torch.zeros(40_000, requires_grad=True))
        private._step(private.private_sgd(steps[-1], 1, 0.5, 3, expected_batch=10), steps[-1], [])
    assert steps[0].std().item() == pytest.approx(0.5 * 3 / 10, rel=0.03)
    assert not torch.equal(*steps)


@pytest.mark.filterwarnings("ignore")
def test_the_steps_taken_are_the_steps_accounted_and_identities_are_the_unit(monkeypatch):
    sizes, step = [], private._step
    monkeypatch.setattr(
        private, "_step", lambda *given: (sizes.append(len(given[2])), step(*given))
    )
    manifest = manifest_of(identity=[str(n // 10) for n in range(1000)])
    *_, privacy = private.fit_neck(
        torch.rand(1000, 4, 2), manifest, private.PrivateConfig(epsilon=8)
    )
    assert len(sizes) == privacy.steps
    assert sum(sizes) / len(sizes) == pytest.approx(100 * privacy.sample_rate, rel=0.2)
    assert len(set(sizes)) > 3
    accountant = PRVAccountant()
    accountant.history = [(privacy.noise_multiplier, privacy.sample_rate, privacy.steps)]
    assert 7.9 < accountant.get_epsilon(privacy.delta) <= 8


def test_only_the_noised_neck_depends_on_the_data(city_folder, model_folder, tmp_path):
    plan = make_plan([city_folder], load_config("private", overrides=SMALL))
    save_model(fit(plan, torch.device("cpu")).model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    changed = {
        n for n, t in model.network.state_dict().items() if not torch.equal(t, plan.weights[n])
    }
    assert changed == {"neck.centre", "neck.mixing"}
    assert (model.card.privacy.epsilon, model.card.privacy.unit) == (8, "identity")
    assert not (model.card.scores or model.card.transit or model.card.cameras)
    assert load_model(model_folder).card.privacy is None


def test_a_recipe_that_would_void_the_guarantee_is_refused(city_folder):
    with pytest.raises(InputError, match='`recipe="private"`'):
        make_plan([city_folder], tiny_config({"private.epsilon": 8}))


def test_membership_inference_succeeds_on_an_overfitted_model_and_not_on_an_untrained_one(city):
    memorise = {"augment.erase": 0, "augment.shift": 0, "augment.flip": 0, "augment.jitter": 0}
    overfitted, untrained = (
        membership_attack(
            city, ShadowRecipe(tiny_config(memorise | {"epochs": epochs})), shadows=1
        )["auc"]
        for epochs in (20, 0)
    )
    assert untrained < 0.7 < 0.85 < overfitted
