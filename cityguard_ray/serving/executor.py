"""Long work, such as counting flows, in processes beside a replica.

A Ray task could not start while the cluster has no head, and might be sent to a dead host.
"""

import asyncio
from collections.abc import Callable
from contextlib import closing
from typing import Any

from cityguard_ray.errors import CityGuardError, TooLargeError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.runtime.processes import ProcessPoolExecutor, process_pool

_IDLE_SECONDS = 60


class Executor:
    """Gives each piece of work a process to itself, so that it can be stopped alone."""

    def __init__(self, gallery: str) -> None:
        self._gallery, self._idle = gallery, list[ProcessPoolExecutor]()

    async def __call__(self, work: Callable[[StoredGallery], Any], seconds: float | None) -> Any:
        """Run the work. With a time limit it ends with its request, and without one it goes on."""
        pool = self._idle.pop() if self._idle else process_pool(1, _IDLE_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                running = asyncio.wrap_future(pool.submit(_run, self._gallery, work))
                outcome = await asyncio.shield(running)
        except BaseException as error:
            pool.shutdown(wait=False, kill_workers=bool(seconds))
            if isinstance(error, TimeoutError):
                raise TooLargeError(
                    f"This took over {seconds:g} s. Ask for less at once."
                ) from None
            raise
        self._idle.append(pool)
        if isinstance(outcome, CityGuardError):
            raise outcome
        return outcome


def _run(path: str, work: Callable[[StoredGallery], Any]) -> Any:
    """Return a refusal instead of raising it, since the process can be used again after one."""
    try:
        with closing((gallery := StoredGallery.open(path)).store):
            return work(gallery)
    except CityGuardError as error:
        return error
