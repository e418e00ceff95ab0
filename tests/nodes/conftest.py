"""Several Ray nodes on this machine, under a private cluster's protections."""

import os
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from cityguard_ray.runtime import cluster

# A lost node is noticed in about ten seconds, and a busy one is not taken for lost.
_HEALTH = {"health_check_period_ms": 2000, "health_check_timeout_ms": 30_000}


class Nodes:
    """A head without CPUs, which has the Jobs API, and the nodes that a test adds."""

    def __init__(self, folder):
        self.folder, self._numbers = folder, count()
        self._cluster = cluster.start_head(folder, num_cpus=0, _system_config=_HEALTH)
        head = self._cluster.head_node
        self.address, self.jobs_url = head.gcs_address, f"http://{head.webui_url}"

    def add(self, cpus=1, **options):
        # In a shared folder, each node would unpack a job's files anew, under its running driver.
        options["runtime_env_dir_name"] = f"runtime_resources_{next(self._numbers)}"
        with cluster.starting_daemons(self.folder):
            return self._cluster.add_node(
                num_cpus=cpus, node_ip_address="127.0.0.1", temp_dir=str(self.folder), **options
            )

    def processes(self, node):
        """The node's agents and workers."""
        return psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)

    def kill(self, node):
        """As when its power fails."""
        workers = self.processes(node)
        self._cluster.remove_node(node, allow_graceful=False)
        for process in workers:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def close(self):
        import ray

        ray.shutdown()
        for node in [*self._cluster.worker_nodes, self._cluster.head_node]:
            self.kill(node)
        self._cluster.shutdown()


@contextmanager
def several_nodes():
    assert not cluster.is_connected(), "another test's cluster is still open"
    # A job runs its node's `python`, so nodes start as they would in an activated environment.
    activated = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with cluster.environment(activated), cluster.private_environment() as folder:
        started = Nodes(folder)
        try:
            yield started
        finally:
            started.close()
