"""On the small model of the release, so that nothing has to be trained."""

import json
from pathlib import Path

import pytest

import cityguard_ray as cg
from tests.builders import at_angles
from tests.release.conftest import answers, stored  # noqa: F401 (fixtures)

pytestmark = pytest.mark.usefixtures("stored")


def test_the_function_gives_what_the_released_command_gave(cli, answers):  # noqa: F811
    released = answers["values"][
        "evaluate city --model run --group-by camera --out out/evaluation.json"
    ]
    result = cg.evaluate_model("city", "run", group_by="camera")
    assert result.queries == released["queries"]
    assert result.appearance_only.mAP == pytest.approx(released["appearance_only"]["mAP"])
    assert result.disparities["camera"]["dpd"] == pytest.approx(
        released["disparities"]["camera"]["dpd"]
    )
    assert result.as_dict().keys() >= released.keys()

    result.save("result.json")
    with pytest.raises(cg.ConflictError):
        result.save("result.json")
    gain = cli("compare", "result.json", "--against", "evaluation.json")["mAP"]["difference"]
    before = json.loads(Path("evaluation.json").read_text())["mAP"]
    assert gain == pytest.approx(result.mAP - before, abs=1e-6)


def test_objects_score_as_their_files_do():
    manifest, model = cg.load_data("city"), cg.load_model("run")
    direct = cg.evaluate_model(manifest, model, transit=False, conditions=["blur"])
    assert direct.conditions["clean"].mAP == pytest.approx(direct.mAP)
    embeddings = cg.Encoder(model).embed(manifest)
    assert cg.evaluate(embeddings).summary()["mAP"] == pytest.approx(direct.mAP)
    for given in (embeddings, "embeddings.parquet"):
        result = cg.evaluate_embeddings(given)
        assert (result.mAP, result.runtime) == (pytest.approx(direct.mAP), None)
    with pytest.raises(cg.InputError, match="`cameras="):
        cg.evaluate_model(manifest, model, cameras="city/cameras.csv")


def test_one_group_has_no_disparity(cli):
    manifest = Path("city/manifest.csv")
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join([f"{header},site", *(f"{row},north" for row in rows)]))
    evaluate = ["evaluate", "city", "--model", "run", "--group-by", "site"]
    found = cli(*evaluate, "--out", "one.json")["disparities"]["site"]
    assert found == json.loads(Path("one.json").read_text())["disparities"]["site"]
    assert (found["dpd"], found["deodds"], found["es_auc"]) == (None, None, None)
    assert found["auc"] == found["groups"]["north"]["auc"]
    table = cli(*evaluate, as_json=False)
    assert "no disparity" in table
    assert "DPD" not in table
    cli("report", "run", "--out", "report.html", "--group-by", "site")
    by_camera, by_site = Path("report.html").read_text().split("Disparities by")[1:]
    assert "DPD" in by_camera
    assert "DPD" not in by_site
    assert "only one group" in by_site


def test_a_group_that_cannot_be_scored_is_no_second_group():
    embeddings = at_angles(
        [0, 10, 1, 90],
        identity=list("acab"),
        light=["day", "night"] * 2,
        split=["query"] * 2 + ["gallery"] * 2,
    )
    found = cg.evaluate_embeddings(embeddings, group_by=["light"]).disparities["light"]
    assert (list(found["groups"]), found["dpd"]) == (["day"], None)
