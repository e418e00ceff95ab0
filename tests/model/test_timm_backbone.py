import pytest
import timm
import torch
from safetensors.torch import save_file

from cityguard_ray.errors import InputError
from cityguard_ray.model.card import ModelCard
from cityguard_ray.model.downloads import WeightsUnavailableError
from cityguard_ray.model.folder import Model, load_model, save_model
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.config import load_config
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import plan_for

SMALL = {"model.height": 64, "model.width": 32, "sampler": {"identities": 2, "steps": 1}}
RANDOM = {"model.backbone.pretrained": False}


def settings(name, changes=None):
    """Over the default recipe, which is written for a ResNet."""
    return load_config(overrides=SMALL | {"model.backbone.name": f"timm:{name}"} | (changes or {}))


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_convnext", "test_vit", "swinv2_cr_tiny_224", "selecsls42"]
)
def test_it_trains_under_the_default_recipe_and_loads_offline(name, city, tmp_path):
    plan = plan_for(city.split("train"), settings(name, RANDOM))
    network = plan.network()
    Loop(network, plan.train, plan.config, torch.device("cpu")).run_epoch(0)
    trained = [n for n, p in network.named_parameters() if not torch.equal(p, plan.weights[n])]
    assert any(each.startswith("backbone.") for each in trained)
    assert not any(each.startswith("backbone.trunk.layer1.") for each in trained)  # Frozen.

    card = ModelCard(model=settings(name).model, cameras=network.cameras)  # As if pretrained.
    save_model(Model(network, card), tmp_path / "model")
    images, bias = torch.rand(3, 3, 64, 32), network.bias(["", "", ""])
    alone = load_model(tmp_path / "model").network(images[:1], bias[:1])
    torch.testing.assert_close(alone, network.eval()(images, bias)[:1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["test_convnext", "test_vit"])
def test_a_local_file_gives_timms_own_features_with_its_preprocessing(name, tmp_path):
    theirs = timm.create_model(name).eval()
    save_file(theirs.state_dict(), file := tmp_path / "weights.safetensors")
    local = {"model.backbone": {"weights": str(file), "drop_stages": 0}}
    config = settings(name, local | {"model.height": 160, "model.width": 160}).model
    images = torch.rand(1, 3, 160, 160)
    mean, std = (torch.tensor(theirs.pretrained_cfg[n])[:, None, None] for n in ("mean", "std"))
    wanted = theirs.forward_features((images - mean) / std)
    found = ReidNetwork(config, download=True).backbone.eval()(images)[1]
    torch.testing.assert_close(found if wanted.ndim == 4 else found.flatten(2).mT, wanted[:, -100:])
    ReidNetwork(settings(name, local).model, download=True)  # Position tables are resized.


def test_weights_are_never_silently_random(tmp_path):
    with pytest.raises(WeightsUnavailableError, match="pretrained=false"):
        ReidNetwork(settings("test_vit").model, download=True)
    weights = timm.create_model("test_vit").state_dict()
    del weights["blocks.1.mlp.fc1.weight"]
    save_file(weights, file := tmp_path / "weights.safetensors")
    config = settings("test_vit", {"model.backbone.weights": str(file)})
    with pytest.raises(InputError, match=r"lacks 'blocks\.1\.mlp"):
        ReidNetwork(config.model, download=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("convnext_tini", "Did you mean timm:convnext_tiny"),
        ("resnet18.a9_in1k", "Did you mean timm:resnet18.a"),
        ("hf-hub:timm/resnet18.a1_in1k", "list_models"),
        ("local-dir:weights", "list_models"),
        ("", "list_models"),
    ],
)
def test_only_names_in_timms_registry_are_taken_from_settings_or_a_card(name, message):
    with pytest.raises(InputError, match=message):
        settings(name)
    with pytest.raises(InputError, match=message):
        ModelCard.checked(model={"backbone": {"name": f"timm:{name}"}})


def test_a_misspelt_module_to_freeze_is_still_refused(city):
    with pytest.raises(InputError, match="'stem'"):
        plan_for(city, settings("test_convnext", RANDOM | {"optimizer.freeze": ["stemm"]}))
