import subprocess
import sys

import pytest

from cityguard_ray.cli import demo, output
from tests.builders import tiny_config


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cityguard_ray", "--help"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in printed.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "numpy", "pydantic", "sqlalchemy"}


def test_synth_and_inspect(cli, tmp_path):
    assert cli("data", "synth", tmp_path / "city", "--people", 5)["images"] == 60
    cli("data", "synth", tmp_path / "city", status=2)
    next((tmp_path / "city/images").rglob("*.jpg")).write_bytes(b"")
    summary = cli("data", "inspect", tmp_path / "city")
    assert sum(split["images"] for split in summary["splits"].values()) == 59
    assert "not an image" in summary["skipped"][0]["reason"]
    assert "query" in cli("data", "inspect", tmp_path / "city", as_json=False)


def test_stored_embeddings_score_as_their_model_does(cli, city_folder, model_folder, tmp_path):
    file, result = tmp_path / "e.parquet", tmp_path / "result.json"
    assert cli("embed", city_folder, "--model", model_folder, "--out", file)["images"] == 300
    cli("embed", city_folder, "--model", model_folder, "--out", file, status=2)
    direct = cli("evaluate", city_folder, "--model", model_folder, "--no-transit", "--out", result)
    assert (direct["queries"], direct["gallery"]) == (40, 80)
    assert cli("evaluate", "--embeddings", file)["mAP"] == pytest.approx(direct["mAP"], abs=1e-4)
    assert cli("evaluate", "--embeddings", file, "--tracks")["queries"] == 20
    reranked = cli(
        "evaluate", "--embeddings", file, "--rerank", "--out", tmp_path / "reranked.json"
    )
    gain = cli("compare", tmp_path / "reranked.json", "--against", result)["mAP"]["difference"]
    assert gain == pytest.approx(reranked["mAP"] - direct["mAP"]) != 0
    text = cli(
        "evaluate", city_folder, "--model", model_folder, "--group-by", "camera", as_json=False
    )
    assert "DEOdds" in text
    cli("evaluate", city_folder, status=2)


def test_a_gallery_s_life(cli, city_folder, model_folder, tmp_path):
    gallery = tmp_path / "gallery"
    assert (
        "--epsilon" in cli("gallery", "create", gallery, "--model", model_folder, status=2)["error"]
    )
    assert not gallery.exists()
    store = f"sqlite:///{tmp_path}/elsewhere.db"
    cli("gallery", "create", gallery, "--model", model_folder, "--epsilon", 50, "--store", store)
    cli("gallery", "create", gallery, "--model", model_folder, "--epsilon", 50, status=2)
    assert cli("gallery", "add", gallery, city_folder)["added"] == 40
    assert cli("gallery", "add", gallery, city_folder)["duplicates"] == 40
    window = ["--since", "2026-05-04", "--until", "2026-05-05"]
    assert len(cli("gallery", "flows", gallery, *window, "--epsilon", 1)["flows"]) >= 6
    cli("gallery", "flows", gallery, *window, "--epsilon", 9.5, status=3)
    cli("gallery", "erase", gallery, status=2)
    erased = cli("gallery", "erase", gallery, "--camera", "cam01")["erased"]
    cli("gallery", "add", gallery, city_folder, status=3)
    info = cli("gallery", "info", gallery)
    assert (info["records"], info["mechanism"], info["epsilon"]) == (40 - erased, "privunit", 50)
    assert "weak formal guarantee" in cli("gallery", "info", gallery, as_json=False)
    assert cli("keys", "create", gallery, "--name", "desk", "--role", "search")["key"].startswith(
        "cg_"
    )
    cli("keys", "revoke", gallery, "--name", "desk")
    assert cli("keys", "list", gallery)["keys"][0]["revoked"]
    actions = [entry["action"] for entry in cli("gallery", "audit", gallery)["entries"]]
    assert actions == ["create", "add", "flows", "erase", "create-key", "revoke-key"]
    cli("gallery", "audit", gallery, "--csv", tmp_path / "audit.csv")
    assert cli("gallery", "verify", gallery)["head"] in (tmp_path / "audit.csv").read_text()
    cli("gallery", "verify", gallery, "--head", "0123", status=1)


def test_privacy_commands(cli, city_folder, model_folder, tmp_path):
    arguments = ["--epsilon", 1, "--delta", 1e-5, "--sensitivity", 2, "--releases", 4]
    assert cli("privacy", "calibrate", *arguments)["sigma"] == pytest.approx(2 * 7.4613, abs=1e-3)
    assert "epsilon" in cli("privacy", "calibrate", "--epsilon", "nan", status=2)["error"]
    target = [city_folder, "--model", model_folder]
    text = cli(
        "privacy", "curve", *target, "--rank1", 0.3, "--out", tmp_path / "c.png", as_json=False
    )
    assert "--mechanism privunit --epsilon" in text
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    audit = cli("privacy", "audit", *target, "--shadows", 1, "--set", "epochs=1")
    assert 1 < audit["linkage"]["lower_bound"] < 2.1
    assert audit["membership"]["people"] == 30


def test_the_demo_goes_on_without_pretrained_weights(capsys):
    config = tiny_config({"model.backbone.pretrained": True, "model.backbone.weights": "absent"})
    assert not demo._with_available_weights(config).model.backbone.pretrained
    assert "cannot be downloaded" in capsys.readouterr().err


def test_users_text_is_neither_markup_nor_terminal_control(capsys):
    output.table(["track"], [["[bold]\x1b[2J"]])
    assert "[bold]\\x1b[2J" in capsys.readouterr().out
