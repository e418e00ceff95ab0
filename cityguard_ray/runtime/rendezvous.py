"""How the workers of a private cluster find each other: through a file.

torch's usual TCP store listens on every interface, and asks for no token.
"""

import secrets
from dataclasses import dataclass
from typing import Any

from ray.train.torch import TorchConfig

from cityguard_ray.runtime import cluster, internals

_Backend: Any = internals.torch_backend()


def torch_config() -> TorchConfig:
    folder = cluster.private_folder()
    return _FileConfig(folder=str(folder)) if folder else TorchConfig()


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
