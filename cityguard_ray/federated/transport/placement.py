"""Work out what each client asks of the cluster."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cityguard_ray.federated.site import Site
from cityguard_ray.runtime import capacity

_PIN_SHARE = 0.001  # A pin only chooses the node, and many clients may share one.


def client_needs(
    nodes: capacity.Nodes, sites: Sequence[Site], device: capacity.Device
) -> dict[str, capacity.Resources]:
    """Client that may meet on a node share its CPUs and GPUs. Refuses what can never run."""
    return {site.name: _need(nodes, site, sites, device) for site in sites}


def _need(
    nodes: capacity.Nodes, site: Site, sites: Sequence[Site], device: capacity.Device
) -> capacity.Resources:
    pin, sharing = {}, len(sites)
    if site.resource:
        pin = {site.resource: _PIN_SHARE}
        capacity.require(nodes, pin, 1, f"client for {site.name!r}")
        nodes = replace(
            nodes,
            kinds=[(node, most) for node, most in nodes.kinds if site.resource in node],
            fixed=[node for node in nodes.fixed if site.resource in node],
        )
        sharing = sum(nodes.room_for({str(other.resource): _PIN_SHARE}) > 0 for other in sites)

    def share(resource: str) -> float:
        """Give each at most one, rounded down so that the shares of one fit."""
        return 1000 // math.ceil(sharing / max(1, nodes.room_for({resource: 1}))) / 1000

    need = {"CPU": share("CPU")}
    if device == "gpu" or (device == "auto" and nodes.room_for({"GPU": 1})):
        need["GPU"] = share("GPU")
    capacity.require(nodes, need, sharing, "clients")
    if need == {"CPU": 1}:
        need = capacity.worker_resources(nodes, sharing, "cpu")
    return need | pin
