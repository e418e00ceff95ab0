"""Whether every node of a cluster can use a gallery's store."""

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.store.databases import Sqlite
from cityguard_ray.runtime import capacity, cluster


def require_shared_store(gallery: Gallery) -> None:
    """SQLite's locks do not hold between machines, even on a shared file system."""
    if isinstance(gallery.store.database, Sqlite) and cluster.is_connected():
        import ray

        hosts = {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}
        with capacity.survey() as nodes:
            if len(hosts) > 1 or nodes.can_grow:
                raise InputError(
                    f"{gallery.path} keeps its store in SQLite, which machines cannot share, and "
                    f"this cluster {'has' if len(hosts) > 1 else 'can grow to'} several. Move it "
                    "to PostgreSQL with `gallery backup` and `gallery restore --store`."
                )
