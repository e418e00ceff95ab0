"""The budget for flow counts, which holds for each moment of the records' time.

**Claim.** If the counts whose windows hold the time t cost at most B together, then all counts ever
released are together B-differentially private for a track whose time is t.

**Proof.** Take two histories of the gallery that differ in that one track. A count reads only the
records whose time lies in its window. So if the window does not hold t, its answer is distributed
alike in both histories, whatever was answered before. If it does, the ratio of the two
probabilities is at most e^ε. The ratio for a whole sequence of answers is the product of these,
which is at most e^B. Windows may overlap, and may be chosen after seeing earlier answers: `charge`
refuses one that would take the sum at any moment over B, and decides that from the questions alone.

A record without a time lies in no window, so no count reads it. A record's time never changes, and
a track that is erased and added again at another time is another track. Somebody who leaves n
tracks is protected by the sum over those tracks, which for a daily visitor grows with every day.

Each window has an account in the ledger, so the journal keeps it through a rollback or a restore.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery.documents import FlowBalance
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance import ledger
from cityguard_ray.gallery.governance.keys import Key
from cityguard_ray.gallery.store import clock, schema
from cityguard_ray.privacy.accounting import Spend

_LIFETIME = "flows"  # The one account of formats 1 to 3, which knew no windows.
_GALLERY = "gallery"
_REMEDY = "Ask with no more than is left, or for another period. Repeating a question is free."


class Window(NamedTuple):
    """A window holds the times from `since` up to but not at `until`."""

    since: float = -math.inf
    until: float = math.inf


class _Peak(NamedTuple):
    """A peak is the most that any moment of some windows has spent, with the first such moment."""

    spent: float
    at: float


def horizon(db: Connection) -> float:
    """Return a time after that of every record so far. No count reads one that is dated later."""
    return max(time.time(), clock.read(db).trusted) + DAY + 1


def spent(gallery: StoredGallery, db: Connection, window: Window) -> float:
    """Return the most ε that counts have spent on any moment of a window."""
    return min(_peak(_of_gallery(db), [window]).spent, gallery.policy.flow_budget)


def balance_of(gallery: StoredGallery, key: Key, window: Window) -> FlowBalance:
    """Return what the gallery and a key have left for a window."""
    with gallery.store.read() as db:
        used, own = spent(gallery, db, window), _spent_by_key(db, key, [window])
    return FlowBalance(
        budget=gallery.policy.flow_budget,
        spent=used,
        remaining=gallery.policy.flow_budget - used,
        key_budget=key.budget,
        key_remaining=max(0.0, key.budget - own.epsilon(gallery.policy.delta)),
    )


def _spent_by_key(db: Connection, key: Key, windows: Sequence[Window]) -> Spend:
    """Return what a key has spent as far as these windows go.

    A key's own account holds its vectors and the peak of its counts, which may lie elsewhere.
    """
    (total,) = ledger.balances(db, [key.account.name]).values()
    own = _charges(db, key.account.name)
    elsewhere = _peak(own, [Window()]).spent - _peak(own, windows).spent
    return replace(total, pure=max(0.0, total.pure - elsewhere))


def require_funds(
    gallery: StoredGallery,
    db: Connection,
    key: Key | None,
    windows: Sequence[Window],
    epsilon: float,
) -> None:
    """Raise a `BudgetError` unless each of these windows, which do not overlap, can pay ε."""
    policy, cost, balance = gallery.policy, Spend(pure=epsilon), _peak(_of_gallery(db), windows)
    label = f"For the tracks of {format_time(balance.at)}, the gallery's flow account"
    account = ledger.Account(_LIFETIME, policy.flow_budget, label, _REMEDY)
    used = Spend(pure=min(balance.spent, policy.flow_budget))
    ledger.require_funds({account.name: used}, [account], cost, policy.delta)
    if key:
        own = {key.account.name: _spent_by_key(db, key, windows)}
        ledger.require_funds(own, [key.account], cost, policy.delta)


def charge(
    gallery: StoredGallery,
    db: Connection,
    key: Key | None,
    windows: Sequence[Window],
    epsilon: float,
) -> None:
    """Charge ε to each of these windows, in the transaction that stores their counts."""
    require_funds(gallery, db, key, windows, epsilon)
    _add(db, _GALLERY, windows, epsilon)
    if key:
        before = _peak(_charges(db, name := key.account.name), [Window()]).spent
        _add(db, name, windows, epsilon)
        rise = _peak(_charges(db, name), [Window()]).spent - before
        ledger.charge(db, [key.account], Spend(pure=max(0.0, rise)), gallery.policy.delta)


def carry_over(gallery: StoredGallery) -> None:
    """Charge what an older format spent to all the time that its counts could have read."""
    with gallery.store.read() as db:
        if not _not_carried(db):
            return
    with gallery.store.write() as db:
        charge_the_past(db, _not_carried(db))


def charge_the_past(db: Connection, epsilon: float) -> None:
    """Charge ε that was spent on unknown windows. Later tracks cannot have been in them."""
    _add(db, _GALLERY, [Window(until=horizon(db))], epsilon)


def _not_carried(db: Connection) -> float:
    lifetime = ledger.balances(db, [_LIFETIME])[_LIFETIME].pure
    if not lifetime:
        return 0.0
    charges = _charges(db, _GALLERY).items()
    rest = lifetime - sum(epsilon for window, epsilon in charges if window.since == -math.inf)
    return rest if rest > 1e-12 * lifetime else 0.0


def _of_gallery(db: Connection) -> dict[Window, float]:
    charges = defaultdict(float, _charges(db, _GALLERY))
    if rest := _not_carried(db):
        charges[Window(until=horizon(db))] += rest
    return charges


def _charges(db: Connection, owner: str) -> dict[Window, float]:
    # A range of plain letters uses the index, and holds the same names in every collation.
    name = schema.ledger.c.account
    found = db.execute(select(name, schema.ledger.c.pure).where(name > "flows", name < "flowt"))
    return {
        Window(float(parts[1]), float(parts[2])): epsilon
        for account, epsilon in found
        if (parts := account.split(" ", 3))[3:] == [owner]
    }


def _add(db: Connection, owner: str, windows: Iterable[Window], epsilon: float) -> None:
    names = [
        f"flows {float(since)!r} {float(until)!r} {owner}" for since, until in _joined(windows)
    ]
    before = ledger.balances(db, names)
    ledger.set_entries(db, {name: ledger.Entry(before[name].pure + epsilon) for name in names})


def _joined(windows: Iterable[Window]) -> list[Window]:
    """Join windows that touch, so that a series takes one account."""
    joined: list[Window] = []
    for window in sorted(windows):
        if joined and joined[-1].until == window.since:
            window = Window(joined.pop().since, window.until)
        joined.append(window)
    return joined


def _peak(charges: Mapping[Window, float], windows: Iterable[Window]) -> _Peak:
    balances = []
    for since, until in _joined(windows):
        steps = defaultdict(float, {since: 0.0})
        for window, epsilon in charges.items():
            if window.since < until and since < window.until:
                steps[max(window.since, since)] += epsilon
                steps[window.until] -= epsilon
        level = 0.0
        for moment in sorted(steps):
            level += steps[moment]
            balances.append(_Peak(level, moment))
    return max(balances, key=lambda balance: balance.spent)
