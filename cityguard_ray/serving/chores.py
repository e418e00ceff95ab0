"""Work beside the requests: repeated chores, and long work that a Ray task takes off a replica."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any

import ray

from cityguard_ray.errors import CityGuardError, TooLargeError
from cityguard_ray.gallery.folder import Gallery

logger = logging.getLogger("ray.serve")


def every(seconds: float, chore: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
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


async def in_a_worker(gallery: str, work: Callable[[Gallery], Any], seconds: float | None) -> Any:
    """Work with a time limit ends with its request. Any other is finished regardless."""
    task = _run.remote(gallery, work)
    try:
        async with asyncio.timeout(seconds):
            outcome = await task
    except (TimeoutError, asyncio.CancelledError) as error:
        if seconds:
            ray.cancel(task, force=True)
        if isinstance(error, TimeoutError):
            raise TooLargeError(f"This took over {seconds:g} s. Ask for less at once.") from None
        raise
    if isinstance(outcome, CityGuardError):
        raise outcome
    return outcome


@ray.remote(num_cpus=0, max_retries=0)
def _run(path: str, work: Callable[[Gallery], Any]) -> Any:
    """A refusal is returned, since Ray would write a raised one to its logs, names and all."""
    try:
        with closing((gallery := Gallery.open(path)).store):
            return work(gallery)
    except CityGuardError as error:
        return error
