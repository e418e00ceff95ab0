"""Check that every node of a cluster can use a gallery."""

import secrets
import socket
from pathlib import Path
from typing import Any

from cityguard_ray.errors import InputError, some_of
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.homes import Folder
from cityguard_ray.gallery.store.databases import Sqlite
from cityguard_ray.gallery.store.journals.journal import SHARE_IT
from cityguard_ray.runtime import capacity, cluster, leftovers

_PATIENCE_SECONDS = 60  # A node that takes longer is probably dead, and is passed over.


def require_shared(gallery: StoredGallery) -> None:
    """Refuse a gallery whose store or folder is not one and the same on all of the nodes."""
    if not cluster.is_connected():
        return
    import ray

    alive = [node for node in ray.nodes() if node["Alive"]]
    others = {
        node["NodeManagerHostname"]: node["NodeID"]
        for node in alive
        if node["NodeManagerHostname"] != socket.gethostname()
    }
    if isinstance(gallery.store.database, Sqlite):
        with capacity.survey() as nodes:
            if others or nodes.can_grow:  # SQLite's locks do not hold between machines.
                raise InputError(
                    f"{gallery.home} keeps its store in SQLite, which machines cannot share, and "
                    f"this cluster {'has' if others else 'can grow to'} several. Move it "
                    "to PostgreSQL with `gallery backup` and `gallery restore --store`."
                )
    if isinstance(gallery.home, Folder) and others:
        _require_same_folder(gallery.home.path, others)


def _require_same_folder(folder: Path, nodes: dict[str, str]) -> None:
    """Write a new file, and ask each node whether it sees that."""
    import ray

    look: Any = ray.remote(num_cpus=0, max_retries=0)(lambda path: (path.exists(), folder.exists()))
    with leftovers.scratch_folder(folder) as scratch:
        (witness := scratch / secrets.token_hex(8)).touch()
        asked = {
            look.options(label_selector={"ray.io/node-id": node}).remote(witness): host
            for host, node in nodes.items()
        }
        answered = ray.wait([*asked], num_returns=len(asked), timeout=_PATIENCE_SECONDS)[0]
    found = {asked[task]: ray.get(task) for task in answered}
    if impostors := sorted(host for host, (shared, _) in found.items() if not shared):
        copied = [host for host in impostors if found[host][1]]
        raise InputError(
            f"{folder} is {'a copy' if copied else 'missing'} on the node "
            f"{some_of(copied or impostors)}, which does not see what {socket.gethostname()} "
            f"writes there. {SHARE_IT}"
        )
