"""What each route does, with no HTTP and no Ray in it.

Small requests share batches. A large one is decoded and encoded in a lane of its own, where keys
take turns, so that it never holds up a small one.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, subjects
from cityguard_ray.gallery.governance.admission import Admission
from cityguard_ray.gallery.governance.keys import Key, RoleError, actor_of
from cityguard_ray.gallery.search.shard import Status
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.serving import requests
from cityguard_ray.serving.accountant import Accountant, Job, Order
from cityguard_ray.serving.fanout import Fanout, ShardCall
from cityguard_ray.serving.health import StoreCheck
from cityguard_ray.serving.lookup import Lookup, look_up
from cityguard_ray.serving.metrics import Recorder
from cityguard_ray.serving.models import Models
from cityguard_ray.serving.replies import EmbedReply, RecordReply, SearchReply, SubjectReply
from cityguard_ray.serving.requests import Search, Sighting

T = TypeVar("T")
# Turns a function of many items into one of a single item. The number is how many batches may
# be under way at once.
Batching = Callable[[Callable[[list[Any]], Awaitable[list[Any]]], int], Callable[[Any], Any]]
# Runs a function of the gallery, which may take long, within so many seconds if they are given.
Elsewhere = Callable[[Callable[[Gallery], Any], float | None], Awaitable[Any]]


def unbatched(many: Callable[[list[Any]], Awaitable[list[Any]]], _: int) -> Callable[[Any], Any]:
    async def one(item: Any) -> Any:
        return (await many([item]))[0]

    return one


class Service:
    """A `key` of None stands for the operator, who calls in process and may name an `actor`."""

    def __init__(
        self,
        gallery: Gallery,
        encoder: Encoder,
        shards: Sequence[ShardCall],
        batching: Batching = unbatched,
        recorder: Recorder | None = None,
        elsewhere: Elsewhere | None = None,
    ) -> None:
        self.gallery, self.fanout, self.models = gallery, Fanout(shards), Models(gallery, encoder)
        self.accountant, self.recorder = Accountant(gallery, self.models), recorder or Recorder()
        self._elsewhere = elsewhere or (lambda work, _: asyncio.to_thread(work, gallery))
        self._store_check = StoreCheck(gallery.store)
        self._lane = ThreadPoolExecutor(1, "large-requests")
        self._turns: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._admit = batching(self._admit_all, 1)
        self._encode = batching(self._encode_all, 1)
        self._look_up = batching(self._look_up_all, 4)

    @property
    def encoder(self) -> Encoder:
        """Of the model that new records take."""
        return self.models.ready(self.gallery.config.models[:1])[0].encoder

    async def search(
        self, key: Key | None, search: Search, actor: str | None = None
    ) -> SearchReply:
        return (await self.search_all(key, [search], actor))[0]

    async def search_all(
        self,
        key: Key | None,
        searches: Sequence[Search],
        actor: str | None = None,
        action: str = "search",
    ) -> list[SearchReply]:
        """All of them or none. They share their stored tracks."""
        requests.require_batch(searches)
        gallery, name = self.gallery, actor_of(key, actor)
        entries = [audit.Entry(name, action, s.purpose, self._detail(s)) for s in searches]
        noised, sightings = gallery.policy.query_epsilon is not None, [s.sighting for s in searches]
        job = await self._fulfilled(
            Order(key, sightings, entries, noised, True, searches[0].stored)
        )
        logged = gallery.policy.log_results or action != "search"
        lookup = Lookup(job, cast(Admission, job.admission), searches, logged)
        await (self._look_up(lookup) if len(searches) == 1 else self._look_up_all([lookup]))
        _unless_refused(job.error)
        return lookup.replies

    async def find_subject(
        self, key: Key | None, search: Search, actor: str | None = None
    ) -> SubjectReply:
        """Candidates for somebody who asks what is held about them, with what each has spent."""
        (reply,) = await self.search_all(key, [search], actor, "subject-search")
        spent = await asyncio.to_thread(
            subjects.spending_by_id, self.gallery, [match["id"] for match in reply["matches"]]
        )
        epsilon = partial(subjects.epsilon_of, self.gallery)
        held = [match for match in reply["matches"] if match["id"] in spent]
        listed = [m["id"] for m in reply["matches"][: reply["shortlist"]] if m["id"] in spent]
        found = {
            "matches": [match | {"epsilon": epsilon([spent[match["id"]]])} for match in held],
            "shortlist": len(listed),
            "epsilon_total": epsilon(spent[record] for record in listed),
        }
        return cast(SubjectReply, {**reply, **found})

    async def add(
        self, key: Key | None, name: str, seen: Sighting, actor: str | None = None
    ) -> RecordReply:
        return (await self.add_all(key, [name], [seen], actor))[0]

    async def add_all(
        self,
        key: Key | None,
        names: Sequence[str],
        sightings: Sequence[Sighting],
        actor: str | None = None,
    ) -> list[RecordReply]:
        """One refusal stops them all before any work."""
        requests.require_pictures(sightings)
        gallery, pairs = self.gallery, list(zip(names, sightings, strict=True))
        tracks = await asyncio.to_thread(
            lambda: [records.Track(name, s.camera, s.time, s.content) for name, s in pairs]
        )
        outcomes = await asyncio.to_thread(records.review, gallery, tracks)
        new = [n for n, outcome in enumerate(outcomes) if _unless_refused(outcome) == "new"]
        while new:
            job = await self._fulfilled(Order(key, [sightings[n] for n in new]))
            model, clean = job.models[0].stored, np.stack(list(job.vectors.values()))
            adding = [tracks[n] for n in new], clean, actor_of(key, actor), model.fingerprint
            try:
                stored = await asyncio.to_thread(records.add, gallery, *adding)
            except records.ModelChangedError:
                continue
            for number, outcome in zip(new, stored, strict=True):
                outcomes[number] = _unless_refused(outcome)
            break
        return [
            {"track": name, "epsilon": gallery.policy.epsilon, "duplicate": outcome == "duplicate"}
            for name, outcome in zip(names, outcomes, strict=True)
        ]

    async def embed(self, key: Key, seen: Sighting, purpose: str) -> EmbedReply:
        requests.require_pictures([seen])
        if (epsilon := self.gallery.policy.release_epsilon) is None:
            raise RoleError(
                "This gallery adds no noise, and the service hands out no clean vector."
            )
        entry = audit.Entry(key.name, "embed", purpose)
        job = await self._fulfilled(Order(key, [seen], [entry], noised=True))
        (vector,), model = job.vectors.values(), job.models[0].stored
        return {"embedding": vector.tolist(), "epsilon": epsilon, "model": model.fingerprint}

    async def chore(
        self, key: Key, work: Callable[[Gallery], T], seconds: float | None = None
    ) -> T:
        """Work that may read the whole gallery. A key does one at a time, away from searches."""
        async with self._turns["chore", key.name]:
            return await self._elsewhere(work, seconds)

    async def health(self) -> tuple[bool, list[Status | None]]:
        """Whether the store takes writes, and the status of each shard that answers."""
        store_up, answers = await asyncio.gather(self._store_check.passes(), self.fanout.ask([], 0))
        return store_up, [answer.status if answer else None for answer in answers]

    async def _fulfilled(self, order: Order) -> Job:
        job, key = Job(order), order.key
        if key and requests.is_small(order.sightings):
            await self._admit(job)
            if not job.error:
                await self._encode(job)
        else:
            async with self._turns["lane", key.name] if key else nullcontext():
                await asyncio.wrap_future(self._lane.submit(self._alone, job))
        _unless_refused(job.error)
        return job

    def _alone(self, job: Job) -> None:
        self.accountant.admit([job])
        self.accountant.encode([job])

    def _detail(self, search: Search) -> dict[str, Any]:
        where, seen, stored = search.where, search.sighting, search.stored
        return {
            "k": search.k,
            "cameras": where.cameras or None,
            "since": format_time(where.since),
            "until": format_time(where.until),
            "camera": seen.camera,
            "time": format_time(seen.time),
            "tracks": list(map(self.gallery.store.track_digest, stored.tracks)) or None,
            "ids": stored.ids or None,
        }

    # A refusal stays in its job, since a batch that raised would fail all of its requests.

    async def _admit_all(self, jobs: list[Job]) -> list[Job]:
        await asyncio.to_thread(self.accountant.admit, jobs)
        return jobs

    async def _encode_all(self, jobs: list[Job]) -> list[Job]:
        self.recorder.note("batch", len(jobs))
        await asyncio.to_thread(self.accountant.encode, jobs)
        return jobs

    async def _look_up_all(self, lookups: list[Lookup]) -> list[Lookup]:
        await look_up(self.gallery, self.fanout, lookups)
        if lacking := sum(reply["partial"] for lookup in lookups for reply in lookup.replies):
            self.recorder.note("partial", lacking)
        return lookups


def _unless_refused(outcome: T | CityGuardError) -> T:
    if isinstance(outcome, CityGuardError):
        raise outcome
    return outcome
