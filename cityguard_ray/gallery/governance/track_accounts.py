"""Account for what a track has spent. A track is a name, in one camera, on one passage.

Trackers reuse their numbers, so a name alone is not a track. Accounts are by the half hour, and a
track answers for its own and both neighbours. So a name that returns to a camera within half an
hour is always the same track, and after an hour always another. A track without a time is the same
as any of its name in its camera. Accounts are keyed digests: they outlive an erasure, and the
name and camera do not. Those of a track with a time also have its hour, by which they expire.
"""

import math
from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import Connection

from cityguard_ray.data.manifest import PASSAGE_SECONDS
from cityguard_ray.gallery.governance import ledger
from cityguard_ray.gallery.store.sql import DIGEST_LENGTH, Store
from cityguard_ray.gallery.store.tables import rows
from cityguard_ray.privacy.accounting import Spend

_MOVED = ":moved"


class Seen(Protocol):
    @property
    def track(self) -> str: ...
    @property
    def camera(self) -> str | None: ...
    @property
    def time(self) -> float | None: ...


def bare_name(seen: Seen) -> str:
    """`gallery add` writes CAMERA/7 for a 7 that several cameras of one file have."""
    return seen.track.removeprefix(f"{seen.camera or ''}/")


def same_passage(one: float | None, other: float | None) -> bool:
    return one is None or other is None or abs(_period(one) - _period(other)) <= 1


class TrackAccounts:
    """The accounts hold the balances of some tracks, by their positions.

    Charges stay here until they are saved.
    """

    def __init__(self, store: Store, db: Connection, tracks: Sequence[Seen]) -> None:
        self._names = [_accounts(store, track) for track in tracks]
        self._by_name = [
            "track:" + store.keyed_hash("track", track.track) if store.vault.name_accounts else None
            for track in tracks
        ]
        wanted = {name for names in self._names for name in names}
        wanted |= {name + end for name in self._by_name if name for end in ("", _MOVED)}
        self._entries = ledger.entries(db, list(wanted))
        self._balances = {name: self._entries.get(name, ledger.Entry()).spent for name in wanted}
        # Hour 0 stands for "nothing forgotten", so earlier ones count as that.
        self._hours = [None if t.time is None else max(0, rows.hour(t.time)) for t in tracks]
        self._changed: dict[str, ledger.Entry] = {}

    def spent(self, number: int) -> Spend:
        untimed, costliest, *periods = (self._balances[name] for name in self._names[number])
        timed = sum(periods, Spend()) if periods else costliest
        return untimed + timed + self.spent_by_name(number)

    def spent_by_name(self, number: int) -> Spend:
        """Return what a track spent under format 2, before its camera and time were noted."""
        name = self._by_name[number]
        if not name or self._balances[name] == self._balances[name + _MOVED]:
            return Spend()
        return self._balances[name]

    def charge(self, number: int, cost: Spend) -> None:
        if cost == Spend():
            return
        untimed, costliest, *periods = self._names[number]
        own, hour = periods[1] if periods else untimed, self._hours[number]
        self._set(own, self._balances[own] + cost, hour)
        if periods:
            total = sum((self._balances[name] for name in periods), Spend())
            most = self._balances[costliest]
            most = Spend(*map(max, vars(total).values(), vars(most).values()))
            self._set(costliest, most, hour)

    def move_from_name(self, number: int, cost: Spend) -> None:
        """Free a name for other tracks, if this track is the only one that it has paid for."""
        paid = self.spent_by_name(number)
        if paid != Spend() and all(map(math.isclose, vars(paid).values(), vars(cost).values())):
            self._set(f"{self._by_name[number]}{_MOVED}", paid)
            self.charge(number, paid)

    def save(self, db: Connection) -> None:
        ledger.set_entries(db, self._changed)

    def _set(self, name: str, total: Spend, hour: int | None = None) -> None:
        if hour is not None and (before := self._entries.get(name)):
            hour = None if before.hour is None else max(hour, before.hour)
        self._balances[name] = total
        self._entries[name] = self._changed[name] = ledger.Entry(**vars(total), hour=hour)


def accounted_from(db: Connection) -> float:
    """Return the earliest time of a track whose spending is still known."""
    hour = ledger.accounts_from(db)
    return hour * 3600 + PASSAGE_SECONDS / 2 if hour else -math.inf


def _period(time: float) -> int:
    return math.floor(2 * time / PASSAGE_SECONDS)


def _accounts(store: Store, seen: Seen) -> list[str]:
    """Name the accounts for no time, the costliest passage, and the periods about its time."""
    periods = () if seen.time is None else range(_period(seen.time) - 1, _period(seen.time) + 2)
    name = bare_name(seen)
    return [
        "track:" + store.keyed_hash("passage", name, seen.camera, part)[:DIGEST_LENGTH]
        for part in ("untimed", "costliest", *periods)
    ]
