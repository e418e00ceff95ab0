"""This is the only place where Ray is started or joined."""

import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import joblib
import psutil

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.runtime import internals, leftovers, storage

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_OBJECT_STORE_BYTES = 1 << 30
_MIN_LOGICAL_CPUS = 8  # With fewer, Ray warns about the number of its own helper processes.
_MARKER = "CITYGUARD_CLUSTER"
_TOKEN = secrets.token_hex(32)
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray reports that reporting is off.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds loopback, and asks no resolver for a route.
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # Hides the GPUs from a worker that asked for none.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "no_grpc_proxy": "127.0.0.1",  # Serve's calls between replicas would follow `http_proxy`.
}
_LEAN = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_SERVE_USE_GRPC_BY_DEFAULT": "1",  # Cheaper per call than an actor task.
    "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH": str(64 << 20),
    # On few cores, each wake-up of an idle daemon stalls all of a worker's threads.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_core_worker_internal_heartbeat_ms": "5000",
    "RAY_get_check_signal_interval_milliseconds": "2000",
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",  # By default any other busy process starves the workers.
}


def cores() -> int:
    """Return the cores that this process may use, within a container's limit."""
    return joblib.cpu_count()


def logical_cpus() -> int:
    """Return the least that a private cluster declares."""
    return max(cores(), _MIN_LOGICAL_CPUS)


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def may_use_gpu() -> bool:
    """Deny a GPU to a Ray worker that was given none. By default, Ray lets it see its node's."""
    return not (is_connected() and internals.is_worker()) or bool(sys.modules["ray"].get_gpu_ids())


def address_to_join(address: str | None) -> str | None:
    """None stands for a private cluster."""
    address = address or os.environ.get("RAY_ADDRESS")
    return address if address and address != "local" else None


@contextmanager
def connect(address: str | None = None, cpus: int = 0) -> Iterator[None]:
    """Join the cluster at `address` or `RAY_ADDRESS`, or else run a private one on this machine.

    A private cluster listens on loopback only, asks for a fresh token, makes no outside
    connection, and is gone when the block ends. It declares at least `cpus` logical CPUs.
    A connection that is already open is used as it is.
    """
    if is_connected():
        yield
        return
    address = address_to_join(address)
    with _joined(address) if address else _private(cpus):
        yield


def private_folder() -> Path | None:
    """Return the temporary folder of the private cluster that this process runs, if it runs one."""
    return Path(os.environ[_MARKER]) if _MARKER in os.environ else None


def keep_replica_on_loopback() -> None:
    """Call from a Serve replica's constructor, which runs before the replica opens its port.

    Even on a loopback cluster, its internal gRPC server would listen on every interface.
    """
    import ray

    if ray.util.get_node_ip_address() == "127.0.0.1":
        internals.bind_replica_to_loopback()


@contextmanager
def private_environment() -> Iterator[Path]:
    """Provide the settings under which Ray stays on this machine, and a temporary folder for it.

    Start Ray's daemons inside, within `starting_daemons`. They are ended when the block ends.
    """
    with ExitStack() as stack:
        # Socket paths have at most 107 bytes, of which Ray takes about 70.
        short = len(tempfile.gettempdir()) < 20
        claim = leftovers.claim_temporary("cg", None if short else leftovers.SHORT_TEMPORARY)
        folder = claim.folder
        if os.environ.get("CITYGUARD_KEEP_RAY_LOGS"):
            claim.release()
        else:
            stack.callback(claim.remove)
        # Ray asks three clouds' metadata services where it runs, unless this file is in its home.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        own = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN, "RAY_TMPDIR": str(folder)}
        # The daemons get another home, which ends with them. A gallery's secret must not.
        own["XDG_CONFIG_HOME"] = os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config")
        tuning = {name: os.environ.get(name, value) for name, value in _LEAN.items()}
        stack.enter_context(environment(_PRIVATE | tuning | own | {_MARKER: str(folder)}))
        stack.enter_context(internals.private_settings_applied())
        stack.callback(_stop, str(folder))
        yield folder


@contextmanager
def starting_daemons(folder: Path) -> Iterator[None]:
    with environment({"HOME": str(folder)}), _signals_kept(), explained_start("Ray"):
        yield


@contextmanager
def explained_start(what: str) -> Iterator[None]:
    """Report a start that failed or timed out, for which Ray raises even a plain `Exception`."""
    try:
        yield
    except CityGuardError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise CityGuardError(
            f"{what} did not start: {cause}. The machine may be too busy, or short of memory or "
            "disk. Try again, with CITYGUARD_KEEP_RAY_LOGS=1 to keep its logs."
        ) from error


def start_head(folder: Path, **options: Any) -> Any:
    """Return a `ray.cluster_utils.Cluster` with a Jobs API, within `private_environment`.

    `ray.init` would give its job agent a fixed port, which any other cluster here may hold.
    """
    from ray.cluster_utils import Cluster

    (folder / "ray").mkdir()  # `Cluster` writes there.
    nodes = Cluster()
    with starting_daemons(folder):
        head = nodes.add_node(
            node_ip_address="127.0.0.1",
            temp_dir=str(folder),
            include_dashboard=True,
            dashboard_port=0,
            dashboard_agent_listen_port=0,
            **options,
        )
    # Without this note, a job would join any of the clusters that run on this machine.
    (folder / "ray_current_cluster").write_text(head.gcs_address)
    return nodes


@contextmanager
def private_jobs_api() -> Iterator[str]:
    """Run a private cluster for jobs, and yield its URL."""
    import torch

    with private_environment() as folder:
        nodes = start_head(
            folder,
            num_cpus=logical_cpus(),
            num_gpus=torch.cuda.device_count(),
            object_store_memory=_OBJECT_STORE_BYTES,
        )
        try:
            yield f"http://{nodes.head_node.webui_url}"
        finally:
            _stop(str(folder))  # While the workers can still be found as descendants.
            nodes.shutdown()


@contextmanager
def _private(cpus: int) -> Iterator[None]:
    home = str(Path.home())
    with private_environment() as folder:
        with starting_daemons(folder), _quiet_core():
            internals.init_on_loopback(
                folder,
                num_cpus=max(cpus, logical_cpus()),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
            )
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    try:
        if address.startswith(("http://", "https://")):
            raise ValueError("that is a Jobs API, which takes `cityguard submit`.")
        if address != "auto":  # Ray itself would keep trying for minutes.
            target = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((target.hostname, target.port or 6379), 10).close()
        with _signals_kept(), _quiet_core():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {str(error).rstrip('.')}. Check the "
            "address and the token, or leave the address out to run on this machine."
        ) from None
    try:
        yield
    finally:
        if storage.in_use():
            _remove_copies()
        ray.shutdown()


@contextmanager
def _quiet_core() -> Iterator[None]:
    """Keep Ray's core from printing errors that are none, such as one for each Ray Data worker."""
    if {"CITYGUARD_KEEP_RAY_LOGS", "RAY_BACKEND_LOG_LEVEL"} & os.environ.keys():
        yield
        return
    stderr = os.dup(2)
    try:
        with environment({"RAY_BACKEND_LOG_LEVEL": "fatal"}), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)  # Or it would announce that level.
            yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _remove_copies() -> None:
    """Workers on other nodes made their own copies of URIs, which may hold pictures of people."""
    import ray

    here, copies = ray.get_runtime_context().get_node_id(), storage.COPIES.resolve()
    remove = ray.remote(num_cpus=0)(_remove_unless_shared)
    others = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["NodeID"] != here]
    tasks = [
        remove.options(label_selector={"ray.io/node-id": node}).remote(copies, socket.gethostname())
        for node in others
    ]
    ray.wait(tasks, num_returns=len(tasks), timeout=60)


def _remove_unless_shared(copies: Path, driver_host: str) -> None:
    if socket.gethostname() != driver_host:  # The driver still needs its own.
        shutil.rmtree(copies, ignore_errors=True)


def _stop(marker: str) -> None:
    """Shut down, then end any descendant that carries this cluster's marker."""
    import ray

    started = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            # Ray's workers overwrite their environment block with their title.
            if process.environ().get(_MARKER) == marker or process.name().startswith("ray::"):
                started.append(process)
    with _signals_kept(ignore=True):
        ray.shutdown()
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=2)


@contextmanager
def _signals_kept(ignore: bool = False) -> Iterator[None]:
    """Put back the caller's handlers: Ray installs its own, which exit without cleaning up."""
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if on_main}
    for number in handlers if ignore else ():
        signal.signal(number, signal.SIG_IGN)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
