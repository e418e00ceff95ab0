"""Every private name of Ray or torch that the package uses, so an upgrade has one file to check.

Each is imported only when it is used, since Ray reads some of its settings as it is imported.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HEAD_RESOURCE = "node:__internal_head__"  # Only the head node has it.


def cpu_has_bfloat16() -> bool:
    import torch

    return torch.cpu._is_avx512_bf16_supported()


def is_worker() -> bool:
    """Tell whether this connected process runs tasks or an actor, and is no driver."""
    from ray._private import worker

    return worker.global_worker.mode == worker.WORKER_MODE


def init_on_loopback(folder: Path, **options: Any) -> None:
    """Start a new cluster that keeps its sockets and logs in `folder`."""
    import ray

    ray.init("local", _node_ip_address="127.0.0.1", _temp_dir=str(folder), **options)


@contextmanager
def private_settings_applied() -> Iterator[None]:
    """Ray reads its token, and whether to stay on loopback, once. That may have been before now."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def bind_replica_to_loopback() -> None:
    """Ray Serve has no setting for the address of a replica's internal gRPC server."""
    from ray.serve._private import replica

    listen = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: listen(server, "127.0.0.1:0")


def serve_ports(application: str) -> set[int]:
    """Return the ports at which an application's replicas take HTTP, or else that of the proxy."""
    import ray
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client()
    groups = ray.get(client._controller.get_target_groups.remote(application), timeout=5)
    return {each.port for group in groups if group.protocol == "HTTP" for each in group.targets}


def delete_application(name: str, wait: bool) -> None:
    from ray import serve

    serve.delete(name, _blocking=wait)


def ending_with_parent() -> Callable[[], None]:
    """Return a `preexec_fn` that has Linux kill the child when the thread that started it ends."""
    from ray._private import utils

    utils.detect_fate_sharing_support_linux()
    return utils.set_kill_on_parent_death_linux


def kuberay_config(cluster: str, namespace: str) -> dict[str, Any]:
    """Return a RayCluster in the form of cluster.yaml."""
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    return AutoscalingConfigProducer(cluster, namespace)()


def torch_backend() -> Any:
    """Return the class by which Ray Train starts and ends its workers' process group."""
    from ray.train.torch.config import _TorchBackend

    return _TorchBackend


def start_process_group(workers: Any, backend: str, init_method: str, timeout_s: int) -> None:
    import ray
    from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group

    workers.execute(_set_torch_distributed_env_vars)
    group = {"backend": backend, "init_method": init_method, "timeout_s": timeout_s}
    ray.get(
        [
            workers.execute_single_async(
                rank, _setup_torch_process_group, world_rank=rank, world_size=len(workers), **group
            )
            for rank in range(len(workers))
        ]
    )


def jobs_client(url: str, timeout: tuple[float, float]) -> Any:
    """Return a `JobSubmissionClient` with `requests`' timeout, for which Ray has no setting."""
    from ray.job_submission import JobSubmissionClient

    class Impatient(JobSubmissionClient):
        def _do_request(self, *args: Any, **options: Any) -> Any:
            return super()._do_request(*args, timeout=timeout, **options)

    return Impatient(url)


def free_resources() -> list[dict[str, float]]:
    """Return what is not in use on each live node."""
    from ray._private.state import available_resources_per_node

    return list(available_resources_per_node().values())


def quieten_job_uploads() -> None:
    for module in (
        "ray._private.runtime_env",
        "ray.dashboard.modules.dashboard_sdk",
        "ray.dashboard.modules.job.sdk",
    ):
        logging.getLogger(module).setLevel(logging.ERROR)
