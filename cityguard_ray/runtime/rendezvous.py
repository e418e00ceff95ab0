"""How the workers of a private cluster find each other: through a file.

torch's usual TCP store listens on every interface, and asks for no token.
"""

import secrets
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.train.torch import config as ray_torch

from cityguard_ray.runtime import cluster


def torch_config() -> TorchConfig:
    folder = cluster.private_folder()
    return _FileConfig(folder=str(folder)) if folder else TorchConfig()


@dataclass
class _FileConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(ray_torch._TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        group = {
            "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
            "world_size": len(worker_group),
            "init_method": f"file://{backend_config.folder}/group-{secrets.token_hex(8)}",
            "timeout_s": backend_config.timeout_s,
        }
        worker_group.execute(ray_torch._set_torch_distributed_env_vars)
        join = ray_torch._setup_torch_process_group
        ray.get(
            [
                worker_group.execute_single_async(rank, join, world_rank=rank, **group)
                for rank in range(len(worker_group))
            ]
        )
