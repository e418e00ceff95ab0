"""What sets CrossStyle, FedReID, SNR, DACS and SSCU apart, and what they keep at the site."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.job import adapt
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import InputError
from cityguard_ray.federated.methods import experts, mixing
from cityguard_ray.federated.methods.entropy import entropy, rising
from cityguard_ray.federated.methods.snr import Snr
from cityguard_ray.federated.start import Start
from cityguard_ray.federated.transport.messages import Message
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import export_model
from cityguard_ray.model.folder import load_model
from cityguard_ray.model.layers.restitution import Restitution
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.training.step.objective import Learner
from tests.federated.conftest import fingerprint, shared_of, site_states


def learner_of(kind, network, config, round):
    method = kind(network, config, 3)
    method.begin(shared_of(network), round)
    return Learner(network, 3, config.loss, torch.float32, method).train(), method


def taught_by(learner, term):
    """The parts of the learner that a term's gradient reaches."""
    learner.zero_grad()
    term.backward(retain_graph=True)
    names = [n for n, p in learner.named_parameters() if p.grad is not None and p.grad.any()]
    return {name.removeprefix("extension.").partition(".")[0] for name in names}


def test_entropies_are_put_in_order_by_softplus():
    doubts = entropy(torch.tensor([[100.0, 0, 0], [0, 0, -100], [0, 0, 0]]))
    assert doubts.tolist() == pytest.approx([0, math.log(2), math.log(3)], abs=1e-6)
    assert rising(*doubts) == pytest.approx(math.log(3 / 2) + math.log(5 / 3))


def test_crossstyle_gives_a_rectangle_the_statistics_of_another_images(network, batch, settings):
    torch.manual_seed(0)
    others = 0.4 + 0.1 * batch.images.flip(0) + torch.linspace(0, 0.2, 32)[:, None]
    inside, theirs = mixing.rectangles(batch.images), mixing.rectangles(others)
    styled = mixing.cross_style(batch.images, inside, others, theirs)
    for image, new, other, own, their in zip(
        batch.images, styled, others, inside[:, 0], theirs[:, 0], strict=True
    ):
        assert torch.equal(own, own.any(1, keepdim=True) & own.any(0)) and not own.all()
        assert torch.equal(new[:, ~own], image[:, ~own])
        got, wanted = (torch.std_mean(v, 1, correction=0) for v in (new[:, own], other[:, their]))
        torch.testing.assert_close(got, wanted, atol=1e-4, rtol=0)
    flat = torch.tensor([0.2, 0.8]).view(2, 1, 1, 1).expand(2, 3, 32, 16)
    (view,) = mixing.CrossStyle(network, settings()).views(flat)
    assert all(image.aminmax() == pytest.approx((0.2, 0.8), abs=1e-3) for image in view)


def test_fedreid_distils_its_expert_into_the_shared_network_from_round_two(
    network, batch, settings
):
    learner, method = learner_of(experts.FedReid, network, settings(), round=1)
    assert list(learner(batch)) == ["identity", "triplet", "expert"]
    before = method.expert.network.projection[1].weight.clone()
    method.begin(shared_of(ReidNetwork(settings().model)), 2)
    assert torch.equal(method.expert.network.projection[1].weight, before)
    terms = learner(batch)
    assert taught_by(learner, terms["distillation"]) == {"network", "prototypes"}
    assert taught_by(learner, terms["expert"]) == {"expert"}
    taught, own = (
        (each.logits(each.network(batch.images, batch.bias)) / 3).softmax(dim=1)
        for each in (method.expert, learner)
    )
    divergence = (taught * (taught / own).log()).sum(dim=1).mean().item()
    assert terms["distillation"].item() == pytest.approx(9 * divergence, rel=0.01)


def test_snr_gives_back_the_share_of_the_style_that_its_gate_lets_through():
    layer, maps = Restitution(4), 3 + 2 * torch.randn(2, 4, 8, 4)
    normalised, gate = F.instance_norm(maps), layer.gate[2]
    gate.weight.detach().zero_()
    for logit, expected in ((-30, normalised), (30, maps), (0, (normalised + maps) / 2)):
        gate.bias.detach().fill_(logit)
        torch.testing.assert_close(layer(maps), expected)
        useful, plain, useless = layer.pooled_parts(maps)
        torch.testing.assert_close(useful, expected.mean(dim=(2, 3)))
        torch.testing.assert_close(useful + useless - plain, maps.mean(dim=(2, 3)))


def test_snr_orders_the_doubts_after_each_of_three_stages(batch, settings):
    osnet = {"name": "osnet-x0.25", "drop_stages": 0}
    config = Start.of(settings({"method": "snr", "model.backbone": osnet}), None).config
    learner, method = learner_of(Snr, ReidNetwork(config.model), config, round=1)
    terms = learner(batch)
    assert taught_by(learner, terms["stages"]) == {"classifiers"}
    assert taught_by(learner, terms["restitution"]) == {"network", "classifiers"}
    assert [layer.gate[0].weight.grad.any() for layer in method.network.restitution] == [True] * 3
    with pytest.raises(InputError, match="ResNet or OSNet"):
        ReidNetwork(config.model.updated({"backbone": {"name": "dinov2-s", "drop_stages": 10}}))


def test_dacs_learns_its_style_apart_from_the_networks(network, batch, settings):
    learner, method = learner_of(experts.Dacs, network, settings(), round=1)
    assert len(method.views(batch.images)) == 1
    method.begin(shared_of(network), 2)
    original, styled = method.views(batch.images)
    # The images' own brightness and contrast are gone.
    torch.testing.assert_close(method.restyle(0.5 * original + 0.2), styled, atol=1e-3, rtol=0)
    terms = learner(batch)
    assert taught_by(learner, terms["identity"]) == {"network", "prototypes"}
    for name in ("diversity", "authenticity"):
        assert taught_by(learner, terms[name]) == {"scale", "shift"}

    statistics = network.neck.running_mean.clone()
    method.shift.detach().add_(1)
    assert method.style_terms(batch, learner)["diversity"] < terms["diversity"] < 0
    assert torch.equal(network.neck.running_mean, statistics) and network.training


def test_sscu_remembers_restyled_features_only_after_a_round_that_helped(network, batch, settings):
    learner, method = learner_of(experts.Sscu, network, settings(), round=2)
    method.judge({"mAP": 0.5})
    assert "network" in taught_by(learner, learner(batch)["prototypes"])
    first = method.memory.clone()
    method.judge({"mAP": 0.4})
    assert torch.equal(method.memory, first) and not method.pending.any()
    learner(batch)
    restyled = F.normalize(method.pending)
    method.judge({"mAP": 0.45})
    torch.testing.assert_close(method.memory, F.normalize(first + restyled))
    assert not torch.allclose(method.memory, first)


@pytest.mark.parametrize(
    ("method", "private"),
    [
        ("fedreid", ["expert.prototypes", "expert.network.projection.1.weight"]),
        ("snr", ["classifiers.0.weight"]),
        pytest.param("dacs", ["scale", "shift", "expert.prototypes"], marks=pytest.mark.system),
        ("sscu", ["scale", "shift", "expert.prototypes", "memory", "pending"]),
    ],
)
def test_private_state_stays_at_the_site_and_survives_a_resume(
    run, sites, tamper, interrupted, method, private
):
    sent, changes = [], {"method": method, "sampler.steps": 1}
    tamper(lambda site, request, answer: sent.append(answer) or answer)
    unbroken = run(changes, data=sites[1:2])
    resumed = interrupted(changes, 3, data=sites[1:2])
    assert fingerprint(resumed) == fingerprint(unbroken)
    state, again = (site_states(each, "south")[-1] for each in (unbroken, resumed))
    torch.testing.assert_close(again, state, rtol=0, atol=0)
    shared = set(load_model(unbroken.model).network.state_dict())
    assert all(set(Message.decode(payload).weights) <= shared for payload in sent)
    for name in private:
        tensor = state[f"extension.{name}"]
        row = tensor[tensor.flatten(1).norm(dim=1).argmax()]
        assert row.any() and row.numpy().tobytes() not in b"".join(sent)


@pytest.mark.system
def test_snrs_layers_are_averaged_stored_adapted_and_exported(run, sites, model_folder, tmp_path):
    result = run({"method": "snr", "rounds": 1}, data=sites[:2], start_from=model_folder)
    first = torch.load(next(tmp_path.glob("run/sites/north/*/round-1.pt")))["learner"]
    model = load_model(result.model)
    assert not torch.equal(model.network.restitution[0].gain, first["network.restitution.0.gain"])
    adapted = adapt(sites[3], result.model, tmp_path / "site", AdaptConfig(epochs=0)).model
    export_model(adapted)
    rows = load_data(sites[3])
    expected = Encoder(model, "cpu").raw(rows)[1]
    for runtime in ("torch", "float32"):
        assert Encoder(adapted, "cpu", runtime).raw(rows)[1] == pytest.approx(expected, abs=1e-3)
    model.network.restitution[0].gate[2].bias.detach().fill_(-30)
    assert not np.allclose(Encoder(model, "cpu").raw(rows)[1], expected, atol=0.01)
