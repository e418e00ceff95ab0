"""Whether every node of a cluster can use a gallery's store."""

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.store.databases import Sqlite
from cityguard_ray.runtime import cluster


def require_shared_store(gallery: Gallery) -> None:
    """SQLite's locks do not hold between machines, even on a shared file system."""
    if isinstance(gallery.store.database, Sqlite) and cluster.is_connected():
        import ray

        hosts = {node["NodeManagerHostname"] for node in ray.nodes() if node["Alive"]}
        if len(hosts) > 1:
            raise InputError(
                f"{gallery.path} keeps its store in SQLite, which {len(hosts)} machines cannot "
                "share. Move it to PostgreSQL with `gallery backup` and `gallery restore --store`."
            )
