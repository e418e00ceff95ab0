"""What each route does, with no HTTP and no Ray in it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Row

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import links, records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance.keys import Key, RoleError
from cityguard_ray.gallery.search.memory import Hits
from cityguard_ray.gallery.search.shard import Query, Status, merge
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.serving.accountant import Accountant, Grant, Order, Use
from cityguard_ray.serving.fanout import Fanout, ShardCall
from cityguard_ray.serving.metrics import Recorder
from cityguard_ray.serving.requests import Search, Sighting

_TRANSIT_CANDIDATES = 500  # Best by appearance, which the transit prior then puts in order.

# Turns a function of many items into one of a single item. The number is how many batches may
# be under way at once.
Batching = Callable[[Callable[[list[Any]], Awaitable[list[Any]]], int], Callable[[Any], Any]]


class NotReadyError(CityGuardError):
    pass


@dataclass(frozen=True)
class _Lookup:
    search: Search
    grant: Grant
    threshold: float | None


def unbatched(many: Callable[[list[Any]], Awaitable[list[Any]]], _: int) -> Callable[[Any], Any]:
    async def one(item: Any) -> Any:
        return (await many([item]))[0]

    return one


class Service:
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
        self._fulfil = batching(self._fulfil_all, 1)
        self._look_up = batching(self._look_up_all, 4)

    async def search(self, key: Key, search: Search) -> dict[str, Any]:
        config, where, rate = self.gallery.config, search.where, search.false_match_rate
        rate = config.policy.false_match_rate if rate is None else rate
        threshold = config.search_scores.threshold(rate) if config.search_scores else None
        detail = {
            "k": search.k,
            "cameras": where.cameras or None,
            "since": format_time(where.since),
            "until": format_time(where.until),
        }
        use = Use(key, "search", search.purpose, self.gallery.query_mechanism, detail)
        grant = _unless_refused(await self._fulfil(Order(search.sighting, use)))
        return _unless_refused(await self._look_up(_Lookup(search, grant, threshold)))

    async def add(self, key: Key, name: str, seen: Sighting) -> dict[str, Any]:
        gallery, tracks = self.gallery, [records.Track(name, seen.camera, seen.time, seen.content)]
        (outcome,) = await asyncio.to_thread(records.review, gallery, tracks)
        if outcome == "new":
            clean = _unless_refused(await self._fulfil(Order(seen, None))).vector
            (outcome,) = await asyncio.to_thread(
                records.add, gallery, tracks, clean[None], key.name
            )
        duplicate = _unless_refused(outcome) == "duplicate"
        return {"track": name, "epsilon": gallery.policy.epsilon, "duplicate": duplicate}

    async def embed(self, key: Key, seen: Sighting, purpose: str) -> dict[str, Any]:
        gallery = self.gallery
        if gallery.policy.epsilon is None:
            raise RoleError(
                "This gallery adds no noise, and the service hands out no clean vector."
            )
        use = Use(key, "embed", purpose, gallery.query_mechanism or gallery.mechanism)
        grant = _unless_refused(await self._fulfil(Order(seen, use)))
        return {"embedding": grant.vector.tolist(), "epsilon": gallery.policy.release_epsilon}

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
        queries = [self._query(lookup) for lookup in lookups]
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
            {
                "matches": self._matches(ask, own, found),
                "partial": partial,
                "threshold": ask.threshold,
            }
            for ask, own in zip(lookups, hits, strict=True)
        ]

    def _query(self, lookup: _Lookup) -> Query:
        k, where = lookup.search.k, lookup.search.where
        timed = self._prior_for(lookup.search.sighting)
        return Query(lookup.grant.vector, max(k, _TRANSIT_CANDIDATES) if timed else k, where)

    def _prior_for(self, seen: Sighting) -> TransitPrior | None:
        usable = seen.camera and seen.time is not None and self.gallery.config.search_scores
        return self.encoder.model.card.transit if usable else None

    def _matches(
        self, lookup: _Lookup, hits: Hits, found: Mapping[int, Row]
    ) -> list[dict[str, Any]]:
        live = [number in found for number in hits.records.tolist()]
        rows = [found[number] for number in hits.records[live].tolist()]
        scores = similarities = hits.scores[live].astype(float)
        seen, threshold = lookup.search.sighting, lookup.threshold
        calibration = self.gallery.config.search_scores
        if prior := self._prior_for(seen):
            assert seen.camera and seen.time is not None and calibration
            times = np.array([row.time for row in rows], float)
            odds = prior.log_odds(seen.camera, seen.time, [row.camera for row in rows], times)
            scores = similarities + odds / calibration.slope

        def match(row: Row, score: float, similarity: float) -> dict[str, Any]:
            return {
                "track": row.track,
                "camera": row.camera,
                "time": format_time(row.time),
                "score": score,
                "similarity": similarity,
                "probability": calibration and calibration.probability(np.array(score)).item(),
                "match": None if threshold is None else bool(min(score, similarity) >= threshold),
                "link": links.link(self.gallery.policy.video_url, row.track, row.camera, row.time),
            }

        best = np.argsort(-scores, kind="stable")[: lookup.search.k]
        return [match(rows[i], scores[i], similarities[i]) for i in best]


def _unless_refused(outcome: Any) -> Any:
    if isinstance(outcome, CityGuardError):
        raise outcome
    return outcome
