"""A replica repeats these tasks beside its requests."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from cityguard_ray.errors import CityGuardError

logger = logging.getLogger("ray.serve")


class BackgroundTask:
    """Runs `work` again and again, `seconds` after it last ended, whether or not it failed."""

    def __init__(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        self._succeeded = -math.inf
        self._task = asyncio.create_task(self._repeat(seconds, work))

    def succeeded_within(self, seconds: float) -> bool:
        return time.monotonic() - self._succeeded < seconds

    def cancel(self) -> None:
        self._task.cancel()

    async def _repeat(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        failing = False
        while True:
            try:
                await work()
                failing, self._succeeded = False, time.monotonic()
            except Exception as error:
                if not failing:
                    unforeseen = not isinstance(error, CityGuardError | TimeoutError)
                    logger.warning("A background task fails: %s", error, exc_info=unforeseen)
                failing = True
            await asyncio.sleep(seconds)
