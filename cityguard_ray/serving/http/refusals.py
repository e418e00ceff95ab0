"""Log the requests that were refused for their key, at a pace that cannot fill a disk."""

import asyncio

from starlette.types import Scope

from cityguard_ray.errors import BudgetError, CityGuardError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.governance.keys import RoleError, UnknownKeyError

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 10.0, 3600.0
_Kind = tuple[str, str, str | None, str]  # Actor, action, route and cause. A caller writes none.


def route_of(scope: Scope) -> str:
    """Return the pattern that the request matched, which holds no name."""
    return getattr(scope.get("route"), "path", "")


class Refusals:
    """The first of a kind is logged at once. More are counted, and logged after doubling pauses."""

    def __init__(self, gallery: StoredGallery) -> None:
        self._gallery, self._unlogged = gallery, dict[_Kind, int]()
        self._counters: set[asyncio.Task[None]] = set()

    async def note(self, error: Exception, scope: Scope) -> None:
        kind: _Kind
        if isinstance(error, UnknownKeyError):
            cause = "revoked" if error.revoked else "unknown"
            kind = error.revoked or audit.UNKNOWN, "failed-key", None, cause
        elif isinstance(error, BudgetError | RoleError):
            cause = "budget" if isinstance(error, BudgetError) else "role"
            kind = scope["state"]["key"].name, "refused", route_of(scope), cause
        else:
            return
        if kind in self._unlogged:
            self._unlogged[kind] += 1
            return
        self._unlogged[kind] = 1
        self._counters.add(counter := asyncio.create_task(self._count(kind)))
        counter.add_done_callback(self._counters.discard)
        await self._log(kind)

    async def flush(self) -> None:
        """Log what has only been counted so far. A replica does so as it stops."""
        for kind in list(self._unlogged):
            if self._unlogged.get(kind):
                await self._log(kind)

    async def _count(self, kind: _Kind) -> None:
        await asyncio.sleep(pause := FIRST_PAUSE_SECONDS)
        while self._unlogged[kind]:
            await self._log(kind)
            await asyncio.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))
        del self._unlogged[kind]

    async def _log(self, kind: _Kind) -> None:
        actor, action, route, cause = kind
        count, self._unlogged[kind] = self._unlogged[kind], 0
        entry = audit.Entry(actor, action, "", {"route": route, "cause": cause, "count": count})
        try:
            await asyncio.to_thread(admission.note, self._gallery, entry)
        except CityGuardError:  # They stay counted until the store is back.
            self._unlogged[kind] = self._unlogged.get(kind, 0) + count
