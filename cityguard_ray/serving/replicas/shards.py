"""Deploy the shards on Ray Serve.

Each is an application of its own, so their number can change under load.
"""

import asyncio
import hashlib
import time
from functools import partial
from importlib.metadata import version

import faiss
from ray import serve

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.search.shard import Answer, Query, Shard
from cityguard_ray.runtime import capacity, cluster, internals
from cityguard_ray.serving.background import BackgroundTask
from cityguard_ray.serving.replicas.fanout import Copies
from cityguard_ray.serving.replicas.health import READY_SECONDS
from cityguard_ray.serving.replicas.placement import APPLICATION, EVERY_DEPLOYMENT, Arguments
from cityguard_ray.serving.replicas.routing import ShardRouter, routed_by

PREFIX = f"{APPLICATION}-shard-"
_FOLLOW_SECONDS = 1.0
_GRACE_SECONDS = 10.0  # For every replica to hear of new shards, before the old ones go.


class ShardUpkeep:
    """Upkeep runs a shard's background tasks.

    Searches catch up by themselves, but an idle shard must too.
    """

    def __init__(self, shard: Shard) -> None:
        self.following, self._maintaining = (
            BackgroundTask(_FOLLOW_SECONDS, partial(asyncio.to_thread, work))
            for work in (shard.follow, shard.maintain)
        )

    def cancel(self) -> None:
        self.following.cancel()
        self._maintaining.cancel()


@serve.deployment(request_router_config=routed_by(ShardRouter), **EVERY_DEPLOYMENT)
class ShardServer:
    async def __init__(self, gallery: str, number: int, count: int, gpu: bool) -> None:  # type: ignore[misc]
        cluster.keep_replica_on_loopback()
        if gpu and not faiss.get_num_gpus():
            raise CityGuardError("This shard has a GPU that FAISS cannot use. Set shard_gpus to 0.")
        self.shard = await asyncio.to_thread(Shard, StoredGallery.open(gallery), number, count, gpu)
        self._upkeep = ShardUpkeep(self.shard)

    async def answer(self, queries: list[Query], at_least: int) -> Answer:
        return await asyncio.to_thread(self.shard.answer, queries, at_least)

    async def record_routing_stats(self) -> dict[str, bool]:
        return {"ready": self._upkeep.following.succeeded_within(READY_SECONDS)}


async def copies_of(name: str, count: int) -> Copies:
    """Return a call to the shard application of this name, which has `count` copies."""
    handle = await asyncio.to_thread(serve.get_app_handle, name)
    return Copies([handle.options(session_id=str(n)).answer.remote for n in range(count)])


class Layout:
    """This keeps the applications that the gallery needs.

    With none, replicas search by themselves.
    """

    def __init__(self, gallery: StoredGallery, arguments: Arguments) -> None:
        self.names: list[str] = []
        self._gallery, self._arguments, self._changed = gallery, arguments, time.monotonic()
        terms = arguments.model_dump_json() + version("cityguard-ray")
        self._tag = hashlib.sha256(terms.encode()).hexdigest()[:6]
        self._apart, self._outdated = bool(running()), True

    def follow(self) -> None:
        """Start the shards that are wanted, and name them only once they all answer."""
        self._gallery.store.refresh()
        self._apart = self._arguments.shards_apart(self._gallery, self._apart)
        count = self._gallery.policy.shards * self._apart
        if (wanted := [f"{PREFIX}{n}-of-{count}-{self._tag}" for n in range(count)]) != self.names:
            there = running()
            missing = [
                self._target(n, wanted) for n, name in enumerate(wanted) if name not in there
            ]
            if missing:
                serve.run_many(missing)
            self.names, self._changed, self._outdated = wanted, time.monotonic(), True
        if self._outdated and time.monotonic() - self._changed > _GRACE_SECONDS:
            delete(keeping=self.names)
            self._outdated = False

    def _target(self, number: int, names: list[str]) -> serve.RunTarget:
        arguments, apart = self._arguments, {}
        if arguments.shard_replicas > 1:
            with capacity.survey() as nodes:
                apart["max_replicas_per_node"] = arguments.shard_replicas_per_node(nodes)
        shard = ShardServer.options(  # type: ignore[attr-defined]
            name=f"Shard{number}",
            num_replicas=arguments.shard_replicas,
            ray_actor_options=arguments.actor_options("shard"),
            **apart,
        ).bind(arguments.gallery, number, len(names), arguments.shard_gpus > 0)
        return serve.RunTarget(shard, names[number], route_prefix=None)


def running() -> list[str]:
    """Return the shard applications that have been started, and have not failed to."""
    found = serve.status().applications.items()
    gone = ("DEPLOY_FAILED", "DELETING")
    return [name for name, app in found if name.startswith(PREFIX) and app.status not in gone]


def delete(keeping: list[str] | None = None, wait: bool = False) -> None:
    for name in serve.status().applications:
        if name.startswith(PREFIX) and name not in (keeping or ()):
            internals.delete_application(name, wait)
