"""Survey what a cluster has or can grow to, so that an impossible request fails at once."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import yaml

from cityguard_ray.errors import InputError
from cityguard_ray.runtime import cluster
from cityguard_ray.runtime.internals import HEAD_RESOURCE, free_resources, kuberay_config

Device = Literal["auto", "cpu", "gpu"]
Resources = Mapping[str, float]
_BUILT_IN = ("node:", "memory", "object_store_memory", "accelerator_type:")


@dataclass(frozen=True)
class Nodes:
    """`kinds` holds each kind of node's resources, and the most there can be of it."""

    kinds: Sequence[tuple[Resources, int]]
    limit: float = math.inf  # On the autoscaler's nodes together.
    fixed: Sequence[Resources] = ()  # Nodes that the autoscaler does not manage.
    cores: int | None = None  # Of one machine, which declares more CPUs than it has.
    can_grow: bool = False
    free: Sequence[Resources] | None = None  # Of each node now, unless more nodes can start.

    def hosts_for(self, need: Resources) -> int:
        """Count on how many nodes the cluster, at its largest, can give this."""

        def fits(node: Resources) -> bool:
            return all(node.get(name, 0) >= amount for name, amount in need.items())

        grown = sum(most for node, most in self.kinds if fits(node))
        return sum(map(fits, self.fixed)) + int(min(grown, self.limit))

    def room_for(self, need: Resources) -> int:
        """Give how many times over the cluster, at its largest, can give this on a single node."""

        def fits(node: Resources) -> int:
            shares = (node.get(name, 0) / amount for name, amount in need.items() if amount)
            return int(min(shares) + 1e-6)

        total, left = sum(map(fits, self.fixed)), self.limit
        for node, most in sorted(self.kinds, key=lambda kind: -fits(kind[0])):
            total += fits(node) * int(min(most, left))
            left -= min(most, left)
        return total


@contextmanager
def survey(address: str | None = None) -> Iterator[Nodes]:
    """Join the cluster at `address` for the block. A private one is described, not started."""
    if not (cluster.is_connected() or cluster.address_to_join(address)):
        import torch

        machine = {"CPU": cluster.logical_cpus(), "GPU": torch.cuda.device_count()}
        yield Nodes([(machine, 1)], cores=cluster.cores())
        return
    with cluster.connect(address):
        import ray

        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if cluster.private_folder():
            yield Nodes([(node, 1) for node in alive], cores=cluster.cores())
            return
        ask = ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(_autoscaler_config)
        nodes = with_growth(alive, ray.get(ask.remote()))
        full = not nodes.can_grow or len(alive) - len(nodes.fixed) >= nodes.limit
        yield replace(nodes, free=free_resources()) if full else nodes


def with_growth(alive: Sequence[Resources], config: Mapping[str, Any]) -> Nodes:
    """`config` is the autoscaler's, in the form of cluster.yaml."""
    limit = config.get("max_workers", 0)
    kinds = [
        (kind["resources"], kind.get("max_workers", limit))
        for name, kind in config.get("available_node_types", {}).items()
        if name != config["head_node_type"]
    ]
    # An on-premises config names no resources, and then only the nodes themselves know.
    if not kinds or not all(resources for resources, _ in kinds):
        return Nodes([(node, 1) for node in alive], can_grow=limit > 0)
    grown = {name for resources, _ in kinds for name in resources}

    def is_fixed(node: Resources) -> bool:
        """Tell whether it is the head, or joined by hand with a resource of its own."""
        own = (name for name in node.keys() - grown if not name.startswith(_BUILT_IN))
        return HEAD_RESOURCE in node or any(own)

    return Nodes(kinds, limit, list(filter(is_fixed, alive)), can_grow=limit > 0)


def require(nodes: Nodes, need: Resources, count: int, what: str = "workers") -> None:
    """Refuse `count` processes that each need `need`, unless they can all run at once."""
    if (room := nodes.room_for(need)) >= count:
        return
    where = "this machine" if nodes.cores and len(nodes.kinds) == 1 else "the cluster"
    request = f"{count} {what} cannot run: each needs {described(need)}, and {where}"
    grown = ", even at its autoscaling limit" if nodes.limit < math.inf else ""
    for name, amount in reversed(list(need.items())):  # The rarer resources come last.
        if amount and not nodes.room_for({name: min(amount, 0.001)}):
            raise InputError(
                f"{request} has no {name}{grown}. Use a cluster that has some, or ask for none."
            )
    raise InputError(
        f"{request} has room for {room}{grown}. Ask for less, or use a larger cluster."
    )


def described(need: Resources) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in need.items() if amount)


def waiting_for(need: Resources, count: int) -> str | None:
    """Say what these workers must wait for on the connected cluster, if they cannot start now."""
    if (room := Nodes([], fixed=free_resources()).room_for(need)) >= count:
        return None
    return (
        f"Waiting for room for {count} worker(s) with {described(need)} each. The cluster now has "
        f"room for {room}."
    )


def worker_resources(nodes: Nodes, count: int, device: Device = "auto") -> dict[str, float]:
    """Return each worker's resources: a GPU if there can be any, or a share of the free CPUs."""
    if device == "gpu" or (device == "auto" and nodes.room_for({"GPU": 1})):
        require(nodes, need := {"CPU": 1.0, "GPU": 1.0}, count)
        return need
    require(nodes, {"CPU": 1}, count)
    share, usable = 1, nodes if nodes.free is None else Nodes([], fixed=nodes.free)
    while usable.room_for({"CPU": share + 1}) >= count:
        share += 1
    return {"CPU": min(share, max(1, nodes.cores // count)) if nodes.cores else share}


def _autoscaler_config() -> dict[str, Any]:
    """Runs on the head, where `ray up` leaves its file and KubeRay its credentials."""
    if namespace := os.environ.get("RAY_CLUSTER_NAMESPACE"):
        try:
            return kuberay_config(os.environ["RAY_CLUSTER_NAME"], namespace)
        except (KeyError, OSError):  # Without autoscaling, the head may not read its RayCluster.
            return {}
    file = Path.home() / "ray_bootstrap_config.yaml"
    return yaml.safe_load(file.read_bytes()) or {} if file.is_file() else {}
