"""Watch whether the store takes writes.

Anybody may ask, so asking must never load it.
"""

import asyncio
import time
from contextlib import suppress

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.store.sql import Store

READY_SECONDS = 3.5  # A replica that has not reached the store for longer gets no requests.
_FRESH_SECONDS = 1.0
_FAILING_SECONDS = _PATIENCE_SECONDS = 5.0


class StoreCheck:
    def __init__(self, store: Store) -> None:
        self._store, self._ended = store, -float("inf")
        self._probe: asyncio.Task[bool] | None = None

    async def passes(self) -> bool:
        """A small write may fit where real ones fail, so a recent failure counts too."""
        if self._probe is None or (self._probe.done() and _since(self._ended) > _FRESH_SECONDS):
            self._probe = asyncio.create_task(asyncio.to_thread(self._writes))
        with suppress(TimeoutError):
            passed = await asyncio.wait_for(asyncio.shield(self._probe), _PATIENCE_SECONDS)
            return passed and _since(self._store.failed_at) > _FAILING_SECONDS
        return False

    def _writes(self) -> bool:
        try:
            self._store.check()
        except CityGuardError:
            return False
        finally:
            self._ended = time.monotonic()
        return True


def _since(moment: float) -> float:
    return time.monotonic() - moment
