"""Ask every shard, and go on without those that do not answer."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from cityguard_ray.gallery.search.shard import Answer, Query

ShardCall = Callable[[list[Query], int], Awaitable[Answer]]
_PATIENCE_SECONDS = 5.0
_PROBE_SECONDS = 0.5
HEDGE_SECONDS = 0.5
_SHUNNED_SECONDS = 5.0
logger = logging.getLogger(__name__)


class Copies:
    """Asks a shard's copies in turn, and the next one as well if one is slow or fails."""

    def __init__(self, calls: Sequence[ShardCall]) -> None:
        self._calls, self._shunned_until = deque(calls), dict.fromkeys(calls, 0.0)

    async def __call__(self, queries: list[Query], at_least: int) -> Answer:
        self._calls.rotate()
        now = time.monotonic()
        waiting = sorted(self._calls, key=lambda call: self._shunned_until[call] > now)
        asked: set[asyncio.Future[Answer]] = set()
        try:
            while True:
                if call := waiting.pop(0) if waiting else None:
                    asked.add(asyncio.ensure_future(call(queries, at_least)))
                done, asked = await asyncio.wait(
                    asked, timeout=HEDGE_SECONDS if waiting else None, return_when="FIRST_COMPLETED"
                )
                answers = [each for each in done if not each.exception()]
                if answers or not (waiting or asked):
                    return (answers or [*done])[0].result()
                if call and waiting:
                    self._shunned_until[call] = time.monotonic() + _SHUNNED_SECONDS
        finally:
            for each in asked:
                each.cancel()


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
