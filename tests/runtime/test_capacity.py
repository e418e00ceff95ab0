import pytest
import torch

from cityguard_ray.errors import InputError
from cityguard_ray.runtime import capacity, cluster
from tests.servers import free_port

HEAD = {"node:__internal_head__": 1}
GROWING = {
    "max_workers": 5,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {}},
        "gpu": {"resources": {"CPU": 8, "GPU": 2}, "max_workers": 3},
        "cpu": {"resources": {"CPU": 16}},
    },
}


def test_an_autoscaling_cluster_counts_at_its_largest():
    nodes = capacity.with_growth([HEAD, {"CPU": 16, "memory": 9}, {"site": 1}], GROWING)
    assert nodes.room_for({"site": 1}) == 1
    assert nodes.room_for({"CPU": 1}) == 5 * 16
    assert capacity.worker_resources(nodes, 6) == {"CPU": 1, "GPU": 1}
    assert capacity.worker_resources(nodes, 10, "cpu") == {"CPU": 8}
    with pytest.raises(InputError, match=r"7 workers .* 1 GPU.* room for 6, even at its autoscal"):
        capacity.worker_resources(nodes, 7)


def test_a_request_must_fit_on_single_nodes():
    nodes = capacity.with_growth([HEAD, {"CPU": 3, "site": 1}, {"CPU": 3}], {})
    assert capacity.worker_resources(nodes, 3) == {"CPU": 1}
    capacity.require(nodes, {"CPU": 0.1, "site": 0.01}, 30)
    for need, count, message in (
        ({"CPU": 2}, 3, "has room for 2"),
        ({"CPU": 4}, 1, "has room for 0"),
        ({"CPU": 1, "elsewhere": 0.01}, 1, "has no elsewhere"),
    ):
        with pytest.raises(InputError, match=message):
            capacity.require(nodes, need, count)


def test_one_machine_shares_out_its_real_cores():
    nodes = capacity.Nodes([({"CPU": 8}, 1)], cores=4)
    assert [capacity.worker_resources(nodes, n)["CPU"] for n in (1, 2, 3, 8)] == [4, 2, 1, 1]


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_an_impossible_request_fails_before_any_work(cli, command, tmp_path):
    (tmp_path / "unread").mkdir()
    arguments = [command, tmp_path / "unread", "--out", tmp_path / "out"]
    assert "this machine has room for" in cli(*arguments, "--workers", 9999, status=2)["error"]
    if not torch.cuda.is_available():
        assert "has no GPU" in cli(*arguments, "--set", "device=gpu", status=2)["error"]
    assert not (tmp_path / "out").exists()
    assert not cluster.is_connected()


def test_an_address_that_nothing_listens_on_fails_at_once(cli, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    error = cli("train", tmp_path, "--out", tmp_path / "out", "--address", address, status=2)
    assert f"Cannot join the Ray cluster at {address}" in error["error"]
