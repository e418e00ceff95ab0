"""The Ray Serve application: autoscaling encoder replicas, one hop in front of the shards."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import faiss
from fastapi import FastAPI
from ray import serve
from ray.serve.config import BackpressureConfig
from ray.serve.handle import DeploymentHandle

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.search.shard import Answer, Query, Shard
from cityguard_ray.gallery.store.sharing import require_shared_store
from cityguard_ray.gallery.upkeep.changes import tidy
from cityguard_ray.runtime import capacity, cluster
from cityguard_ray.serving import chores
from cityguard_ray.serving.metrics import Event, Recorder, Totals
from cityguard_ray.serving.placement import Arguments

_BATCH = 64
_ONGOING_PER_REPLICA = 8
_FOLLOW_SECONDS = _REPORT_SECONDS = 1.0
_RECOVERY_SECONDS = 2.0
_RETENTION_SECONDS = 30.0
_EVERY_DEPLOYMENT: dict[str, Any] = {
    "logging_config": {"enable_access_log": False},  # The URL of an erasure holds a track's name.
    "health_check_period_s": 2,
    "graceful_shutdown_wait_loop_s": 0.2,
    "max_ongoing_requests": 128,  # Above the gate's limit, whose refusal is a problem document.
}
logger = logging.getLogger("ray.serve")


@serve.deployment(**_EVERY_DEPLOYMENT)
class ShardServer:
    async def __init__(self, gallery: str, number: int, count: int, gpu: bool) -> None:  # type: ignore[misc]
        cluster.keep_replica_on_loopback()
        if gpu and not faiss.get_num_gpus():
            raise CityGuardError("This shard has a GPU that FAISS cannot use. Set shard_gpus to 0.")
        self.shard = await asyncio.to_thread(Shard, Gallery.open(gallery), number, count, gpu)
        self._chores = [
            # Searches catch up by themselves; this drops erased vectors from an idle shard too.
            _every(_FOLLOW_SECONDS, partial(asyncio.to_thread, self.shard.follow)),
            _every(_FOLLOW_SECONDS, partial(asyncio.to_thread, self.shard.maintain)),
        ]

    async def answer(self, queries: list[Query], at_least: int) -> Answer:
        return await asyncio.to_thread(self.shard.answer, queries, at_least)


@serve.deployment(ray_actor_options={"num_cpus": 0}, **_EVERY_DEPLOYMENT)
class Caretaker:
    """What the service needs once: retention, recovery from a rollback, and the metrics' totals."""

    async def __init__(self, gallery: str) -> None:  # type: ignore[misc]
        cluster.keep_replica_on_loopback()
        self.gallery, self.totals = Gallery.open(gallery), Totals()
        self._chores = [
            _every(_RETENTION_SECONDS, partial(asyncio.to_thread, tidy, self.gallery)),
            _every(_RECOVERY_SECONDS, partial(asyncio.to_thread, self.gallery.catch_up)),
        ]

    async def report(self, events: list[Event], render: bool) -> bytes:
        return await self.totals.report(events, render)


@serve.deployment(
    max_queued_requests=64,
    backpressure_config=BackpressureConfig(retry_after_s=1),
    **_EVERY_DEPLOYMENT,
)
@serve.ingress()
class Api:
    async def __init__(  # type: ignore[misc]
        self, gallery: str, caretaker: DeploymentHandle, *shards: DeploymentHandle
    ) -> None:
        # Imported here so that the other deployments and the Serve controller never load torch.
        from cityguard_ray.ingest.provision import open_encoder
        from cityguard_ray.serving.http.api import create_app
        from cityguard_ray.serving.service import Service

        cluster.keep_replica_on_loopback()
        opened, recorder = Gallery.open(gallery), Recorder(caretaker.report.remote)
        calls: list[Any] = [shard.answer.remote for shard in shards]
        encoder = open_encoder(opened)
        # Asking opens the runtime, which the first request would otherwise wait for.
        logger.info("The encoder runs as %s on %s.", encoder.runtime, encoder.device)
        elsewhere = partial(chores.in_a_worker, gallery)
        self._routes = create_app(Service(opened, encoder, calls, _batched, recorder, elsewhere))
        self._reporter = _every(_REPORT_SECONDS, recorder.flush)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._routes


def build(arguments: Arguments) -> serve.Application:
    """The application builder that `serve_configs/` names."""
    gallery = Gallery.open(arguments.gallery)
    gallery.store.close()
    require_shared_store(gallery)
    path, count = str(gallery.path), gallery.policy.shards
    apart = {}
    if arguments.shard_replicas > 1:
        with capacity.survey() as nodes:
            apart["max_replicas_per_node"] = arguments.shard_replicas_per_node(nodes)
    shards = [
        ShardServer.options(  # type: ignore[attr-defined]
            name=f"Shard{number}",
            num_replicas=arguments.shard_replicas,
            ray_actor_options=arguments.actor_options("shard"),
            **apart,
        ).bind(path, number, count, arguments.shard_gpus > 0)
        for number in range(count)
    ]
    api = Api.options(  # type: ignore[attr-defined]
        ray_actor_options=arguments.actor_options("encoder"),
        autoscaling_config={
            "min_replicas": arguments.min_replicas,
            "max_replicas": arguments.max_replicas,
            "target_ongoing_requests": _ONGOING_PER_REPLICA,
            "metrics_interval_s": 2,
            "look_back_period_s": 6,
            "upscale_delay_s": 5,
            "downscale_delay_s": arguments.idle_seconds,
        },
    )
    return api.bind(path, Caretaker.bind(path), *shards)  # type: ignore[attr-defined]


def _batched(many: Callable[[list[Any]], Awaitable[list[Any]]], at_once: int) -> Any:
    """A batch is whatever arrived while the last one ran, so a lone request never waits."""

    @serve.batch(max_batch_size=_BATCH, batch_wait_timeout_s=0, max_concurrent_batches=at_once)
    async def one(items: list[Any]) -> list[Any]:
        return await many(items)

    return one


def _every(seconds: float, chore: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
    async def repeat() -> None:
        failing = False
        while True:
            try:
                await chore()
                failing = False
            except Exception as error:
                if not failing:
                    unforeseen = not isinstance(error, CityGuardError)
                    logger.warning("A chore fails, and is retried: %s", error, exc_info=unforeseen)
                failing = True
            await asyncio.sleep(seconds)

    return asyncio.create_task(repeat())
