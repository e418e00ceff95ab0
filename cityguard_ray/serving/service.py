"""What each route does, with no HTTP and no Ray in it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance.keys import Key, RoleError, actor_of
from cityguard_ray.gallery.search.shard import Status, merge
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.serving.accountant import Accountant, Grant, Order, Use
from cityguard_ray.serving.fanout import Fanout, ShardCall
from cityguard_ray.serving.matcher import Matcher
from cityguard_ray.serving.metrics import Recorder
from cityguard_ray.serving.replies import EmbedReply, RecordReply, SearchReply
from cityguard_ray.serving.requests import Search, Sighting

# Turns a function of many items into one of a single item. The number is how many batches may
# be under way at once.
Batching = Callable[[Callable[[list[Any]], Awaitable[list[Any]]], int], Callable[[Any], Any]]


class NotReadyError(CityGuardError):
    pass


@dataclass(frozen=True)
class _Lookup:
    search: Search
    grant: Grant


def unbatched(many: Callable[[list[Any]], Awaitable[list[Any]]], _: int) -> Callable[[Any], Any]:
    async def one(item: Any) -> Any:
        return (await many([item]))[0]

    return one


class Service:
    """A `key` of None stands for the operator, who calls in process."""

    def __init__(
        self,
        gallery: Gallery,
        encoder: Encoder,
        shards: Sequence[ShardCall],
        batching: Batching = unbatched,
        recorder: Recorder | None = None,
    ) -> None:
        self.gallery, self.encoder, self.fanout = gallery, encoder, Fanout(shards)
        self.accountant, self.recorder = Accountant(gallery, encoder), recorder or Recorder()
        self.matcher = Matcher(gallery, encoder.model.card)
        self._fulfil = batching(self._fulfil_all, 1)
        self._look_up = batching(self._look_up_all, 4)

    async def search(self, key: Key | None, search: Search) -> SearchReply:
        where = search.where
        detail = {
            "k": search.k,
            "cameras": where.cameras or None,
            "since": format_time(where.since),
            "until": format_time(where.until),
        }
        use = Use(key, "search", search.purpose, self.gallery.query_mechanism, detail)
        grant = _unless_refused(await self._fulfil(Order(search.sighting, use)))
        return _unless_refused(await self._look_up(_Lookup(search, grant)))

    async def add(self, key: Key | None, name: str, seen: Sighting) -> RecordReply:
        gallery, tracks = self.gallery, [records.Track(name, seen.camera, seen.time, seen.content)]
        (outcome,) = await asyncio.to_thread(records.review, gallery, tracks)
        if outcome == "new":
            clean = _unless_refused(await self._fulfil(Order(seen, None))).vector
            (outcome,) = await asyncio.to_thread(
                records.add, gallery, tracks, clean[None], actor_of(key)
            )
        duplicate = _unless_refused(outcome) == "duplicate"
        return {"track": name, "epsilon": gallery.policy.epsilon, "duplicate": duplicate}

    async def embed(self, key: Key, seen: Sighting, purpose: str) -> EmbedReply:
        gallery, epsilon = self.gallery, self.gallery.policy.release_epsilon
        if epsilon is None:
            raise RoleError(
                "This gallery adds no noise, and the service hands out no clean vector."
            )
        use = Use(key, "embed", purpose, gallery.query_mechanism or gallery.mechanism)
        grant = _unless_refused(await self._fulfil(Order(seen, use)))
        return {"embedding": grant.vector.tolist(), "epsilon": epsilon}

    async def health(self) -> tuple[bool, list[Status | None]]:
        """Whether the store answers, and the status of each shard that does."""
        shards = [answer.status if answer else None for answer in await self.fanout.ask([], 0)]
        try:
            await asyncio.to_thread(self.gallery.store.check)
        except CityGuardError:
            return False, shards
        return True, shards

    # A failure is returned to each request, since a batch that raises would be logged as a fault.

    async def _fulfil_all(self, orders: list[Order]) -> list[Any]:
        self.recorder.note("batch", len(orders))
        try:
            return await asyncio.to_thread(self.accountant.fulfil, orders)
        except CityGuardError as error:
            return [error] * len(orders)

    async def _look_up_all(self, lookups: list[_Lookup]) -> list[Any]:
        queries = [self.matcher.query(lookup.search, lookup.grant.vector) for lookup in lookups]
        asked = await self.fanout.ask(queries, max(lookup.grant.sequence for lookup in lookups))
        if not (answers := [answer for answer in asked if answer]):
            return [NotReadyError("No shard is answering. Try again shortly.")] * len(lookups)
        if partial := len(answers) < len(asked):
            self.recorder.note("partial", len(lookups))
        hits = [merge([a.hits[n] for a in answers], query.k) for n, query in enumerate(queries)]
        numbers = np.unique(np.concatenate([each.records for each in hits])).tolist()
        try:  # Names come from the store, so a record that was just erased cannot be returned.
            found = await asyncio.to_thread(records.describe, self.gallery, numbers)
        except CityGuardError as error:
            return [error] * len(lookups)
        return [
            self.matcher.result(lookup.search, own, found, partial)
            for lookup, own in zip(lookups, hits, strict=True)
        ]


def _unless_refused(outcome: Any) -> Any:
    if isinstance(outcome, CityGuardError):
        raise outcome
    return outcome
