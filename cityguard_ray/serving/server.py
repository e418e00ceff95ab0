"""Starting and stopping the service."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.ingest.provision import open_encoder
from cityguard_ray.runtime import capacity, cluster
from cityguard_ray.serving.placement import Arguments

if TYPE_CHECKING:
    from ray.serve.schema import ServeStatus

APPLICATION = "cityguard"


@contextmanager
def running(
    gallery_path: Path | str,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    min_replicas: int = 1,
    max_replicas: int | None = None,
    address: str | None = None,
    **placement: Any,
) -> Iterator[str]:
    """Yield the service's URL once it is ready. Port 0 takes a free one.

    `placement` takes the other fields of `placement.Arguments`.
    """
    gallery = Gallery.open(gallery_path)
    open_encoder(gallery)  # A wrong model should fail here, and not in a replica's log.
    gallery.store.close()
    arguments = Arguments.checked(
        gallery=str(gallery.path),
        min_replicas=min_replicas,
        max_replicas=max_replicas or max(2, min_replicas, cluster.cores() - 1),
        **placement,
    )
    port = port if address and port else _free_port(host, port)
    with cluster.connect(address, cpus=arguments.cpus(gallery.policy.shards)):
        from ray import serve

        from cityguard_ray.serving.deployments import build

        _require_room(arguments, gallery.policy.shards, address)
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        status = _serve_status()
        if APPLICATION in status.applications:
            raise ConflictError("The cluster already serves a gallery. Stop that service first.")
        if status.proxies and not status.applications:
            serve.shutdown()  # An earlier service's proxy, which listens on another port.
        application = build(arguments)
        with cluster.explained_start("Ray Serve"):
            serve.start(
                http_options={"host": host, "port": port},
                logging_config={"enable_access_log": False, "log_level": "WARNING"},
            )
        try:
            _deploy(application)
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            serve.delete(APPLICATION)


def _serve_status() -> "ServeStatus":
    from ray import serve

    try:
        return serve.status()
    except Exception:
        if not cluster.private_folder():
            raise
        # Serve still holds the controller of this process's last private cluster. This drops it.
        serve.shutdown()
        return serve.status()


def _deploy(application: Any) -> None:
    from ray import serve

    try:
        serve.run(application, name=APPLICATION)
    except RuntimeError as error:
        # The replicas' logs are deleted with a private cluster, so the cause must be shown here.
        deployments = serve.status().applications[APPLICATION].deployments.values()
        causes = [each.message for each in deployments if each.status == "DEPLOY_FAILED"]
        raise CityGuardError("\n".join([f"The service cannot start. {error}", *causes])) from None


def _require_room(arguments: Arguments, shards: int, address: str | None) -> None:
    encoder = {"CPU": arguments.encoder_cpus, "GPU": arguments.encoder_gpus}
    shard = {"CPU": arguments.shard_cpus, "GPU": arguments.shard_gpus}
    with capacity.survey(address) as nodes:
        capacity.require(nodes, encoder, arguments.min_replicas, "encoder replicas")
        capacity.require(nodes, shard, shards * arguments.shard_replicas, "shard replicas")


def _free_port(host: str, port: int) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another host or port."
        ) from None
