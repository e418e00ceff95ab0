import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from cityguard_ray.gallery.config import Policy
from cityguard_ray.ingest.provision import create_gallery
from cityguard_ray.serving import deployments, server
from tests.builders import sqlite_only
from tests.processes import eventually
from tests.servers import free_port
from tests.serving.load import Load, fill

CONFIGS = Path(__file__).parents[2] / "serve_configs"


@sqlite_only
@pytest.mark.parametrize("name", ["laptop", "cpu-cluster", "gpu-cluster"])
def test_each_serve_config_builds_the_application(name, bare_gallery):
    from ray.serve.schema import ServeDeploySchema

    config = ServeDeploySchema(**yaml.safe_load((CONFIGS / f"{name}.yaml").read_text()))
    (application,) = config.applications
    assert (config.http_options.host, config.logging_config.enable_access_log) == (
        "127.0.0.1",
        False,
    )
    assert application.import_path == f"{deployments.__name__}:{deployments.build.__name__}"
    arguments = application.args | {"gallery": str(bare_gallery(epsilon=1).path)}
    api = deployments.build(deployments.Arguments(**arguments))._bound_deployment
    assert api.ray_actor_options["num_gpus"] == arguments.get("encoder_gpus", 0)
    threads = api.ray_actor_options["runtime_env"]["env_vars"]["OMP_NUM_THREADS"]
    assert threads == ("1" if name == "laptop" else "2")


def shard_replicas_on(nodes, node):
    return sum(":Shard" in " ".join(process.cmdline()) for process in nodes.processes(node))


@pytest.mark.system
@pytest.mark.timeout(1200)
def test_ray_s_own_command_deploys_it_and_it_survives_the_loss_of_a_shard_s_node(
    nodes, postgres, model_folder, city, tmp_path
):
    url, port = postgres.new_database(), free_port()
    gallery = create_gallery(
        tmp_path / "g", model_folder, Policy(epsilon=50), dim=32, store_url=url
    )
    fill(gallery, 100)
    config = yaml.safe_load((CONFIGS / "laptop.yaml").read_text())
    config["http_options"]["port"] = port
    config["applications"][0]["args"] |= {"gallery": str(gallery.path), "shard_replicas": 2}
    (tmp_path / "laptop.yaml").write_text(yaml.safe_dump(config))
    workers = [nodes.add(cpus=2), nodes.add(cpus=2)]
    serve = Path(sys.executable).with_name("serve")
    subprocess.run(
        [serve, "deploy", tmp_path / "laptop.yaml", "--address", nodes.jobs_url], check=True
    )

    load = Load(gallery, f"http://127.0.0.1:{port}", city.source(0)[0].read_bytes())
    with load.running():
        load.until_healthy()
        eventually(lambda: [shard_replicas_on(nodes, node) for node in workers] == [2, 2])
        nodes.kill(workers[0])
        load.until_healthy()
        replacement = nodes.add(cpus=2)
        eventually(lambda: shard_replicas_on(nodes, replacement) == 2)
        load.until_healthy()
    load.assert_nothing_lost()


@pytest.mark.system
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_the_encoder_and_the_shards_share_one_gpu(model_folder, city, tmp_path):
    gallery = create_gallery(tmp_path / "g", model_folder, Policy(epsilon=50), dim=32)
    fill(gallery, 100)
    with server.running(gallery.path, port=0, encoder_gpus=0.25, shard_gpus=0.25) as url:
        load = Load(gallery, url, city.source(0)[0].read_bytes())
        eventually(lambda: load.call("GET", "/metrics").text.count('index="gpu"') == 2)
        with load.running():
            load.until_healthy()
    load.assert_nothing_lost()
