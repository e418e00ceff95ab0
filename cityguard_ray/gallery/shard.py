"""The released name of `gallery.search.shard`."""

from cityguard_ray.gallery.search.memory import Filter, Hits
from cityguard_ray.gallery.search.shard import Answer, Query, Shard, Status, merge

__all__ = ["Answer", "Filter", "Hits", "Query", "Shard", "Status", "merge"]
