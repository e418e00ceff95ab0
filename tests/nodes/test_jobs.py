"""The Jobs API and the autoscaler, on several nodes of one machine."""

import json
import os

import pytest
import yaml

from cityguard_ray.runtime import capacity, cluster
from tests.nodes.conftest import several_nodes
from tests.processes import command, eventually

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def sites():
    with several_nodes() as nodes:
        yield nodes


def test_a_job_that_needs_a_gpu_fails_with_its_own_status(cli, sites, tmp_path):
    from ray.job_submission import JobSubmissionClient

    (spec := tmp_path / "job.yaml").write_text("steps: [gpu: privacy calibrate --epsilon 1]")
    job = cli("submit", spec, "--address", sites.jobs_url, status=2)
    assert job["status"] == "FAILED"
    assert "has no GPU" in JobSubmissionClient(sites.jobs_url).get_job_logs(job["job_id"])


def test_a_gpu_step_runs_on_a_gpu_node_and_its_log_is_streamed(sites, tmp_path, capfd):
    node = sites.add(num_gpus=1)  # Declared only: the step never touches it.
    (spec := tmp_path / "job.yaml").write_text("steps: [gpu: privacy calibrate --epsilon 1]")
    with command("submit", spec, "--address", sites.jobs_url) as process:
        assert json.loads(process.communicate(timeout=300)[0])["status"] == "SUCCEEDED"
    sites.kill(node)
    assert "σ = 7.46" in capfd.readouterr().err


def test_a_detached_job_goes_on_and_is_listed_followed_and_stopped_by_its_name(
    cli, sites, tmp_path
):
    there = "--address", sites.jobs_url
    (spec := tmp_path / "city.yaml").write_text(
        "paths: {out: }\n"
        "steps: ['data synth {out} --people 20', 'data synth {out}/large --people 9000']"
    )
    job = cli("submit", spec, *there, "--path", f"out={tmp_path}/city", "--detach")
    assert job["job_id"].startswith("city-") and job["status"] in ("PENDING", "RUNNING")
    eventually((tmp_path / "city/manifest.csv").exists)
    listed = cli("jobs", "list", *there)["jobs"][0]
    assert (listed["job_id"], listed["name"], listed["status"]) == (
        job["job_id"],
        "city",
        "RUNNING",
    )
    assert cli("jobs", "stop", "city", *there)["status"] == "STOPPED"
    assert cli("jobs", "follow", job["job_id"], *there, status=1)["status"] == "STOPPED"
    assert "jobs list" in cli("jobs", "stop", "town", *there, status=2)["error"]


def test_a_joined_cluster_reports_its_growth_and_keeps_workers_to_their_gpus(sites, monkeypatch):
    import ray

    kinds = {"head": {}, "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 3}}
    config = {"max_workers": 9, "head_node_type": "head", "available_node_types": kinds}
    (sites.folder / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setattr(cluster, "private_folder", lambda: None)
    with capacity.survey(sites.address) as found:
        assert found.room_for({"GPU": 1}) == 3
        sites.add(num_gpus=1)  # Ray takes a node's word for it.
        look = ray.remote(lambda: (cluster.may_use_gpu(), os.environ["CUDA_VISIBLE_DEVICES"]))
        seen = ray.get([look.options(num_gpus=share).remote() for share in (0, 0.25)])
        assert seen == [(False, ""), (True, "0")]
        assert cluster.may_use_gpu()
