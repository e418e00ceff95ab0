import math

import pytest
import torch

from cityguard_ray.federated.config import RECIPES, load_federation_config
from cityguard_ray.federated.methods import averaging as methods
from cityguard_ray.federated.methods.co_evo import CoEvo
from cityguard_ray.federated.methods.mixing import MixStyle
from cityguard_ray.federated.methods.styles import styles_of
from cityguard_ray.federated.server import Server
from cityguard_ray.federated.transport.messages import Broadcast, Message
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Batch, Learner
from cityguard_ray.training.step.optimizer import make_optimizer, set_rate
from tests.federated.conftest import shared_of


def server_after(config, **messages):
    server, start = Server(config), {"w": torch.zeros(2), "frozen": torch.ones(1)}
    server.load(Broadcast(weights=start).encode(), {"a": 100, "b": 300, "c": 600})
    payloads = {site: Message(step="train", **each).encode() for site, each in messages.items()}
    return Broadcast.decode(server.aggregate(payloads))


def test_the_average_is_weighted_by_the_images_of_the_sites_that_took_part(settings):
    updates = {
        site: {name: {"w": torch.tensor(values)} for name in ("weights", "control")}
        | {"projection": torch.tensor([values])}
        for site, values in {"a": [10.0, 0], "b": [0, 10.0], "c": [1.0, 1.0]}.items()
    }
    everyone = server_after(settings(), **updates)
    assert everyone.weights["w"].tolist() == pytest.approx([1.6, 3.6])
    assert everyone.projection[0].tolist() == pytest.approx([1.6, 3.6])
    assert everyone.weights["frozen"] == 1
    del updates["c"]
    two = server_after(settings(), **updates)
    assert two.weights["w"].tolist() == pytest.approx([2.5, 7.5])
    assert two.control["w"].tolist() == pytest.approx([1, 3])


def test_the_local_objective_is_the_sum_over_both_views(network, batch, settings):
    config, bank = settings(), torch.tensor([[0.5, 0.4, 0.6, 0.1, 0.05, 0.15]])
    prepared = {"prompts": torch.zeros(3, 1, 1), "anchors": torch.eye(3)}
    method = CoEvo(network, config, prepared, bank)
    method.begin(shared_of(network, projection=torch.randn(3, network.dim)))
    learner = Learner(network, 3, config.loss, torch.float32, method).eval()
    both = learner(batch)
    original, restyled = method.views(batch.images)
    assert original is batch.images
    torch.testing.assert_close(styles_of(restyled), bank.expand(6, 6), atol=1e-4, rtol=0)
    method.bank = None
    apart = [learner(Batch(**vars(batch) | {"images": view})) for view in (original, restyled)]
    assert list(both) == ["identity", "triplet", "alignment"]
    torch.testing.assert_close(both, {name: apart[0][name] + apart[1][name] for name in both})


def with_gradients(method, value):
    for parameter in method.trained().values():
        parameter.grad = torch.full_like(parameter, value)
    method.correct_gradients()
    return torch.cat([parameter.grad.flatten() for parameter in method.trained().values()])


def test_fedprox_pulls_towards_the_shared_weights(network, settings):
    method = methods.FedProx(network, settings({"baselines.fedprox_mu": 0.1}))
    method.begin(shared_of(network))
    for parameter in method.trained().values():
        parameter.detach().add_(2)
    assert with_gradients(method, 1.0).aminmax() == pytest.approx((1.2, 1.2))


def test_scaffold_swaps_its_own_mean_gradient_for_the_federations(network, settings):
    method = methods.Scaffold(network, settings())
    method.begin(shared_of(network))
    assert [with_gradients(method, value).unique().item() for value in (1.0, 3.0)] == [1, 3]
    change = method.finish()["control"]
    assert all((tensor == 2).all() for tensor in change.values())
    method.begin(shared_of(network, control={name: 2.5 * t for name, t in change.items()}))
    assert with_gradients(method, 7.0).unique().item() == 7 - 2 + 5
    with_gradients(method, math.inf)
    assert all((tensor == 7 - 2).all() for tensor in method.finish()["control"].values())


def test_moon_prefers_the_shared_models_features_to_the_sites_last(network, batch, settings):
    method, other = methods.Moon(network, settings()), ReidNetwork(settings().model)
    last, shared = (each.eval()(batch.images, batch.bias) for each in (network, other))
    method.begin(shared_of(other))
    assert method.terms(shared, batch)["moon"] < math.log(2) < method.terms(last, batch)["moon"]


@pytest.mark.parametrize("backbone", [{}, {"name": "dinov2-s", "drop_stages": 10}])
def test_mixstyle_moves_statistics_between_images_and_only_in_training(backbone, batch, settings):
    always = {"baselines.mixstyle_probability": 1, "baselines.mixstyle_alpha": 100}
    config = settings(always | {"model.backbone": backbone, "model.height": 42})
    torch.manual_seed(0)
    network, seen = ReidNetwork(config.model), []
    (stage, *_), axes = network.backbone.early_stages()
    stage.register_forward_hook(lambda _, __, maps: seen.append(maps.mean(dim=axes)))
    MixStyle(network, config)
    stage.register_forward_hook(lambda _, __, maps: seen.append(maps.mean(dim=axes)))
    images = torch.rand(6, 3, 42, 16) * torch.linspace(0.2, 1, 6).view(6, 1, 1, 1)
    for training in (True, False):
        network.backbone.train(training)(images)
    before, mixed, plain, unchanged = seen
    assert mixed.var(dim=0).sum() < 0.9 * before.var(dim=0).sum()
    assert (mixed <= before.amax(dim=0) + 1e-4).all() and (mixed >= before.amin(dim=0) - 1e-4).all()
    assert torch.equal(plain, unchanged)


def test_every_recipe_loads_and_the_papers_rate_falls_twice():
    configs = {file.stem: load_federation_config(file.stem) for file in RECIPES.glob("*.yaml")}
    assert configs["paper"].anchors.towers.kind == configs["cpu"].anchors.towers.kind == "clip"
    assert configs["fine-tune"].anchors.towers.kind == "stand-in"
    config = configs["paper-vit"].optimizer
    optimizer, rates = make_optimizer(torch.nn.Linear(2, 2), config), []
    for round in (1, 20, 21, 40, 41):
        set_rate(optimizer, config, (round - 0.5) / 60)
        rates.append(optimizer.param_groups[0]["lr"])
    assert isinstance(optimizer, torch.optim.SGD)
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5])
