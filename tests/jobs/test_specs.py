import json
import shlex
from pathlib import Path

import pytest
import typer
import yaml

from cityguard_ray.cli.clusters.submit import parse, with_options
from cityguard_ray.cli.main import app
from cityguard_ray.federated.config import load_federation_config
from cityguard_ray.jobs.spec import read_job
from cityguard_ray.jobs.submission import entrypoint
from cityguard_ray.runtime import cluster
from cityguard_ray.settings import parse_overrides
from cityguard_ray.sweeps.folder import SweepFolder
from cityguard_ray.sweeps.results import summarise
from cityguard_ray.sweeps.space import load_space, space_names
from cityguard_ray.training.config import load_config
from tests.processes import assert_all_end, assert_private, command, eventually
from tests.servers import free_port

JOBS = Path(__file__).parents[2] / "jobs"
ROOT = typer.main.get_command(app)


@pytest.mark.parametrize("file", sorted(JOBS.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_spec_names_real_commands_options_and_settings(file):
    paths = [f"{name}=/data/{name}" for name in yaml.safe_load(file.read_text())["paths"]]
    for step in read_job(file, paths).steps:
        given = parse(ROOT, step.words).params
        changes = parse_overrides(given.get("overrides") or [])
        if step.words[0] == "train":
            load_config(given["recipe"], None, changes)
        elif step.words[0] == "sweep":
            name = given["space"]
            space = load_space(name if name in space_names() else JOBS / name)
            assert space.extremes(
                load_config(given["recipe"] or space.options.recipe, None, changes)
            )
        elif step.words[0] == "federate":
            flags = parse_overrides([], method=given["method"], protocol=given["protocol"])
            load_federation_config(given["recipe"], None, changes | flags)


def test_paths_settings_and_files_reach_the_steps_that_take_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (uploads := tmp_path / "uploads").mkdir()
    (tmp_path / "mine.yaml").write_text("epochs: 1\n")
    (spec := tmp_path / "job.yaml").write_text(
        "paths: {data: , out: 'nosuch://bucket/a run/?region=x'}\n"
        "steps:\n"
        "  - cityguard train {data} --out {out} --config=mine.yaml\n"
        "  - gpu: evaluate --embeddings {out}/e.parquet\n"
    )
    job = read_job(spec, ["data=it's; $HOME", "data=/second"])
    line = entrypoint(with_options(job, {"--set": ["--set=a=[1, 2]"]}, ROOT), uploads)
    (sent,) = uploads.iterdir()
    assert sent.read_text() == "epochs: 1\n"
    assert shlex.split(line) == [
        *("python", "-m", "cityguard_ray", "train", f"{tmp_path}/it's; $HOME", "/second"),
        *("--out", "nosuch://bucket/a run?region=x", "--config", sent.name, "--set=a=[1, 2]", "&&"),
        *("python", "-m", "cityguard_ray.jobs.on_gpu", "evaluate", "--embeddings"),
        "nosuch://bucket/a run/e.parquet?region=x",
    ]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("step: [demo]", [], "'step' is not one of"),
        ("paths: {}", [], "no steps"),
        ("steps: [trian x]", [], "`trian x` is not a command"),
        ("steps: [train x]", [], "Missing option '--out'"),
        ("steps: [train /x --out runs/x]", [], "runs/x would be deleted"),
        ("steps: [demo --peeple 3]", [], "--people"),
        ("steps: ['data inspect {data}']", [], "Add it under `paths`"),
        ('steps: ["demo \'x"]', [], "cannot be read"),
        ("{paths: {data: }, steps: [demo]}", [], "--path data=PATH"),
        ("{paths: {data: x}, steps: [demo]}", ["--path", "date=y"], "one of 'data'"),
        ("steps: [data inspect x]", ["--set", "epochs=1"], "takes --set"),
    ],
)
def test_a_bad_spec_is_refused_before_anything_is_sent(cli, tmp_path, text, flags, message):
    (spec := tmp_path / "job.yaml").write_text(text)
    error = cli("submit", spec, *flags, status=2)["error"]
    assert message in error
    assert str(spec) in error


def test_submitting_needs_a_cluster_that_answers(cli):
    spec, address = JOBS / "train.yaml", f"127.0.0.1:{free_port()}"
    assert "--address" in cli("submit", spec, "--detach", status=2)["error"]
    with cluster.private_environment():  # For its token.
        assert "No Jobs API answers" in cli("submit", spec, "--address", address, status=2)["error"]


@pytest.mark.system
def test_without_an_address_a_job_gets_a_private_cluster(city_folder, run_folder, tmp_path):
    """The job is a release sweep, which trains nothing."""
    (tmp_path / "space.yaml").write_text("{settings: {epochs: 0}, release: {epsilon: [5, 100]}}")
    step = f"sweep {city_folder} --from {run_folder} --space space.yaml --out {tmp_path}/sweep"
    (tmp_path / "job.yaml").write_text(yaml.safe_dump({"steps": [step]}))
    folder = SweepFolder(tmp_path / "sweep")
    with command("submit", tmp_path / "job.yaml") as process:
        eventually(lambda: folder.started or process.poll() is not None, 400)
        started = process.children(recursive=True)
        home = assert_private(started)
        assert json.loads(process.communicate()[0])["status"] == "SUCCEEDED"
    assert_all_end(started)
    assert not home.exists()
    summary = summarise(folder.read())
    assert summary["epochs"]["run"] == 0
    assert [point["epsilon"] for point in summary["pareto"]] == [5, 100]
