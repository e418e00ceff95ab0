import json
import os

import pytest
import yaml

from cityguard_ray.model.folder import load_model
from cityguard_ray.runtime import capacity, cluster
from tests.builders import TINY
from tests.processes import command, wait_for_checkpoint

pytestmark = pytest.mark.system


@pytest.mark.timeout(1200)
def test_training_survives_the_loss_of_a_workers_node(nodes, city_folder, tmp_path):
    doomed, _ = nodes.add(), nodes.add()  # Each has room for one worker, and the head for none.
    config, run = tmp_path / "tiny.yaml", tmp_path / "run"
    config.write_text(yaml.safe_dump({"recipe": "demo", **TINY, "epochs": 8, "sampler.steps": 25}))
    flags = ["--config", config, "--workers", 2, "--address", nodes.address, "--no-export"]
    with command("train", city_folder, "--out", run, *flags) as trainer:
        wait_for_checkpoint(run, trainer)
        nodes.kill(doomed)
        before = json.loads((run / "history.json").read_text())["epochs"]
        assert len(before) < 8
        nodes.add()  # As an autoscaler would.
        result = json.loads(trainer.communicate()[0])
    assert [epoch["epoch"] for epoch in result["epochs"]] == list(range(1, 9))
    assert result["epochs"][0] == before[0]
    load_model(run)


def test_a_joined_cluster_reports_its_growth_and_keeps_workers_to_their_gpus(nodes, monkeypatch):
    import ray

    kinds = {"head": {}, "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 3}}
    config = {"max_workers": 9, "head_node_type": "head", "available_node_types": kinds}
    (nodes.folder / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setattr(cluster, "private_folder", lambda: None)
    with capacity.survey(nodes.address) as found:
        assert found.room_for({"GPU": 1}) == 3
        nodes.add(num_gpus=1)  # Ray takes a node's word for it.
        look = ray.remote(lambda: (cluster.may_use_gpu(), os.environ["CUDA_VISIBLE_DEVICES"]))
        seen = ray.get([look.options(num_gpus=share).remote() for share in (0, 0.25)])
        assert seen == [(False, ""), (True, "0")]
        assert cluster.may_use_gpu()
