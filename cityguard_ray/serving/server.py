"""Start and stop the service."""

import logging
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.upkeep import integrity
from cityguard_ray.runtime import capacity, cluster, internals
from cityguard_ray.serving.replicas.balancer import DIRECT_INGRESS, balancing
from cityguard_ray.serving.replicas.placement import APPLICATION, PROXY_SECONDS, Arguments

if TYPE_CHECKING:
    from ray.serve.schema import ServeStatus

_LOOPBACK = "127.0.0.1"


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
    """Serve a gallery over HTTP until the `with` block ends.

    Args:
        gallery_path: The gallery's folder or URI.
        host: The address to listen on.
        port: The port. 0 takes a free one.
        min_replicas: The fewest replicas that encode and search.
        max_replicas: The most, by default one fewer than there are cores, and at least two.
        address: A Ray cluster to join, in place of a private one.
        placement: The other flags of `cityguard serve`, such as `shard_replicas`.

    Yields:
        The service's URL, once it is ready.

    Raises:
        InputError: The gallery cannot be opened, or the cluster cannot hold the replicas.
    """
    gallery = StoredGallery.open(gallery_path)
    integrity.require_models(gallery)  # A wrong one should fail here, and not in a replica's log.
    arguments = Arguments.checked(
        gallery=str(gallery.path),
        min_replicas=min_replicas,
        max_replicas=max_replicas or max(2, min_replicas, cluster.cores() - 1),
        **placement,
    )
    count = gallery.policy.shards * arguments.shards_apart(gallery)
    gallery.store.close()
    # On another's cluster, replicas would have to listen on their nodes' own addresses.
    joined = (
        not cluster.private_folder() if cluster.is_connected() else cluster.address_to_join(address)
    )
    direct = sys.platform == "linux" and not joined
    with ExitStack() as stack:
        if direct:
            port = (listener := stack.enter_context(_listening(host, port))).getsockname()[1]
        elif not (joined and port):
            port = _free_port(host, port)
        stack.enter_context(cluster.connect(address, cpus=arguments.cpus(gallery.policy.shards)))
        _require_room(arguments, count, address)
        if direct:  # Serve starts its Python proxy regardless, which then only waits for a replica.
            stack.enter_context(
                _deployed(arguments, _LOOPBACK, _free_port(_LOOPBACK, 0), DIRECT_INGRESS)
            )
            ports = partial(internals.serve_ports, APPLICATION)
            stack.enter_context(balancing(listener, ports, arguments.max_replicas))
        else:
            stack.enter_context(_deployed(arguments, host, port, {}))
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def _deployed(
    arguments: Arguments, host: str, port: int, environment: Mapping[str, str]
) -> Iterator[None]:
    from ray import serve

    from cityguard_ray.serving import deployments
    from cityguard_ray.serving.replicas import shards

    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    status = _serve_status()
    if APPLICATION in status.applications:
        raise ConflictError("The cluster already serves a gallery. Stop that service first.")
    if status.proxies and not status.applications:
        serve.shutdown()  # An earlier service's proxy, which listens on another port.
    application = deployments.application(arguments, environment)
    with cluster.explained_start("Ray Serve"):
        serve.start(
            http_options={"host": host, "port": port, "request_timeout_s": PROXY_SECONDS},
            logging_config={"enable_access_log": False, "log_level": "WARNING"},
            controller_options={"runtime_env": {"env_vars": dict(environment)}},
        )
    try:
        _deploy(application)
        yield
    finally:
        serve.delete(APPLICATION)
        shards.delete(wait=True)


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
    with _listening(host, port) as probe:
        return probe.getsockname()[1]


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error}. Choose another host or port."
        ) from None
