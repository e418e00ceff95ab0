"""Starting and stopping the service."""

import logging
import math
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cityguard_ray import cluster
from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.serving.provision import open_encoder

APPLICATION = "cityguard"


def logical_cpus(shards: int, max_replicas: int) -> int:
    return math.ceil(shards / 4) + max_replicas


@contextmanager
def running(
    gallery_path: Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    min_replicas: int = 1,
    max_replicas: int | None = None,
    address: str | None = None,
) -> Iterator[str]:
    """Yield the service's URL once it is ready. Port 0 takes a free one."""
    gallery = Gallery.open(gallery_path)
    open_encoder(gallery)  # A wrong model should fail here, and not in a replica's log.
    gallery.store.close()
    max_replicas = max_replicas or max(2, min_replicas, cluster.cores() - 1)
    if not 1 <= min_replicas <= max_replicas:
        raise InputError("--min-replicas must be at least 1, and at most --max-replicas.")
    port = port if address and port else _free_port(host, port)
    with cluster.connect(address, cpus=logical_cpus(gallery.policy.shards, max_replicas)):
        from ray import serve

        from cityguard_ray.serving.deployments import Arguments, build

        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if APPLICATION in serve.status().applications:
            raise ConflictError("The cluster already serves a gallery. Stop that service first.")
        if cluster.private_folder() and serve.status().proxies:
            serve.shutdown()  # An earlier service's proxy, which listens on another port.
        serve.start(
            http_options={"host": host, "port": port},
            logging_config={"enable_access_log": False, "log_level": "WARNING"},
        )
        arguments = Arguments(
            gallery=str(gallery.path), min_replicas=min_replicas, max_replicas=max_replicas
        )
        try:
            serve.run(build(arguments), name=APPLICATION)
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            serve.delete(APPLICATION)
            # Shutting Serve down prints an error of Ray's own, and a private cluster ends anyway.
            if not (cluster.private_folder() or serve.status().applications):
                serve.shutdown()


def _free_port(host: str, port: int) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Change --host or --port."
        ) from None
