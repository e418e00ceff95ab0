import csv
import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.metrics.cluster import pair_confusion_matrix

from cityguard_ray.adaptation.config import load_adapt_config
from cityguard_ray.adaptation.fit import finish, fit_linear
from cityguard_ray.adaptation.job import adapt
from cityguard_ray.adaptation.reading import site_tracks
from cityguard_ray.adaptation.steps.memory_loss import MemoryLoss
from cityguard_ray.data.load import load_data
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.data.writing import write_manifest
from cityguard_ray.evaluation.retrieval import evaluate, scored_rows
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.training.fit import fit
from cityguard_ray.training.step.objective import Batch

LINEAR = load_adapt_config("demo")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def site_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "station"
    config = CityConfig(people=120, cameras=3, visits=3, frames=3, colour_cast=0.4, seed=5)
    synthesize(folder, config)
    return folder


@pytest.fixture(scope="module")
def site(site_folder):
    return load_data(site_folder)


@pytest.fixture(scope="module")
def adapted(site, model_folder, tmp_path_factory):
    return adapt(site, model_folder, tmp_path_factory.mktemp("adapted") / "model", LINEAR)


def mean_ap(model, site):
    return evaluate(Encoder(model).embed(scored_rows(site), tracks=True)).scores.means()["mAP"]


def test_the_linear_fit_helps_other_people_and_gives_all_that_a_gallery_needs(
    adapted, site, model_folder
):
    model, start = load_model(adapted.model), load_model(model_folder)
    assert mean_ap(model, site) > mean_ap(start, site) + 0.1
    assert model.dims == sorted(model.card.scores) == [16, 32, 64]
    assert set(model.card.transit.pairs) == set(site.distinct("camera"))
    (record,) = model.card.adaptations
    assert (record.site, record.tracks, record.parent) == ("station", 216, start.fingerprint)
    assert "outside the ε" in (adapted.model / "model.json").read_text().replace("\\u03b5", "ε")


def test_identities_change_nothing(adapted, site, model_folder, tmp_path):
    shuffled = np.random.default_rng(0).permutation(site.text("identity"))
    again = adapt(site.with_text("identity", shuffled), model_folder, tmp_path / "again", LINEAR)
    assert load_model(again.model).fingerprint == load_model(adapted.model).fingerprint


def test_a_later_camera_works_at_once_and_better_after_adapting_again(site, model_folder, tmp_path):
    early = adapt(site.take(site.text("camera") != "cam03"), model_folder, tmp_path / "a", LINEAR)
    again = adapt(site, early.model, tmp_path / "b", LINEAR)
    scores = [
        mean_ap(load_model(folder), site) for folder in (model_folder, early.model, again.model)
    ]
    assert scores[0] < scores[1] < scores[2]
    assert len(load_model(again.model).card.adaptations) == 2
    fewer = adapt(site.take(site.text("camera") != "cam01"), again.model, tmp_path / "c", LINEAR)
    assert "lacks: 'cam01'" in fewer.summary.notes[-1]


def test_a_model_that_was_trained_on_the_site_is_not_made_worse(city, model_folder, tmp_path):
    result = adapt(city, model_folder, tmp_path / "again", LINEAR)
    assert mean_ap(load_model(result.model), city) > mean_ap(load_model(model_folder), city) - 0.01


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: rows.take([0]), "fewer than 8 tracks"),
        (lambda rows: rows.take(np.arange(9)), "fewer than 8 tracks"),
        (lambda rows: rows.take(rows.text("camera") == "cam01"), "one camera"),
        (lambda rows: rows.with_text("camera", [None] * len(rows)), "no `camera` column"),
    ],
)
def test_too_little_gets_what_is_possible_and_a_statement(
    change, said, site, model_folder, tmp_path
):
    result = adapt(change(site), model_folder, tmp_path / "model")
    notes, model = " ".join(result.summary.notes), load_model(result.model)
    assert said in notes
    assert "No threshold could be fitted" in notes
    assert "self-training" in notes.lower() and "was left out" in notes
    assert not model.card.scores
    assert np.isfinite(Encoder(model).embed(site.take([0, 1])).vectors).all()


def test_the_command_takes_lone_crops_and_shows_people_only_on_request(
    cli, site, model_folder, tmp_path
):
    blank, rows = [None] * len(site), site.with_text("camera", "<b>" + site.text("camera"))
    write_manifest(
        rows.with_text("track", blank).with_text("identity", blank), tmp_path / "crops.csv"
    )
    (tmp_path / "cameras.csv").write_text(
        (site.root / "cameras.csv").read_text().replace("\ncam", "\n<b>cam")
    )
    command = ["adapt", tmp_path / "crops.csv", "--model", model_folder, "--out", tmp_path / "m"]
    result = cli(*command, "--epochs", 0, "--show-pairs", tmp_path / "pairs.html")
    assert result["model"] == str(tmp_path / "m")
    assert 216 <= result["tracks"] < 3 * 216
    assert result["pairs"] == sum(each["pairs"] for each in result["camera_pairs"]) > 20
    assert "centring" in result["kept"]
    report, sheet = (
        path.read_text() for path in (tmp_path / "m/report/index.html", tmp_path / "pairs.html")
    )
    assert report.count("image/svg") == 3
    assert "image/jpeg" not in report
    assert "<b>" not in report + sheet
    assert sheet.count("image/jpeg") == 2 * min(40, result["pairs"])

    assert "already exists" in cli(*command, status=2)["error"]
    assert cli(*command, "--resume")["pairs"] == result["pairs"]
    cli("gallery", "create", tmp_path / "g", "--model", tmp_path / "m", "--epsilon", 50)
    assert not list((tmp_path / "g").rglob("adaptation.json"))


def test_link_numbers_people_across_cameras_and_keeps_every_row(cli, adapted, site, tmp_path):
    test = scored_rows(site)
    write_manifest(test.with_text("identity", [None] * len(test)), tmp_path / "in.csv")
    result = cli(
        "link", tmp_path / "in.csv", "--model", adapted.model, "--out", tmp_path / "out.csv"
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["track"] for row in rows] == test.text("track").tolist()
    assert (result["tracks"], result["people"]) == (144, len({row["person"] for row in rows}))
    first = [track[0] for track in test.tracks()]
    (_, wrong), (missed, right) = pair_confusion_matrix(
        test.codes("identity")[first], [int(rows[row]["person"]) for row in first]
    )
    assert 2 * right / (2 * right + wrong + missed) > 0.6
    write_manifest(test.take(test.text("camera") == "cam01"), tmp_path / "one.csv")
    refused = cli(
        "link",
        tmp_path / "one.csv",
        "--model",
        adapted.model,
        "--out",
        tmp_path / "x.csv",
        status=2,
    )
    assert "across cameras" in refused["error"]


def test_the_memory_loss_compares_tracks_within_each_camera():
    """Two cameras see two people, who are opposite once the cameras are centred."""
    means = torch.tensor([[0.6, 0.8, 0], [-0.6, 0.8, 0], [0.6, 0, 0.8], [-0.6, 0, 0.8]])
    loss, rows = MemoryLoss(means, torch.tensor([0, 0, 1, 1]), 1.0, 2), torch.arange(4)

    def memory_term(people):
        loss.people.copy_(torch.tensor(people))
        return loss(means, Batch(None, loss.people, None, None, rows, None))["memory"].item()

    right, wrong = np.log1p(np.exp(-2)), np.log1p(np.exp(2))
    assert memory_term([0, 1, 2, 3]) == pytest.approx(right)
    assert memory_term([0, 1, 0, 1]) == pytest.approx(2 * right)
    assert memory_term([0, 1, 1, 0]) == pytest.approx(right + wrong)
    loss.chances.fill_(0.25)
    assert memory_term([0, 1, 1, 0]) == pytest.approx(right + 0.25 * wrong)
    loss(means[[1, 1, 2, 3]], Batch(None, loss.people, None, None, rows, None))
    assert loss.latest[0].mean(dim=0).tolist() == pytest.approx([0, 0.8, 0])


def test_self_training_beats_the_linear_fit_and_resumes_bit_for_bit(adapted, site, model_folder):
    config, states = LINEAR.updated({"epochs": 12}), []
    parent = load_model(model_folder)
    linear = fit_linear(parent, site_tracks(Encoder(parent), site.split("train"), 16), config)
    trained = fit(linear.plan, CPU, on_epoch=lambda state: states.append(deepcopy(state)))
    result = finish(linear, trained)
    assert "self-training" in result.model.card.adaptations[0].kept
    assert mean_ap(result.model, site) > mean_ap(load_model(adapted.model), site) + 0.05
    assert len(linear.plan.tracks) < 0.9 * 216
    resumed = fit(linear.plan, CPU, resume_from=states[-3]).model.network.backbone.state_dict()
    for name, tensor in result.model.network.backbone.state_dict().items():
        assert torch.equal(tensor, resumed[name]), name


def test_self_training_that_does_harm_is_dropped(adapted, site, model_folder):
    parent, config = load_model(model_folder), LINEAR.updated({"epochs": 1})
    linear = fit_linear(parent, site_tracks(Encoder(parent), site.split("train"), 16), config)
    spoilt = fit(linear.plan, CPU)
    for weights in spoilt.model.network.projection.parameters():
        weights.data[2:] = 0  # Two dimensions are left.
    result = finish(linear, spoilt)
    assert (result.chosen.decisions[-1].step, result.chosen.decisions[-1].kept) == (
        "self-training",
        False,
    )
    assert mean_ap(result.model, site) == pytest.approx(mean_ap(load_model(adapted.model), site))


@pytest.mark.system
@pytest.mark.shared_cluster
def test_two_workers_on_ray_train_resume_after_an_interruption(site_folder, model_folder, tmp_path):
    config, out = LINEAR.updated({"epochs": 3, "workers": 2}), tmp_path / "site"

    def interrupt(progress):
        if progress.stage == "Fitting the projection heads and the threshold":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adapt(site_folder, model_folder, out, config, on_progress=interrupt)
    assert not out.exists()
    trained = json.loads((tmp_path / "site.run/history.json").read_text())["epochs"]
    with pytest.raises(ValueError, match="resume"):
        adapt(site_folder, model_folder, out, config)
    with pytest.raises(ValueError, match="cannot be resumed"):
        adapt(site_folder, model_folder, out, config.updated({"epochs": 4}), resume=True)
    result = adapt(site_folder, model_folder, out, config, resume=True)
    assert result.summary.epochs == trained
    assert [record["epoch"] for record in trained] == [1, 2, 3]
    assert not (tmp_path / "site.run").exists()
