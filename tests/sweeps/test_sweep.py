import json
import time
from dataclasses import replace

import pytest
import torch
import yaml
from ray import tune

from cityguard_ray.adaptation.config import load_adapt_config
from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import load_model
from cityguard_ray.settings import flatten
from cityguard_ray.sweeps.base import base_config
from cityguard_ray.sweeps.folder import SweepFolder, SweepRecord
from cityguard_ray.sweeps.job import with_held_out
from cityguard_ray.sweeps.results import pareto_front, summarise
from cityguard_ray.sweeps.search import SCORE, searcher
from cityguard_ray.sweeps.space import ReleaseGrid, SearchConfig, Space, load_space, space_names
from cityguard_ray.sweeps.trials import known_trials, trial_count, trials_at
from cityguard_ray.sweeps.work import assess, train_here
from cityguard_ray.training.config import load_config
from cityguard_ray.training.plan import make_plan
from cityguard_ray.training.runs.run_folder import RunFolder, description_of
from cityguard_ray.training.validation import validate
from tests.builders import TINY, tiny_config
from tests.processes import assert_all_end, assert_private, command

CPU = torch.device("cpu")
GAMMA = "loss.act.gamma0"
TRIALS = {"adapt": 8, "default": 16, "paper-margins": 10, "paper-privacy": 5, "paper-transport": 4}
TRIALS |= {"private": 24, "release": 1}


def record_of(space, score):
    """A whole sweep, in which `score` stands for training."""
    base = tiny_config()
    record = SweepRecord({"config": base.model_dump()}, 10, space, [])

    def finish(trial):
        trial.status, trial.result = "finished", {"mAP": score(trial)}
        record.trials.append(trial)

    for trial in known_trials(space, base, []):
        finish(trial)
    while len(record.trials) < trial_count(space):
        search = searcher(space, base, record.trials)  # As after an interruption.
        for name in "abc":
            proposal = search.suggest(name)
            finish(*trials_at(proposal["point"], proposal["settings"], space, base))
            search.on_trial_complete(name, {SCORE: record.trials[-1].result["mAP"]})
    return record


@pytest.mark.parametrize("name", space_names())
def test_every_packaged_space_fits_its_recipe_and_survives_being_stored(name):
    space = load_space(name)
    load = load_adapt_config if space.options.job == "adapt" else load_config
    base = load(space.options.recipe, overrides=space.fixed())
    tried = [dict(flatten(config.model_dump())) for config in space.extremes(base)]
    assert all(len({each[setting] for each in tried}) > 1 for setting in space.names)
    assert Space.parse(json.loads(json.dumps(space.document()))) == space
    assert trial_count(space) == TRIALS[name]


def test_optuna_starts_from_the_recipe_and_closes_in_on_the_best_value():
    vary = {
        GAMMA: {"low": 0.2, "high": 1},
        "epochs": {"low": 1, "high": 9},
        "optimizer.freeze": [[], ["bn1"]],
    }
    record = record_of(
        Space.parse({"vary": vary, "trials": 40}), lambda trial: -abs(trial.settings[GAMMA] - 0.8)
    )
    first, *others = (trial.settings for trial in record.trials)
    assert first == {GAMMA: tiny_config().loss.act.gamma0, "epochs": 2, "optimizer.freeze": []}
    assert all(type(settings["epochs"]) is int for settings in others)
    misses = [abs(settings[GAMMA] - 0.8) for settings in others[-20:]]
    assert sum(misses) / 20 < 0.16  # Chance gives 0.25.


def test_with_seeds_the_best_mean_wins_and_not_the_best_run():
    scores = {(0.1, 1): 0.9, (0.1, 2): 0.1, (0.2, 1): 0.6, (0.2, 2): 0.8, (0.3, 1): 1.0}
    space = Space.parse({"vary": {"loss": {"act.gamma0": [0.1, 0.2, 0.3]}}, "seeds": [1, 2]})
    record = record_of(space, lambda trial: scores.get((trial.settings[GAMMA], trial.seed)))
    record.trials[-1].status, record.trials[-1].result = "failed", None
    best = summarise(record)["best"]
    assert best["settings"] == {GAMMA: 0.2}
    assert (best["mAP"], best["spread"]) == pytest.approx((0.7, 0.02**0.5))


def test_the_pareto_front_keeps_only_what_nothing_dominates():
    points = [(50, 0.5), (10, 0.2), (20, 0.2), (10, 0.1), (100, 0.4), (200, 0.6)]
    front = pareto_front(({"epsilon": e, "mAP": score} for e, score in points), "mAP")
    assert [(row["epsilon"], row["mAP"]) for row in front] == [(10, 0.2), (50, 0.5), (200, 0.6)]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"vary": {"loss.act.gama0": [0.1]}}, "Did you mean 'loss.act.gamma0'"),
        ({"vary": {GAMMA: [0.1, 7]}}, "cannot be 7"),
        ({"vary": {GAMMA: 0.1}}, "Write a list"),
        ({"vary": {GAMMA: {"low": 0, "high": 1, "log": True}}}, "low > 0"),
        ({"vary": {GAMMA: {"low": 0, "high": 1}}, "search": "grid"}, "no range"),
        ({"vary": {"validation": [0.1, 0.2]}}, "same people"),
        ({"vary": {GAMMA: [0.1]}, "seeds": [1, 2], "early_stopping": True}, "every run to finish"),
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"release": {"epsilon": [0]}}, "release.epsilon"),
        ({"settings": TINY | {"validation": 0}}, "Raise `validation`"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(cli, city_folder, tmp_path, document, message):
    (space := tmp_path / "space.yaml").write_text(yaml.safe_dump(document))
    out = tmp_path / "out"
    assert message in cli("sweep", city_folder, "--out", out, "--space", space, status=2)["error"]
    assert not out.exists()


@pytest.mark.parametrize("recipe", ["demo", "private"])
def test_trials_are_judged_on_training_people_whom_they_never_saw(recipe, city, city_folder):
    config = load_config(recipe, overrides={"model.backbone.pretrained": False})
    plan = with_held_out(make_plan([city_folder], config)).variant(config.updated({"seed": 5}))
    fitted, held = (set(part.distinct("identity")) for part in (plan.train, plan.held_out))
    assert held
    assert fitted.isdisjoint(held)
    assert fitted | held == set(city.split("train").distinct("identity"))


def test_a_variant_is_checked_and_starts_as_a_run_with_its_settings_would(city_folder):
    plan, other = make_plan([city_folder], tiny_config()), tiny_config({"model.dim": 32, "seed": 3})
    torch.testing.assert_close(plan.variant(other).weights, make_plan([city_folder], other).weights)
    with pytest.raises(InputError, match="public backbone"):
        replace(plan, parent="a model").variant(tiny_config({"private.epsilon": 1}))


def test_a_trial_continues_from_its_checkpoint(city_folder, tmp_path):
    plan, seen = make_plan([city_folder], tiny_config()), []

    def interrupt(epochs):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_here(plan, RunFolder(tmp_path), CPU, interrupt)
    train_here(plan, RunFolder(tmp_path), CPU, lambda epochs: seen.append(len(epochs)))
    assert seen == [2]


def test_release_settings_share_one_embedding_pass_and_the_clean_protocol(
    encoder, city, monkeypatch
):
    held, passes, raw = city.split("gallery"), [], Encoder.raw
    monkeypatch.setattr(Encoder, "raw", lambda *a, **k: passes.append(1) or raw(*a, **k))
    grid = ReleaseGrid(mechanism=("privunit",), epsilon=(2, 1e4), dim=(8, 64), draws=1)
    found = assess(encoder, held, SearchConfig(metric="matched", release=grid))
    assert len(passes) == 1
    scores = {(row["epsilon"], row["dim"]): row["mAP"] for row in found["release"]}
    assert len(scores) == 4
    matched = {(row["epsilon"], row["dim"]): row["matched"] for row in found["release"]}
    assert (
        matched[2, 64] < matched[1e4, 64] == pytest.approx(found["result"].pop("matched"), abs=0.1)
    )
    assert found["result"] == validate(encoder.embed(held))
    assert scores[1e4, 64] == pytest.approx(found["result"]["mAP"], abs=0.01)
    assert scores[2, 64] < scores[1e4, 64] / 2


def test_a_sweep_is_resumed_only_with_the_same_space(city_folder, tmp_path):
    folder, plan = SweepFolder(tmp_path), make_plan([city_folder], tiny_config())

    def claim(**changes):
        with folder.claim(SweepRecord(description_of(plan), 9, load_space("default", changes), [])):
            pass

    claim()
    claim(trials=99)
    with pytest.raises(ConflictError, match="'metric'"):
        claim(metric="rank1")


def test_the_report_draws_each_setting_and_keeps_text_as_text(cli, tmp_path):
    vary = {GAMMA: [0.01, 0.5], "sampler.balance": [None, "<b>$x$"]}
    record = record_of(Space.parse({"vary": vary}), lambda trial: trial.number / 10)
    for trial in record.trials:
        trial.scores = [0.05, 0.1]
        trial.release = [{"mechanism": "privunit", "epsilon": 50, "dim": 8, "mAP": 0.05}]
    record.trials[0].status, record.trials[0].result = "stopped", None
    SweepFolder(tmp_path).write(record)
    cli("report", tmp_path, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in (f"Effect of {GAMMA}", "Effect of sampler.balance", "against ε", "outside the ε"):
        assert text in page
    assert "Trial 4 has the best settings" in page
    assert "<b>" not in page


def test_trials_start_from_the_named_recipe_or_else_the_default():
    grid = {"vary": {"model.fusion": [False, True]}, "settings": {"epochs": 3, "seed": 1}}
    named, changes = Space.parse(grid | {"recipe": "demo"}), {"epochs": 3, "seed": 2}
    for space, flag, recipe in (
        (named, None, "demo"),
        (named, "baseline", "baseline"),
        (Space.parse(grid), None, "cpu"),
    ):
        assert base_config(space, flag, None, {"seed": 2}, None) == load_config(
            recipe, None, changes
        )


@pytest.mark.system
def test_a_sweep_outlives_a_failed_trial_and_an_interruption(
    cli, city_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # One thread, as in this process.
    rates = [0.002, 1e-9, 1e30, 0.003]
    space = {
        "recipe": "demo",
        "settings": TINY | {"epochs": 6, "optimizer.norm_lr": None, "optimizer.head_lr": None},
        "vary": {"optimizer.lr": rates},
        "early_stopping": True,
        "grace": 3,
        "parallel": 1,
        "release": {"epsilon": [5, 100], "draws": 1},
    }
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    folder = SweepFolder(tmp_path / "sweep")
    sweep = ["sweep", city_folder, "--out", folder.path]

    def interrupt(trial, *options):
        with command(*sweep, *options) as process:
            while not folder.started or len(folder.read().trials) < trial:
                assert process.poll() is None
                time.sleep(0.1)
            started = process.children(recursive=True)
            assert_private(started)
            process.terminate()
            assert process.wait(120) == 130
        assert_all_end(started)

    interrupt(1, "--space", tmp_path / "space.yaml")  # Before any trial has reported to Tune.
    interrupt(3, "--resume")
    assert len(folder.read().trials) < len(rates)
    first_model = (folder.trial(1).model / "model.json").stat().st_mtime_ns

    assert "--resume" in cli(*sweep, status=2)["error"]
    restored, restore = [], tune.Tuner.restore
    monkeypatch.setattr(
        tune.Tuner, "restore", lambda *a, **k: restored.append(restore(*a, **k)) or restored[0]
    )
    result = cli(*sweep, "--resume")
    assert restored and not (folder.path / "checkpoints/tune").exists()
    assert (folder.trial(1).model / "model.json").stat().st_mtime_ns == first_model
    assert [trial["settings"]["optimizer.lr"] for trial in result["trials"]] == rates
    assert [trial["status"] for trial in result["trials"][:3]] == ["finished", "stopped", "failed"]
    assert "NaN" in result["trials"][2]["error"]
    assert result["trials"][1]["epochs"] == 3
    best = result["best"]
    assert best["mAP"] == max(trial.get("mAP", 0) for trial in result["trials"])
    assert [point["epsilon"] for point in result["pareto"]] == [5, 100]

    again = RunFolder(tmp_path / "again")
    train_here(make_plan([city_folder], load_config(None, folder.best)), again, CPU, lambda _: None)
    torch.testing.assert_close(
        *(load_model(model).network.state_dict() for model in (again.model, best["model"]))
    )


@pytest.mark.system
@pytest.mark.shared_cluster
def test_optuna_varies_the_settings_of_adapt_over_seeds_and_logs_to_mlflow(
    cli, city_folder, model_folder, tmp_path, mlflow_runs
):
    space = {"job": "adapt", "settings": {"epochs": 0, "release_dims": []}, "seeds": [1, 2]}
    space |= {"vary": {"whitening": {"low": 0.1, "high": 0.9}}, "trials": 2, "parallel": 1}
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(space))
    given = ["--space", tmp_path / "space.yaml", "--from", model_folder, "--log-to", "mlflow"]
    result = cli("sweep", city_folder, "--out", tmp_path / "sweep", *given)
    trials = [(t["trial"], t["seed"], t["status"]) for t in result["trials"]]
    assert trials == [(n + 1, 1 + n % 2, "finished") for n in range(4)]
    first, second = (result["trials"][n]["settings"]["whitening"] for n in (0, 2))
    assert first == 0.2 != second
    best = load_adapt_config(None, result["best"]["config"])
    assert best.whitening == result["best"]["settings"]["whitening"]
    assert load_model(result["best"]["model"]).card.adaptations
    logged = sorted(run.data.metrics[SCORE] for run in mlflow_runs())
    assert logged == pytest.approx(sorted(trial["check"] for trial in result["trials"]))
    cli("report", tmp_path / "sweep", "--out", tmp_path / "report.html")
    assert "Effect of whitening" in (tmp_path / "report.html").read_text()
