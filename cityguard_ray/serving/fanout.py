"""Asking every shard, and going on without those that do not answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from cityguard_ray.gallery.search.shard import Answer, Query

ShardCall = Callable[[list[Query], int], Awaitable[Answer]]
_PATIENCE_SECONDS = 5.0
_PROBE_SECONDS = 0.5
logger = logging.getLogger(__name__)


class Fanout:
    """A silent shard costs one wait. After that it is left out until it answers a probe."""

    def __init__(self, shards: Sequence[ShardCall]) -> None:
        self.shards = list(shards)
        self._probes: dict[int, asyncio.Task[None]] = {}

    async def ask(self, queries: list[Query], at_least: int) -> list[Answer | None]:
        return await asyncio.gather(
            *(self._ask(number, queries, at_least) for number in range(len(self.shards)))
        )

    async def _ask(self, number: int, queries: list[Query], at_least: int) -> Answer | None:
        if number in self._probes:
            return None
        answer = await self._attempt(number, queries, at_least)
        if answer is None and number not in self._probes:
            logger.warning("Shard %d is not answering, so searches are partial.", number)
            self._probes[number] = asyncio.create_task(self._probe(number))
        return answer

    async def _attempt(self, number: int, queries: list[Query], at_least: int) -> Answer | None:
        for _ in range(2):  # If a replica has just died, the second call goes to another.
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return await self.shards[number](queries, at_least)
            except TimeoutError:
                break
            except Exception as error:
                logger.info("Shard %d failed with %s.", number, type(error).__name__)
        return None

    async def _probe(self, number: int) -> None:
        try:
            while await self._attempt(number, [], 0) is None:
                await asyncio.sleep(_PROBE_SECONDS)
            logger.warning("Shard %d is answering again.", number)
        finally:
            del self._probes[number]
