"""Check the clock against the gallery's own history.

Nothing is destroyed by any other.

A clock is believed while it moves on in short steps. After a longer gap, whether the clock jumped
or nobody used the gallery, the new time is in doubt until it has held for a day.
"""

from typing import NamedTuple, Self

from sqlalchemy import Connection, select

from cityguard_ray.gallery.store.schema import retention

DAY = 86_400
GAP_SECONDS = 3600
_NOTED_EVERY = 300


class Clock(NamedTuple):
    trusted: float
    doubted_from: float | None = None  # The first and the last reading of a time that is in doubt.
    doubted_to: float | None = None

    def after(self, now: float) -> Self:
        """Return what is known once the machine's clock has read `now`."""
        trusted, first, last = self
        if first is not None and last is not None and now >= first + DAY:
            trusted, first, last = last, None, None
        if now <= trusted + GAP_SECONDS:
            return type(self)(max(trusted, now))
        return type(self)(trusted, now if first is None else min(first, now), now)

    def needs_noting(self, later: Self) -> bool:
        """Tell whether `later` differs enough to be worth a write."""
        if later.doubted_from != self.doubted_from:
            return True
        moved = (later.doubted_to or later.trusted) - (self.doubted_to or self.trusted)
        return abs(moved) > _NOTED_EVERY


def read(db: Connection) -> Clock:
    return Clock(*db.execute(select(*(retention.c[name] for name in Clock._fields))).one())


def save(db: Connection, clock: Clock) -> None:
    db.execute(retention.update().values(**clock._asdict()))


def advance(db: Connection, now: float) -> Clock:
    """Take a reading, within a write transaction."""
    if (before := read(db)).needs_noting(after := before.after(now)):
        save(db, after)
    return after
