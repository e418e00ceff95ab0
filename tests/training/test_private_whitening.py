from dataclasses import replace

import numpy as np
import pytest
import torch

from cityguard_ray.data.embeddings import unit
from cityguard_ray.errors import InputError
from cityguard_ray.model.card import ModelCard, Origin
from cityguard_ray.model.folder import Model, load_model, save_model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.privacy.accounting import gaussian_epsilon
from cityguard_ray.privacy.impostors import ImpostorScores
from cityguard_ray.training.calibration import private as private_whitening
from cityguard_ray.training.calibration.private import NoisedSums, whiten_privately
from cityguard_ray.training.config import load_config
from cityguard_ray.training.fit import fit
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.shadows import ShadowRecipe
from tests.builders import manifest_of, tiny_config


@pytest.fixture
def public():
    config = tiny_config(
        {"model": {"camera_attention.enabled": False, "temporal.enabled": False}}
    ).model
    return Model(ReidNetwork(config), ModelCard(model=config, origin=Origin(source="elsewhere")))


def people_under_changing_light(count, seed):
    """Two images of each, which differ mostly along the first axis."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, 1, 64)) + 0.5 * rng.normal(size=(count, 2, 64)) + 1
    features[..., 0] += 12 * rng.normal(size=(count, 2))
    names = [f"{seed}-{number // 2:04}" for number in range(2 * count)]
    return manifest_of(identity=names, camera=["a", "b"] * count), features.reshape(-1, 64)


def test_it_finds_what_varies_within_a_person_and_a_usable_threshold(public):
    model = whiten_privately(public, *people_under_changing_light(2000, 0), 8, 1e-5)
    _, others = people_under_changing_light(400, 1)
    fitted = model.network.finish(torch.from_numpy(others).float(), [""] * 800).numpy()
    before, after = (vectors[::2] @ vectors[1::2].T for vectors in (unit(others), fitted))
    rank1 = [(scores.argmax(axis=1) == np.arange(400)).mean() for scores in (before, after)]
    assert rank1[0] + 0.3 < rank1[1]
    threshold = ImpostorScores.fit(model.card.scores[64].different).threshold(0.02)
    assert 0.004 < (after[~np.eye(400, dtype=bool)] > threshold).mean() < 0.08


def test_one_identity_moves_no_sum_beyond_its_sensitivity_and_all_add_up_to_epsilon(
    public, monkeypatch
):
    manifest, features = people_under_changing_light(40, 0)
    features[-2:] = 1e6 * np.eye(64)[:2]
    first, moved = {}, {}

    def release(sums, name, total, sensitivity=1):
        """The second fit is given the first one's releases, as composition assumes."""
        first.setdefault(name, (total, 1 / sums.deviation(name) ** 2))
        moved[name] = np.linalg.norm(total - first[name][0]) / sensitivity
        return first[name][0]

    monkeypatch.setattr(NoisedSums, "release", release)
    for rows in (np.arange(80), np.arange(78)):
        monkeypatch.setattr(private_whitening, "SYSTEM", np.random.default_rng(0))
        whiten_privately(public, manifest.take(rows), features[rows], 8, 1e-5)
    assert all(0 < distance <= 1 + 1e-9 for distance in moved.values()), moved
    assert moved["within"] == pytest.approx(1)
    mu = sum(mu_squared for _, mu_squared in first.values()) ** 0.5
    assert gaussian_epsilon(mu, 1e-5) == pytest.approx(8)


def test_the_noise_has_its_stated_size_and_no_seed():
    sums = NoisedSums(multiplier=3)
    draws = [sums.release("centre", np.zeros(40_000), sensitivity=2) for _ in range(2)]
    assert draws[0].std() == pytest.approx(2 * 3 / 0.1**0.5, rel=0.03)
    assert not np.array_equal(*draws)


def test_only_an_imported_model_is_taken_and_its_network_stays(public, city_folder, tmp_path):
    plan = make_plan([city_folder], load_config("private"), start_from=public)
    save_model(fit(plan, torch.device("cpu")).model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    weights = model.network.state_dict()
    changed = {name for name, t in plan.weights.items() if not torch.equal(t, weights[name])}
    assert changed == {"centres"}
    assert (model.card.privacy.epsilon, model.card.cameras, model.dims) == (8, (), [32, 64])
    assert set(model.card.scores) == {32, 64}

    untrained, _ = ShadowRecipe(plan.config, model).train(plan.train, 0, lambda _: None)
    assert untrained.network.whitening is None and not untrained.network.centres.any()
    for seen in (model, replace(public, card=public.card.model_copy(update={"origin": None}))):
        with pytest.raises(InputError, match="public weights"):
            make_plan([city_folder], load_config("private"), start_from=seen)
