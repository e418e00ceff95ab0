from pathlib import Path

import pytest
import torch
import yaml

from cityguard_ray.gallery.config import Policy
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.serving import deployments, server
from tests.builders import sqlite_only
from tests.processes import eventually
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
