"""Changing the model of a gallery that is being served."""

from dataclasses import replace

import numpy as np
import pytest

from cityguard_ray import Policy, create_gallery
from cityguard_ray.errors import InputError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.governance import keys
from cityguard_ray.gallery.upkeep import changes
from cityguard_ray.ingest.add import add_data
from cityguard_ray.model.folder import load_model, save_model
from tests.builders import held


@pytest.fixture
def other_model(model_folder, tmp_path):
    """The same network under a rotated head, so that its vectors mean nothing to the first."""

    def make(**card):
        model = load_model(model_folder)
        turn = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0].astype(np.float32)
        heads = model.heads | {8: model.heads[8] @ turn}
        save_model(
            replace(model, heads=heads, card=model.card.model_copy(update=card)), tmp_path / "m2"
        )
        return tmp_path / "m2"

    return make


def test_an_upgrade_while_serving_keeps_every_record_key_and_charge(
    start, cli, other_model, model_folder, encoder, city
):
    api = start(epsilon=500)
    gallery = api.service.gallery
    api.post("records", track="old", camera="gate")
    api.post("records", track="erased", camera="gate")
    api.http.delete("/v1/records/erased")
    before, *others = api.post("search", purpose="test", k=50).json()["matches"]
    alone_before = {match["track"]: match["score"] for match in others}
    info = cli("gallery", "upgrade", gallery.path, "--model", other_model(), "--dim", 8)
    assert [(model["dim"], model["records"]) for model in info["models"]] == [(8, 0), (32, 41)]

    assert api.post("records", track="old", camera="gate").json()["duplicate"]
    assert api.post("records", track="erased", camera="gate").status_code == 403
    assert not api.post("records", track="new", camera="gate").json()["duplicate"]
    assert [len(record.vector) // 2 for record in held(gallery)[-2:]] == [32, 8]
    reply = api.post("search", purpose="test", k=50).json()
    found = {match["track"]: match for match in reply["matches"]}
    assert (reply["searched"], len(reply["models"]), set(list(found)[:2])) == (
        42,
        2,
        {"old", "new"},
    )
    assert found["old"]["similarity"] == pytest.approx(before["similarity"])
    new, old = (
        model.tables.impostors for model in api.service.pipeline.models.ready(gallery.config.models)
    )
    for name, score in alone_before.items():
        match = found[name]
        assert new.log_odds_of(match["score"]) == pytest.approx(old.log_odds_of(score), abs=0.01)
        assert match["match"] == (match["score"] >= reply["threshold"])
    alone = api.http.post("/v1/search", data={"purpose": "test", "track": "new"}).json()
    assert (alone["searched"], len(alone["warnings"])) == (1, 1)
    with pytest.raises(InputError, match="not the model of"):
        add_data(gallery, encoder, city.split("query"))

    records.erase(gallery, before=1.78e9)
    records.erase(gallery, track="old")
    changes.clean_up(gallery)
    assert len(api.post("search", purpose="test").json()["models"]) == 1
    assert keys.list_keys(gallery)[0]["queries_today"] == 4
    cli("gallery", "verify", gallery.path)


def test_records_of_a_model_without_a_threshold_are_ranked_but_not_judged(
    cli, other_model, model_folder, city, tmp_path
):

    crop = city.split("query").source(0)[0]
    gallery = create_gallery(tmp_path / "g", other_model(scores={}), Policy(epsilon=500), dim=8)
    add_data(gallery, gallery.encoder, city.split("gallery"))
    order = [match["track"] for match in gallery.search(crop, "test", k=40)["matches"]]
    gallery.upgrade(model_folder, dim=32)
    assert gallery.encoder.model.fingerprint == load_model(model_folder).fingerprint
    gallery.add(crop, "new", "gate")
    reply = gallery.search(crop, "test", k=41)
    assert [match["track"] for match in reply["matches"]] == ["new", *order]
    assert [match["match"] for match in reply["matches"]] == [True] + [None] * 40
    assert "no verdict" in reply["warnings"][0]

    cli("gallery", "backup", gallery.path, "--out", tmp_path / "backup")
    cli(
        "gallery",
        "restore",
        tmp_path / "backup",
        tmp_path / "r",
        "--journal",
        gallery.path / "journal",
    )
    cli("gallery", "verify", tmp_path / "r")
    assert (
        cli("gallery", "export", tmp_path / "r", "--to", tmp_path / "all.parquet")["exported"] == 41
    )
    records.erase(gallery, before=1.78e9)
    assert [folder.name for folder in gallery.path.glob("model*")] == ["model-1"]
