import re

import pytest
import torch

from cityguard_ray.errors import InputError
from cityguard_ray.evaluation import privacy_curve
from cityguard_ray.evaluation.assessment import Options, assess_model, is_foreign, load_test_data
from cityguard_ray.evaluation.retrieval import scored_rows
from cityguard_ray.evaluation.robustness import CONDITIONS, RADIUS, attack, require_conditions
from cityguard_ray.model.card import Source
from tests.data.test_layouts import regdb


def test_attacks_stay_within_their_radius_and_the_image_range():
    images, weights = torch.rand(2, 3, 8, 4).round(), torch.randn(96, 5)
    for steps in (1, 20):
        moved = attack(
            lambda x: x.flatten(1) @ weights, images, torch.randn(2, 5), steps, random_start=True
        )
        assert (moved - images).abs().max() == pytest.approx(RADIUS, abs=1e-6)
        assert moved.min() >= 0 and moved.max() <= 1


def test_attacks_hurt_and_times_help(encoder, city):
    options = Options(conditions=(*CONDITIONS, "fgsm:1", "fgsm:4"))
    summary, _ = assess_model(encoder, scored_rows(city), options)
    maps = {name: scores["mAP"] for name, scores in summary["conditions"].items()}
    assert maps.pop("fgsm:4") == maps["fgsm"] < maps.pop("fgsm:1") < maps["clean"]
    assert (
        maps["pgd"]
        <= maps["fgsm"]
        < maps["clean"]
        == pytest.approx(summary["appearance_only"]["mAP"])
    )
    assert maps["low-light"] < maps["clean"] < summary["mAP"]
    assert len(set(maps.values())) >= len(maps) - 1


@pytest.mark.parametrize("name", ["pgd:0", "pgd:100", "pgd:0.5", "blur:2"])
def test_a_radius_is_a_whole_number_and_belongs_to_an_attack(name):
    with pytest.raises(InputError, match="as in pgd:2"):
        require_conditions([name])


def test_a_model_is_scored_only_on_the_fold_that_it_did_not_see(encoder, tmp_path):
    regdb(tmp_path)
    zero_shot = load_test_data(tmp_path, encoder.model.card)
    assert len(zero_shot.protocol.trials) == 20
    assert is_foreign(zero_shot, encoder.model.card)
    card = encoder.model.card.model_copy(
        update={"sources": (Source(name="x", layout="regdb", fold=4),)}
    )
    assert [trial.fold for trial in load_test_data(tmp_path, card).protocol.trials] == [4, 4]


def test_the_curve_rises_and_recommends_an_epsilon_that_is_enough(encoder, city):
    embeddings = encoder.embed(scored_rows(city))
    result = privacy_curve.measure(encoder.model, embeddings, [0.1, 10, 1000], draws=4)
    ranks = [p["rank1"] for p in result["points"] if (p["mechanism"], p["dim"]) == ("privunit", 64)]
    assert (
        ranks[0] < 0.15 < ranks[1] < ranks[2] == pytest.approx(result["clean"]["rank1"], abs=0.02)
    )
    best = result["recommended"]
    assert best["mechanism"] == "privunit"
    assert best["epsilon"] < 1000
    simulator = privacy_curve.Simulator(encoder.model, embeddings, draws=4)
    enough = [
        simulator.meets("privunit", share * best["epsilon"], best["dim"], result["wanted"])
        for share in (0.7, 1)
    ]
    assert enough == [False, True]


def test_the_report_is_self_contained_and_shows_people_only_on_request(cli, run_folder, tmp_path):
    strange = tmp_path / "<script>$x^"
    strange.symlink_to(run_folder)
    cli("report", strange, "--out", tmp_path / "plain.html", "--group-by", "carries")
    page = (tmp_path / "plain.html").read_text()
    assert set(re.findall(r'(?:src|href)="([^;"]*)', page)) == {"data:image/svg+xml"}
    assert page.count("<figure") == 7
    assert "is on the shortlist in" in page
    assert "Disparities by carries" in page
    assert "<script" not in page
    cli("report", run_folder, "--out", tmp_path / "plain.html", status=2)
    cli("report", run_folder, "--out", tmp_path / "people.html", "--show-people")
    assert "data:image/jpeg" in (tmp_path / "people.html").read_text()
