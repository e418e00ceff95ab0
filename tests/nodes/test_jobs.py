"""The specs in jobs/, through the Jobs API of a head and two sites' nodes, with an S3 store."""

import json
import shutil
from pathlib import Path

import psutil
import pytest
import yaml

from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.jobs.submission import jobs_api
from cityguard_ray.model.folder import load_model
from cityguard_ray.runtime import storage
from tests import s3
from tests.builders import TINY
from tests.nodes.conftest import several_nodes
from tests.processes import assert_private, command

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]
JOBS = Path(__file__).parents[2] / "jobs"
FEDERATED = {"rounds": 1} | {
    n: v
    for n, v in TINY.items()
    if n.startswith(("model.backbone", "model.height", "model.width", "calibration", "optimizer"))
}


@pytest.fixture(scope="module")
def bucket(tmp_path_factory, city_folder):
    with s3.bucket(tmp_path_factory.mktemp("s3")) as uri:
        s3.upload(city_folder, f"{uri}/city")
        yield uri


@pytest.fixture(scope="module")
def sites(bucket):
    with several_nodes() as nodes:
        nodes.sites = {name: nodes.add(cpus=2, resources={name: 1}) for name in ("north", "south")}
        yield nodes


@pytest.fixture
def submit(cli, sites, tmp_path):
    (config := tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))

    def call(spec, *flags, status=0, **paths):
        named = [f"--path={name}={path}" for name, path in paths.items()]
        flags = [*named, "--recipe", "demo", "--config", config, *flags]
        return cli("submit", spec, "--address", sites.jobs_url, *flags, status=status)

    return call


def test_training_from_a_bucket_to_a_bucket(submit, sites, bucket, cli, tmp_path):
    out = f"{bucket}/train"
    job = submit(JOBS / "train.yaml", "--set", "workers=2", data=f"{bucket}/city", out=out)
    assert job["status"] == "SUCCEEDED"
    assert load_model(storage.fetch(f"{out}/model")).card.model.height == TINY["model.height"]
    names = s3.names_under(out)
    assert "model/runtimes.json" in names
    assert any(name.startswith("checkpoints/checkpoint_") for name in names)
    assert list(sites.folder.glob("session_*/runtime_resources/py_modules_files/*/cityguard_ray"))
    assert_private(psutil.Process().children(recursive=True))
    cli("report", out, "--out", tmp_path / "report.html")  # It finds the data by itself.
    assert out in (tmp_path / "report.html").read_text()


def test_a_sweep_whose_trials_are_train_runs(submit, bucket, tmp_path):
    spec, out = shutil.copytree(JOBS, tmp_path / "jobs") / "sweep.yaml", f"{bucket}/sweep"
    space = {
        "vary": {"optimizer.lr": [0.002, 1e-9]},
        "early_stopping": True,
        "grace": 3,
        "parallel": 1,
    }
    space["settings"] = {"optimizer.norm_lr": None, "optimizer.head_lr": None, "epochs": 6}
    (spec.parent / "spaces/example.yaml").write_text(yaml.safe_dump(space))
    submit(spec, "--set", "workers=2", data=f"{bucket}/city", out=out)
    trials = json.loads(storage.fetch(f"{out}/sweep.json").read_text())["trials"]
    assert [trial["status"] for trial in trials] == ["finished", "stopped"]
    names = s3.names_under(out)
    assert {"best.yaml", "report.html", "trials/1/model/model.json"} <= names
    assert any(name.startswith("trials/2/checkpoints/checkpoint_") for name in names)


def test_federated_clients_land_on_their_own_nodes(cli, sites, bucket, tmp_path):
    for seed, name in enumerate(sites.sites, 1):
        synthesize(tmp_path / name, CityConfig(people=20, cameras=4, visits=2, frames=2, seed=seed))
    spec = yaml.safe_load((JOBS / "federate.yaml").read_text())
    spec["steps"][0] += " --pin south --pin north --method styles"  # Anchors need a download.
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(spec))
    paths = [
        f"sites={s3.upload(tmp_path / name, f'{bucket}/{name}')}" for name in ("south", "north")
    ]
    paths += [f"target={bucket}/city", f"out={bucket}/federate", f"state={tmp_path}/state"]
    cli(
        *("submit", tmp_path / "job.yaml", "--address", sites.jobs_url, "--recipe", "demo"),
        *(f"--path={path}" for path in paths),
        *(f"--set={name}={value}" for name, value in FEDERATED.items()),
    )
    run = storage.fetch(f"{bucket}/federate")
    placed = json.loads((run / "rounds.json").read_text())["sites"]
    assert {name: site["node"] for name, site in placed.items()} == {
        name: node.node_id for name, node in sites.sites.items()
    }
    cli("report", f"{bucket}/federate", "--out", tmp_path / "report.html")
    assert "Bytes per round" in (tmp_path / "report.html").read_text()


def test_a_job_that_needs_a_gpu_fails_with_its_own_status(cli, sites, tmp_path):
    from ray.job_submission import JobSubmissionClient

    (spec := tmp_path / "job.yaml").write_text("steps: [gpu: privacy calibrate --epsilon 1]")
    job = cli("submit", spec, "--address", sites.jobs_url, status=2)
    assert job["status"] == "FAILED"
    assert "the cluster has no GPU" in JobSubmissionClient(sites.jobs_url).get_job_logs(
        job["job_id"]
    )


def test_a_gpu_step_runs_on_a_gpu_node_and_its_log_is_streamed(sites, tmp_path, capfd):
    node = sites.add(num_gpus=1)  # Declared only: the step never touches it.
    (spec := tmp_path / "job.yaml").write_text("steps: [gpu: privacy calibrate --epsilon 1]")
    with command("submit", spec, "--address", sites.jobs_url) as process:
        assert json.loads(process.communicate(timeout=300)[0])["status"] == "SUCCEEDED"
    sites.kill(node)
    assert "σ = 7.46" in capfd.readouterr().err


def test_a_detached_job_goes_on(cli, sites, tmp_path):
    (spec := tmp_path / "job.yaml").write_text(
        "{paths: {out: }, steps: ['data synth {out} --people 20']}"
    )
    flags = ["--address", sites.jobs_url, "--path", f"out={tmp_path}/city", "--detach"]
    job = cli("submit", spec, *flags)
    assert job["status"] in ("PENDING", "RUNNING")
    with jobs_api(sites.jobs_url) as api:
        assert api.follow(job["job_id"], print) == ("SUCCEEDED", 0)
    assert (tmp_path / "city/manifest.csv").exists()
