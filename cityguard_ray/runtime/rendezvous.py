"""Help training's workers to find each other.

On a private cluster they meet through a file, since torch's usual TCP store listens on every
interface and asks for no token.
"""

import os
import secrets
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.train.torch import TorchConfig

from cityguard_ray.runtime import cluster, internals

_Backend: Any = internals.torch_backend()


def torch_config() -> TorchConfig:
    folder = cluster.private_folder()
    return _FileConfig(folder=str(folder)) if folder else _HostsConfig()


@dataclass
class _HostsConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _HostsBackend


class _HostsBackend(_Backend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_use_own_interface)
        super().on_start(worker_group, backend_config)


def _use_own_interface() -> None:
    """Make Gloo listen where Ray does. It would go by the host's name, which is often loopback."""
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


@dataclass
class _FileConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(_Backend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        internals.start_process_group(
            worker_group,
            backend="nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
            init_method=f"file://{backend_config.folder}/group-{secrets.token_hex(8)}",
            timeout_s=backend_config.timeout_s,
        )
