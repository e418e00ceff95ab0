"""cluster.yaml, kuberay.yaml and the Dockerfile. Nothing here launches or builds them."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml
from ray import __version__ as ray_version
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config

from cityguard_ray.runtime import capacity
from cityguard_ray.serving.placement import Arguments

ROOT = Path(__file__).parents[2]
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.fixture
def launcher():
    """With Ray's defaults filled in, since those are what would open it up."""
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    return config


@pytest.fixture
def kuberay():
    return next(yaml.safe_load_all((ROOT / "kuberay.yaml").read_text()))


def test_the_cluster_is_closed_and_pinned(launcher):
    assert launcher["auth_mode"] == "token"
    assert launcher["provider"]["use_internal_ips"]
    assert not re.search(r"0\.0\.0\.0|latest|pip install", yaml.safe_dump(launcher))
    assert launcher["docker"]["image"].endswith(f":{VERSION}")
    for kind in launcher["available_node_types"].values():
        assert kind["node_config"]["SecurityGroupIds"]
        assert kind["node_config"]["ImageId"]  # Ray's default is Ubuntu 18.04.


def test_both_clusters_grow_from_a_cpu_head_to_four_gpus(launcher, kuberay):
    for config in (launcher, _derive_autoscaling_config_from_ray_cr(kuberay)):
        kinds = config["available_node_types"]
        assert "GPU" not in kinds[config["head_node_type"]]["resources"]
        assert not any(kind["min_workers"] for kind in kinds.values())
        assert capacity.with_growth([], config).room_for({"GPU": 1}) == 4


def test_a_cluster_that_has_only_its_head_is_known_to_grow(launcher):
    nodes = capacity.with_growth([], launcher)
    assert nodes.can_grow
    assert Arguments(shard_replicas=2).shard_replicas_per_node(nodes) == 1
    alone = capacity.Nodes([], fixed=[{"CPU": 8}])
    assert not alone.can_grow
    assert Arguments(shard_replicas=2).shard_replicas_per_node(alone) == 2


def test_the_image_tells_ray_up_where_its_home_is():
    dockerfile = (ROOT / "Dockerfile").read_text()
    (user,) = re.findall(r"^USER (\w+)", dockerfile, re.MULTILINE)
    assert f"ENV HOME=/home/{user} " in dockerfile


def test_kuberay_and_the_image_match_this_release(kuberay):
    assert f"ray=={kuberay['spec']['rayVersion']}" in (ROOT / "constraints.txt").read_text()
    assert kuberay["spec"]["rayVersion"].startswith(ray_version.rpartition(".")[0])
    assert kuberay["spec"]["authOptions"] == {"mode": "token"}
    assert set(re.findall(r"cityguard:(\S+)", yaml.safe_dump(kuberay))) == {VERSION}
    admitted = (ROOT / ".dockerignore").read_text().split()
    lines = re.findall(r"^COPY (.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    copied = " ".join(lines).split()
    assert "cityguard_ray" in copied
    for name in copied:
        assert (ROOT / name).exists()
        assert f"!{name}" in admitted
