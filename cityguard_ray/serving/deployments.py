"""The Ray Serve application: autoscaling replicas that encode and search, and their caretaker."""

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

from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.search.shard import Shard
from cityguard_ray.gallery.store.sharing import require_shared_store
from cityguard_ray.gallery.upkeep.changes import tidy
from cityguard_ray.runtime import cluster
from cityguard_ray.serving import chores, shards
from cityguard_ray.serving.chores import every
from cityguard_ray.serving.metrics import Event, Recorder, Totals
from cityguard_ray.serving.placement import EVERY_DEPLOYMENT, Arguments

_BATCH = 64
_ONGOING_PER_REPLICA = 8
_REPORT_SECONDS = 1.0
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
    """Does what the service needs once: retention, recovery, the shards' layout and the metrics."""

    async def __init__(self, arguments: Arguments) -> None:  # type: ignore[misc]
        cluster.keep_replica_on_loopback()
        self.gallery, self.totals = Gallery.open(arguments.gallery), Totals()
        self._layout = shards.Layout(self.gallery, arguments)
        await asyncio.to_thread(self._layout.follow)
        self._chores = [
            every(_RETENTION_SECONDS, partial(asyncio.to_thread, tidy, self.gallery)),
            every(_RECOVERY_SECONDS, partial(asyncio.to_thread, self.gallery.catch_up)),
            every(_LAYOUT_SECONDS, partial(asyncio.to_thread, self._layout.follow)),
        ]

    async def layout(self) -> list[str]:
        return self._layout.names

    async def report(self, events: list[Event], render: bool) -> bytes:
        return await self.totals.report(events, render)

    def __del__(self) -> None:
        """Take the shards along when the service is deleted, but not when it is redeployed."""
        application = serve.status().applications.get(serve.get_replica_context().app_name)
        if application is None or application.status == "DELETING":
            shards.delete()


@serve.deployment(
    max_queued_requests=64,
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
        self._gallery, self._caretaker = Gallery.open(gallery), caretaker
        encoder, recorder = open_encoder(self._gallery), Recorder(caretaker.report.remote)
        # Asking opens the runtime, which the first request would otherwise wait for.
        logger.info("The encoder runs as %s on %s.", encoder.runtime, encoder.device)
        batching, elsewhere = (
            partial(_batched, GROUPS_AT_ONCE),
            partial(chores.in_a_worker, gallery),
        )
        self._service = Service(self._gallery, encoder, [], batching, recorder, elsewhere)
        self._layout: list[str] | None = None
        self._upkeep: list[asyncio.Task[None]] = []
        await self._follow_layout()
        self._routes = create_app(self._service)
        self._chores = (
            every(_REPORT_SECONDS, recorder.flush),
            every(_LAYOUT_SECONDS, self._follow_layout),
        )
        gc.freeze()  # A full collection of torch's objects would stall a search for 0.3 s.

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._routes

    async def _follow_layout(self) -> None:
        if (names := await self._caretaker.layout.remote()) == self._layout:
            return
        before = self._upkeep
        if names:
            handles = [await asyncio.to_thread(serve.get_app_handle, name) for name in names]
            calls: list[Any] = [handle.answer.remote for handle in handles]
            self._service.use(calls)
            self._upkeep = []
        else:
            self._service.use(own := await asyncio.to_thread(Shard, self._gallery, 0, 1))
            self._upkeep = shards.upkeep(own)
        self._layout = names
        for chore in before:
            chore.cancel()


def build(arguments: Arguments) -> serve.Application:
    """Build the application. The files in `serve_configs/` name this function."""
    return application(arguments, {})


def application(arguments: Arguments, environment: Mapping[str, str]) -> serve.Application:
    gallery = Gallery.open(arguments.gallery)
    gallery.store.close()
    require_shared_store(gallery)
    arguments = arguments.model_copy(update={"gallery": str(gallery.path)})
    api = Api.options(  # type: ignore[attr-defined]
        ray_actor_options=arguments.actor_options("encoder", {**_ONE_LOOP, **environment}),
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
