"""Starting from a model, sites without labels, and what each site has at the end."""

import json

import pytest
import torch

from benchmarks.federation.subsets import derived, unlabelled
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.federated import client, job
from cityguard_ray.federated.local import own_model
from cityguard_ray.federated.local.report import Comparison
from cityguard_ray.federated.run_folder import FederationFolder
from cityguard_ray.federated.start import Start
from cityguard_ray.federated.transport.messages import Broadcast, Message
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.card import Origin
from cityguard_ray.model.folder import Model, load_model, save_model
from tests.federated.conftest import fingerprint, history

OWN = {"own.enabled": True, "own.epochs": 1, "calibration.release_steps": 2}
ORIGIN = Origin(source="first.pth", terms="for research")


@pytest.fixture(scope="module")
def start(model_folder, tmp_path_factory):
    model = load_model(model_folder)
    card = model.card.model_copy(update={"origin": ORIGIN})
    save_model(Model(model.network, card), folder := tmp_path_factory.mktemp("start") / "model")
    return folder


@pytest.fixture(scope="module")
def tracked(city_folder, tmp_path_factory):
    """The city's tracks and times, without identities."""
    return derived(city_folder, tmp_path_factory.mktemp("tracked"), unlabelled)


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def test_a_federation_goes_on_from_a_model_and_records_it(run, sites, start, model_folder):
    lines, changes = [], {"method": "fedpav", "rounds": 1, "model.dim": 8}
    result = run(changes, data=sites[:2], start_from=start, on_progress=lines.append)
    parent, model = load_model(start), load_model(result.model)
    first = FederationFolder(result.model.parent).first_weights()
    before, after = parent.network.state_dict(), model.network.state_dict()
    for name, frozen in {"backbone.trunk.conv1.weight": True, "projection.1.weight": False}.items():
        assert torch.equal(first[name], before[name])
        assert torch.equal(after[name], before[name]) == frozen
    assert model.card.origin == ORIGIN and not model.card.cameras
    assert [source.name for source in model.card.sources] == ["city", "north", "south"]
    assert "camera attention is left out" in lines[0].stage
    for other in (None, model_folder):
        with pytest.raises(ConflictError, match="the model to start from"):
            run(changes, data=sites[:2], start_from=other, resume=True)


def test_a_blend_keeps_that_share_of_what_the_rounds_changed(run, sites, start):
    result = run({"method": "fedpav", "rounds": 1, "blend": 0.25}, data=sites[:2], start_from=start)
    folder, name = FederationFolder(result.model.parent), "projection.1.weight"
    first, last = (Broadcast.decode(folder.checkpoint(n)).weights[name] for n in (0, 1))
    kept = load_model(result.model).network.state_dict()[name] - first
    assert (last - first).norm() > 0
    assert (kept - (last - first) / 4).norm() < 0.01 * kept.norm()


def test_a_start_names_its_origin_its_frozen_modules_and_targets_that_it_has_seen(settings, start):
    osnet = {"name": "osnet-x0.25", "pretrained": True, "drop_stages": 0}
    config = settings({"model.backbone": osnet, "optimizer.freeze": ["conv1", "bn1", "layer1"]})
    public = Start.of(config, None)
    assert public.config.optimizer.freeze == ("conv1", "conv2", "pool2")
    assert public.card.origin.trained_on.startswith("ImageNet")
    assert "'city'" in Start.of(config, load_model(start)).warnings({"city", "west"})[0]


def test_the_command_takes_the_fine_tune_recipe_for_a_model(cli, start, monkeypatch, tmp_path):
    def refuse(data, out, config, **options):
        raise InputError(f"{config.anchors.towers.kind} {options['start_from']}")

    monkeypatch.setattr(job, "federate", refuse)
    line = "federate", "north", "--out", tmp_path / "run"
    assert cli(*line, "--from", start, status=2)["error"] == f"stand-in {start}"
    assert cli(*line, status=2)["error"] == "clip None"
    assert (
        "its own model.dim" in cli(*line, "--from", start, "--set=model.dim=8", status=2)["error"]
    )


def test_sites_with_and_without_labels_mix_and_each_gets_its_own_model(
    run, sites, tracked, start, tamper, interrupted
):
    sent, changes, data = {}, OWN | {"rounds": 3}, [tracked, sites[0]]

    def keep(site, request, answer):
        sent[site, request.step] = Message.decode(answer)
        return answer

    tamper(keep)
    result = run(changes, data=data, start_from=start)
    assert {"memory", "batch"} == set(history(result)["rounds"][0]["losses"]["city"])
    for step in ("open", "prepare", "train", "calibrate", "score"):
        ours, theirs = (sent[site, step] for site in ("city", "north"))
        assert set(ours.tensors()) <= set(theirs.tensors())
        assert set(ours.header()) <= set(theirs.header())
    assert sent["city", "own"] == sent["north", "own"] == Message(step="own")
    own = result.runs[0].own
    log = (own["city"].parent / "site.log").read_text().splitlines()
    assert [line[-2] for line in log[:2]] == ["1", "3"], "paired again every second round"

    for (site, folder), path in zip(own.items(), data, strict=True):
        model, alone = load_model(folder / "federated"), load_model(folder / "alone")
        rows = load_data(path)
        assert list(model.card.cameras) == rows.distinct("camera") and model.card.scores
        assert Encoder(model).camera_names(rows) == rows.text("camera").tolist()
        assert len(model.network.centres.unique(dim=0)) > 1 and model.card.origin == ORIGIN
        assert [source.name for source in alone.card.sources] == ["city", site]
        found = report_of(folder)["comparison"]
        assert found["measure"] == {"city": "check", "north": "mAP"}[site]
        assert min(found["alone"], found["federated"]) > 0.3
        better = alone if found["alone"] > found["federated"] else model
        assert load_model(folder).fingerprint == better.fingerprint
        assert not torch.equal(*(each.network.projection[1].weight for each in (model, alone)))
    assert report_of(own["city"])["transit"] and load_model(own["city"]).card.transit
    assert "held-out people, mAP is" in (own["north"] / "report.md").read_text()

    # Round 2 is not due for pairing, so it needs the stored pairs and memory.
    resumed = interrupted(changes | {"own.enabled": False}, 2, data=data, start_from=start)
    assert fingerprint(resumed) == fingerprint(result)


def test_a_site_without_labels_needs_a_model_and_sends_no_private_templates(
    run, sites, tracked, start, tmp_path
):
    with pytest.raises(InputError, match=r"'city' has no identities.*`start_from"):
        run(data=[sites[0], tracked])
    nameless = derived(tracked, tmp_path, lambda rows: rows.with_text("camera", [None] * len(rows)))
    with pytest.raises(InputError, match="'city' has no usable"):
        run(data=[nameless], start_from=start)
    run({"method": "styles", "styles.epsilon": 1, "rounds": 1}, data=[tracked], start_from=start)
    assert "templates" not in (tmp_path / "run/messages.jsonl").read_text()


def test_a_site_that_fails_to_make_its_model_is_asked_again(run, sites, monkeypatch, tmp_path):
    write, asked = client.write_own_model, []

    def fail_once(inputs, *rest):
        asked.append(inputs.site.name)
        if len(asked) == 1:
            raise OSError
        write(inputs, *rest)

    monkeypatch.setattr(client, "write_own_model", fail_once)
    changes = OWN | {"method": "fedpav", "rounds": 1, "own.compare": False}
    with pytest.raises(CityGuardError, match=r"'north' failed.*The shared model is"):
        run(changes, data=sites[:2])
    shared = load_model(tmp_path / "run").fingerprint
    result = run(changes, data=sites[:2], resume=True)
    assert asked == ["north", "south", "north"] and fingerprint(result) == shared
    assert [report_of(folder)["comparison"] for folder in result.runs[0].own.values()] == [None] * 2


def test_a_sites_federated_model_takes_its_share_of_the_weights_trained_alone(run, sites):
    changes = OWN | {"method": "fedpav", "rounds": 1, "own.epochs": 0, "own.mix": 0.25}
    outcome = run(changes, data=sites[:2]).runs[0]
    folders = (outcome.model, outcome.own["north"] / "alone", outcome.own["north"] / "federated")
    shared, alone, mixed = (load_model(each).network.projection[1].weight for each in folders)
    assert not torch.allclose(shared, alone)
    torch.testing.assert_close(mixed, 0.75 * shared + 0.25 * alone)


@pytest.mark.parametrize(("alone", "kept"), [(0.59, "federated"), (0.61, "alone")])
def test_a_site_keeps_the_model_that_scores_higher(run, sites, monkeypatch, alone, kept):
    found = Comparison(measure="mAP", count=9, federated=0.6, alone=alone, interval=(-0.1, 0.1))
    monkeypatch.setattr(own_model, "_by_labels", lambda *_: found)
    own = run(OWN | {"method": "fedpav", "rounds": 1}, data=sites[:2]).runs[0].own["north"]
    prints = {name: load_model(own / name).fingerprint for name in ("model", "federated", "alone")}
    assert prints["model"] == prints[kept] and prints["federated"] != prints["alone"]
    assert report_of(own)["kept"] == kept and f"copy of `{kept}`" in (own / "report.md").read_text()


@pytest.mark.parametrize(
    ("interval", "better"),
    [((0.01, 0.2), "federated"), ((-0.01, 0.2), "unclear"), ((-0.2, -0.01), "alone")],
)
def test_the_report_names_a_winner_only_where_the_interval_does(interval, better):
    found = Comparison(measure="mAP", count=9, federated=0.6, alone=0.5, interval=interval)
    assert found.better == better
