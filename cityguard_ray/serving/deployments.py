"""The Ray Serve application: autoscaling API replicas, one hop in front of the shards."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from ray import serve
from ray.serve.config import BackpressureConfig
from ray.serve.handle import DeploymentHandle

from cityguard_ray import cluster
from cityguard_ray.gallery import records, releases
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.shard import Filter, Hits, Shard

_FOLLOW_SECONDS = 1.0
_RETENTION_SECONDS = 30.0
logger = logging.getLogger("ray.serve")


class Arguments(BaseModel):
    gallery: str
    min_replicas: int = 1
    max_replicas: int = 2


@serve.deployment(max_ongoing_requests=64, ray_actor_options={"num_cpus": 0.25})
class ShardServer:
    async def __init__(self, gallery: str, number: int) -> None:  # type: ignore[misc]
        cluster.keep_replica_on_loopback()
        opened = Gallery.open(gallery)
        self.shard = await asyncio.to_thread(Shard, opened, number, opened.policy.shards)
        # Searches catch up by themselves; this drops erased vectors from an idle shard too.
        self._follower = asyncio.create_task(_repeat(self.shard.follow, _FOLLOW_SECONDS))

    async def search(self, query: np.ndarray, k: int, where: Filter, at_least: int) -> Hits:
        return await asyncio.to_thread(self.shard.search, query, k, where, at_least)


@serve.deployment(
    max_ongoing_requests=16,
    max_queued_requests=128,
    backpressure_config=BackpressureConfig(retry_after_s=1),
    ray_actor_options={"num_cpus": 1},
)
@serve.ingress()
class Api:
    async def __init__(self, gallery: str, *shards: DeploymentHandle) -> None:  # type: ignore[misc]
        # Imported here so that shards and the Serve controller never load torch.
        from cityguard_ray.serving.api import create_app
        from cityguard_ray.serving.provision import open_encoder
        from cityguard_ray.serving.service import Service

        cluster.keep_replica_on_loopback()
        self.gallery = Gallery.open(gallery)
        searches: list[Any] = [shard.search.remote for shard in shards]
        self._routes = create_app(Service(self.gallery, open_encoder(self.gallery), searches))
        self._expire()
        self._janitor = asyncio.create_task(_repeat(self._expire, _RETENTION_SECONDS))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._routes

    def _expire(self) -> None:
        records.enforce_retention(self.gallery)
        releases.forget_old_replies(self.gallery)


def build(arguments: Arguments) -> serve.Application:
    """The application builder that `serve_configs/` names."""
    gallery = Gallery.open(arguments.gallery)
    gallery.store.close()
    # Access logs would hold the track names in the URLs of erasures.
    quiet = {"enable_access_log": False}
    shards = [
        ShardServer.options(  # type: ignore[attr-defined]
            name=f"Shard{number}", logging_config=quiet
        ).bind(str(gallery.path), number)
        for number in range(gallery.policy.shards)
    ]
    autoscaling = {
        "min_replicas": arguments.min_replicas,
        "max_replicas": arguments.max_replicas,
        "target_ongoing_requests": 4,
    }
    api = Api.options(autoscaling_config=autoscaling, logging_config=quiet)  # type: ignore[attr-defined]
    return api.bind(str(gallery.path), *shards)


async def _repeat(chore: Callable[[], object], seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await asyncio.to_thread(chore)
        except Exception:
            logger.exception("%s failed, and will be tried again.", chore.__name__)
