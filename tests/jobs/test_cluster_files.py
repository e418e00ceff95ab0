"""cluster.yaml and the files in deploy/. Nothing here launches or builds them."""

import json
import os
import re
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray import __version__ as ray_version
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config

import cityguard_ray
from cityguard_ray.runtime import capacity
from cityguard_ray.serving.replicas.placement import PROXY_SECONDS, Arguments
from tests.servers import program

ROOT = Path(__file__).parents[2]
VERSION = cityguard_ray.__version__
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
KUBERNETES = {
    (document["kind"], document["metadata"]["name"]): document
    for file in DEPLOY.glob("kubernetes/*.yaml")
    for document in yaml.safe_load_all(file.read_text())
}


@pytest.fixture
def launcher():
    """With Ray's defaults filled in, since those are what would open it up."""
    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    return config


@pytest.fixture
def kuberay():
    shipped = KUBERNETES["RayCluster", "cityguard"]
    return shipped | {"metadata": shipped["metadata"] | {"namespace": "default"}}  # As applied.


def cluster_specs():
    named = ("rayClusterConfig", "rayClusterSpec")
    specs = (each["spec"] for (kind, _), each in KUBERNETES.items() if kind.startswith("Ray"))
    return [next((spec[name] for name in named if name in spec), spec) for spec in specs]


def pod_templates():
    groups = (
        g for spec in cluster_specs() for g in (spec["headGroupSpec"], *spec["workerGroupSpecs"])
    )
    return [group["template"] for group in groups]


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
    dockerfile = DOCKERFILE
    (user,) = re.findall(r"^USER (\w+)", dockerfile, re.MULTILINE)
    assert f"ENV HOME=/home/{user} " in dockerfile


def test_the_image_has_this_release_and_the_settings_that_are_the_same_for_every_node():
    admitted = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    copied = " ".join(re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE)).split()
    assert "cityguard_ray" in copied
    assert [
        name for name in copied if f"!{name}" not in admitted or not (ROOT / name).exists()
    ] == []
    common = (DEPLOY / "node.env").read_text().partition("also in the image")[2]
    settings = re.findall(r"^\w+=.*", common, re.MULTILINE)
    assert len(settings) > 5
    assert [each for each in settings if f" {each} " not in DOCKERFILE.replace('""', "")] == []
    assert len(cluster_specs()) == 3
    for spec in cluster_specs():
        assert (spec["rayVersion"], spec["authOptions"]) == (ray_version, {"mode": "token"})
        assert set(re.findall(r"cityguard:(\S+)", yaml.safe_dump(spec))) == {VERSION}


def test_every_pod_and_plain_resource_fits_the_schemas_of_kubernetes():
    documents = [each for (kind, _), each in KUBERNETES.items() if not kind.startswith("Ray")]
    documents += [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in pod_templates()]
    service = KUBERNETES["RayService", "cityguard"]["spec"]["serveService"]
    for document in (*documents, {"apiVersion": "v1", "kind": "Service", **service}):
        kubernetes_validate.validate(document, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(documents[-1] | {"spek": {}}, "1.34", strict=True)


@pytest.mark.skipif("KUBERAY_CRDS" not in os.environ, reason="KUBERAY_CRDS names no folder of CRDs")
def test_the_ray_resources_fit_the_schemas_of_kuberay():
    """The folder is `ray-operator/config/crd/bases` of a KubeRay checkout."""
    for (kind, _), document in KUBERNETES.items():
        if kind.startswith("Ray"):
            file = Path(os.environ["KUBERAY_CRDS"], f"ray.io_{kind.lower()}s.yaml")
            versions = {v["name"]: v for v in yaml.safe_load(file.read_text())["spec"]["versions"]}
            jsonschema.validate(document, versions["v1"]["schema"]["openAPIV3Schema"])


def test_the_ray_service_can_serve_and_its_policy_admits_both_kinds_of_operator():
    from ray.serve.schema import ServeDeploySchema

    spec = KUBERNETES["RayService", "cityguard"]["spec"]
    config = ServeDeploySchema(**yaml.safe_load(spec["serveConfigV2"]))
    arguments = Arguments(**config.applications[0].args)
    assert config.http_options.request_timeout_s == PROXY_SECONDS
    (workers,) = spec["rayClusterConfig"]["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    assert workers["minReplicas"] == arguments.min_replicas == arguments.shard_replicas == 2
    assert (
        int(container["resources"]["limits"]["cpu"])
        == arguments.encoder_cpus + 2 * arguments.shard_cpus
    )
    assert container["readinessProbe"]["httpGet"] == {
        "path": "/readyz",
        "port": config.http_options.port,
    }

    policy = KUBERNETES["NetworkPolicy", "cityguard"]["spec"]
    closed = policy["podSelector"]["matchLabels"].items()
    assert all(closed <= pod["metadata"]["labels"].items() for pod in pod_templates())
    operators = [peer["podSelector"]["matchLabels"] for peer in policy["ingress"][1]["from"]]
    assert {each["app.kubernetes.io/name"] for each in operators} == {"kuberay", "kuberay-operator"}


@pytest.mark.system
def test_the_alerts_fire_and_the_dashboard_s_queries_parse(tmp_path):
    dashboard = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    rules = [{"record": "q", "expr": query.replace("$__rate_interval", "5m")} for query in queries]
    (tmp_path / "queries.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "q", "rules": rules}]})
    )
    alerts = DEPLOY / "monitoring/alerts.yaml"
    series = {
        'up{job="cityguard"}': "1x30",
        'cityguard_replicas{node="a"}': "1x30",
        'cityguard_replicas{node="b"}': "1x4 stale",
        'cityguard_shard_up{shard="0"}': "1x30",
    }
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    expected = {"4m": [], "20m": [{"labels": '{alertname="CityGuardOnOneNode"}', "value": 1}]}
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": firing, "eval_time": at, "exp_samples": each} for at, each in expected.items()
        ],
    }
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(alerts)], "tests": [case]})
    )
    check = [
        program("promtool"),
        "check",
        "rules",
        "--lint=none",
        alerts,
        tmp_path / "queries.yaml",
    ]
    subprocess.run(check, check=True)
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yaml"], check=True)
