"""Run the pipeline for many callers at once, with no HTTP and no Ray in it.

Small searches share groups. A large request runs in a lane of its own, where keys take turns, so
that it never holds up a small one.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, TypeVar

from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance.keys import Key
from cityguard_ray.gallery.search.shard import Answer, Query, Shard, Status
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.library import requests
from cityguard_ray.library.pipeline import Pipeline, unless_refused
from cityguard_ray.library.replies import EmbedReply, RecordReply, SearchReply, SubjectReply
from cityguard_ray.library.requests import Request, Search, Sighting
from cityguard_ray.serving.background import BackgroundTask
from cityguard_ray.serving.metrics import Recorder
from cityguard_ray.serving.replicas.fanout import Fanout, ShardCall
from cityguard_ray.serving.replicas.health import READY_SECONDS, StoreCheck

T = TypeVar("T")
# Turns a function of many items into one of a single item.
Batching = Callable[[Callable[[list[Any]], Awaitable[list[Any]]]], Callable[[Any], Any]]
# Runs a function of the gallery, which may take long, within so many seconds if they are given.
Executor = Callable[[Callable[[StoredGallery], Any], float | None], Awaitable[Any]]
GROUPS_AT_ONCE = 2  # One is logged, searched and described while the other is encoded.


def unbatched(many: Callable[[list[Any]], Awaitable[list[Any]]]) -> Callable[[Any], Any]:
    async def one(item: Any) -> Any:
        return (await many([item]))[0]

    return one


class Service:
    """`shards` is one that holds every record in this process, or a call for each of several."""

    def __init__(
        self,
        gallery: StoredGallery,
        encoder: Encoder,
        shards: Shard | Sequence[ShardCall],
        batching: Batching = unbatched,
        executor: Executor | None = None,
    ) -> None:
        self.gallery, self.recorder = gallery, Recorder(gallery.store)
        self.pipeline = Pipeline(gallery, encoder, self._ask_shards)
        self.use(shards)
        self._executor = executor or (lambda work, _: asyncio.to_thread(work, gallery))
        self._store_check = StoreCheck(gallery.store)
        self._groups = ThreadPoolExecutor(GROUPS_AT_ONCE, "searches")
        self._small = ThreadPoolExecutor(2, "small-requests")
        self._lane = ThreadPoolExecutor(1, "large-requests")
        self._turns: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._in_a_group = batching(self._search_group)

    @property
    def encoder(self) -> Encoder:
        """Return the encoder of the model that new records take."""
        return self.pipeline.models.ready(self.gallery.config.models[:1])[0].encoder

    def use(self, shards: Shard | Sequence[ShardCall]) -> None:
        """Search these from now on."""
        self.shards = shards if isinstance(shards, Shard) else Fanout(shards)

    async def search(self, key: Key, searches: Sequence[Search]) -> list[SearchReply]:
        """Answer all of them or none. They share their stored tracks."""
        request = partial(Request.to_search, self.gallery, key, searches)
        if requests.is_small(sightings := [search.sighting for search in searches]):
            outcome = await self._in_a_group(request())
        else:
            outcome = await self._alone(
                key, sightings, lambda: self.pipeline.search([request()])[0]
            )
        if lacking := sum(reply["partial"] for reply in unless_refused(outcome)):
            self.recorder.partial.inc(lacking)
        return outcome

    async def find_subject(self, key: Key, search: Search) -> SubjectReply:
        work = partial(self.pipeline.find_subject, key, search, None)
        return await self._alone(key, [search.sighting], work)

    async def add(
        self, key: Key, names: Sequence[str], sightings: Sequence[Sighting]
    ) -> list[RecordReply]:
        work = partial(self.pipeline.add, key, names, sightings, None)
        return await self._alone(key, sightings, work)

    async def embed(self, key: Key, seen: Sighting, purpose: str) -> EmbedReply:
        return await self._alone(key, [seen], partial(self.pipeline.embed, key, seen, purpose))

    async def chore(
        self, key: Key, work: Callable[[StoredGallery], T], seconds: float | None = None
    ) -> T:
        """Run work that may read the whole gallery, away from searches and one at a time."""
        async with self._turns["chore", key.name]:
            return await self._executor(work, seconds)

    @cached_property
    def heartbeat(self) -> BackgroundTask:
        """Return the task that shows whether this replica reaches the store, started now."""
        return BackgroundTask(1.0, partial(asyncio.to_thread, self._beat))

    @property
    def ready(self) -> bool:
        """Tell whether this replica should get requests. Asking never waits."""
        return self.heartbeat.succeeded_within(READY_SECONDS)

    def _beat(self) -> None:
        self.gallery.store.require_level()
        self.recorder.flush()

    async def health(self) -> tuple[bool, list[Status | None]]:
        """Tell whether the store takes writes, and the status of each shard that answers."""
        if isinstance(shards := self.shards, Shard):
            return await self._store_check.passes(), [shards.status()]
        store_up, answers = await asyncio.gather(self._store_check.passes(), shards.ask([], 0))
        return store_up, [answer.status if answer else None for answer in answers]

    async def _search_group(self, group: list[Request]) -> list[Any]:
        self.recorder.batches.observe(len(group))
        return list(await self._on(self._groups, partial(self.pipeline.search, group)))

    async def _alone(self, key: Key, sightings: Sequence[Sighting], work: Callable[[], T]) -> T:
        if requests.is_small(sightings):
            return await self._on(self._small, work)
        async with self._turns["lane", key.name]:
            return await self._on(self._lane, work)

    async def _on(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        self._loop = asyncio.get_running_loop()
        return await self._loop.run_in_executor(threads, work)

    def _ask_shards(self, queries: list[Query], at_least: int) -> Sequence[Answer | None]:
        if isinstance(shards := self.shards, Shard):
            return [shards.answer(queries, at_least)]
        return asyncio.run_coroutine_threadsafe(shards.ask(queries, at_least), self._loop).result()
