"""Build the Ray Serve application: replicas that encode and search, and their caretaker."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.config import BackpressureConfig
from ray.serve.handle import DeploymentHandle

from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store.sharing import require_shared
from cityguard_ray.gallery.upkeep.changes import clean_up
from cityguard_ray.runtime import cluster
from cityguard_ray.serving.background import BackgroundTask
from cityguard_ray.serving.executor import Executor
from cityguard_ray.serving.replicas import shards
from cityguard_ray.serving.replicas.placement import EVERY_DEPLOYMENT, Arguments
from cityguard_ray.serving.replicas.routing import ApiRouter, routed_by

_BATCH = 64
_ONGOING_PER_REPLICA = 8
_RECOVERY_SECONDS = _LAYOUT_SECONDS = 2.0
_RETENTION_SECONDS = 30.0
# Every handler is asynchronous, so Serve's further threads would only add hand-offs.
_ONE_LOOP = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "2000",
}
logger = logging.getLogger("ray.serve")


@serve.deployment(ray_actor_options={"num_cpus": 0}, **EVERY_DEPLOYMENT)
class Caretaker:
    """This does what the service needs once: retention, recovery and the shards' layout."""

    async def __init__(self, arguments: Arguments) -> None:  # type: ignore[misc]
        cluster.keep_replica_on_loopback()
        self.gallery, self._copies = StoredGallery.open(arguments.gallery), arguments.shard_replicas
        self._layout = shards.Layout(self.gallery, arguments)
        await asyncio.to_thread(self._layout.follow)
        self._tasks = [
            BackgroundTask(_RETENTION_SECONDS, partial(asyncio.to_thread, clean_up, self.gallery)),
            BackgroundTask(_RECOVERY_SECONDS, partial(asyncio.to_thread, self.gallery.catch_up)),
            BackgroundTask(_LAYOUT_SECONDS, partial(asyncio.to_thread, self._layout.follow)),
        ]

    async def layout(self) -> dict[str, int]:
        """Return the shards' applications, and how many copies each has."""
        return dict.fromkeys(self._layout.names, self._copies)

    def __del__(self) -> None:
        """Take the shards along when the service is deleted, but not when it is redeployed."""
        application = serve.status().applications.get(serve.get_replica_context().app_name)
        if application is None or application.status == "DELETING":
            shards.delete()


@serve.deployment(
    max_queued_requests=64,
    request_router_config=routed_by(ApiRouter),
    backpressure_config=BackpressureConfig(retry_after_s=1),
    **EVERY_DEPLOYMENT,
)
@serve.ingress()
class Api:
    async def __init__(self, gallery: str, caretaker: DeploymentHandle) -> None:  # type: ignore[misc]
        # Imported here so that the other deployments and the Serve controller never load torch.
        from cityguard_ray.ingest.provision import open_encoder
        from cityguard_ray.serving.http.api import create_app
        from cityguard_ray.serving.service import GROUPS_AT_ONCE, Service

        cluster.keep_replica_on_loopback()
        self._gallery, self._caretaker = StoredGallery.open(gallery), caretaker
        encoder = open_encoder(self._gallery)
        # Asking opens the runtime, which the first request would otherwise wait for.
        logger.info("The encoder runs as %s on %s.", encoder.runtime, encoder.device)
        batching = partial(_batched, GROUPS_AT_ONCE)
        self._service = Service(self._gallery, encoder, [], batching, Executor(gallery))
        self._layout: dict[str, int] | None = None
        self._upkeep: shards.ShardUpkeep | None = None
        await self._follow_layout(patience=None)
        self._routes = create_app(self._service)
        self._following = BackgroundTask(_LAYOUT_SECONDS, self._follow_layout)
        gc.freeze()  # A full collection of torch's objects would stall a search for 0.3 s.

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._routes

    async def record_routing_stats(self) -> dict[str, bool]:
        return {"ready": self._service.ready}

    async def _follow_layout(self, patience: float | None = 10.0) -> None:
        async with asyncio.timeout(patience):  # The Caretaker's host may be gone.
            if (layout := await self._caretaker.layout.remote()) == self._layout:
                return
        before = self._upkeep
        if layout:
            calls = [await shards.copies_of(*each) for each in layout.items()]
            self._service.use(calls)
            self._upkeep = None
        else:
            self._service.use(own := await asyncio.to_thread(Shard, self._gallery, 0, 1))
            self._upkeep = shards.ShardUpkeep(own)
        self._layout = layout
        if before:
            before.cancel()


def build(arguments: Arguments) -> serve.Application:
    """Build the application. The files in `serve_configs/` name this function."""
    return application(arguments, {})


def application(arguments: Arguments, environment: Mapping[str, str]) -> serve.Application:
    gallery = StoredGallery.open(arguments.gallery)
    gallery.store.close()
    require_shared(gallery)
    arguments = arguments.model_copy(update={"gallery": str(gallery.path)})
    api = Api.options(  # type: ignore[attr-defined]
        ray_actor_options=arguments.actor_options("encoder", {**_ONE_LOOP, **environment}),
        max_replicas_per_node=arguments.max_replicas_per_node,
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
    return api.bind(arguments.gallery, Caretaker.bind(arguments))  # type: ignore[attr-defined]


def _batched(at_once: int, many: Callable[[list[Any]], Awaitable[list[Any]]]) -> Any:
    """A batch is whatever arrived while the last ones ran, so a lone request never waits."""

    @serve.batch(max_batch_size=_BATCH, batch_wait_timeout_s=0, max_concurrent_batches=at_once)
    async def one(items: list[Any]) -> list[Any]:
        return await many(items)

    return one
