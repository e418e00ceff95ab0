"""The ledger records what each track, each key and the gallery have spent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sqlalchemy import Connection, bindparam, select

from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.schema import ledger, retention
from cityguard_ray.gallery.store.sql import chunks
from cityguard_ray.privacy.accounting import Spend

_BALANCES = select(ledger).where(ledger.c.account.in_(bindparam("names", expanding=True)))


@dataclass(frozen=True)
class Account:
    name: str
    budget: float | None  # None counts without a limit.
    label: str
    remedy: str


class Entry(NamedTuple):
    """An entry is one account's row.

    With an `hour`, it is forgotten once that hour's tracks have expired.
    """

    pure: float = 0.0
    mu_squared: float = 0.0
    hour: int | None = None

    @property
    def spent(self) -> Spend:
        return Spend(self.pure, self.mu_squared)

    def covers(self, earlier: Self, accounts_from: int) -> bool:
        """Tell whether nothing of an earlier state of the account was lost that is still needed."""
        if earlier.hour is not None and earlier.hour < accounts_from:
            return True
        return self.pure >= earlier.pure and self.mu_squared >= earlier.mu_squared


def entries(db: Connection, names: Sequence[str]) -> dict[str, Entry]:
    """Return those of the accounts that exist."""
    return {
        account: Entry(*entry)
        for chunk in chunks(names)
        for account, *entry in db.execute(_BALANCES, {"names": chunk})
    }


def balances(db: Connection, names: Sequence[str]) -> dict[str, Spend]:
    found = entries(db, names)
    return {name: found[name].spent if name in found else Spend() for name in names}


def accounts_from(db: Connection) -> int:
    """Return the first hour whose accounts are all still there, or 0 if none was forgotten."""
    return db.execute(select(retention.c.accounts_from)).scalar_one()


def refusal(account: Account, spent: Spend, cost: Spend, delta: float) -> BudgetError | None:
    if account.budget is None or (spent + cost).fits(account.budget, delta):
        return None
    return BudgetError(
        f"{account.label} has spent ε = {spent.epsilon(delta):.4g} of its budget of "
        f"{account.budget:.4g}, and this would bring it to {(spent + cost).epsilon(delta):.4g}. "
        f"{account.remedy}"
    )


def require_funds(
    spent: Mapping[str, Spend], accounts: Sequence[Account], cost: Spend, delta: float
) -> None:
    for account in accounts:
        if error := refusal(account, spent[account.name], cost, delta):
            raise error


def charge(db: Connection, accounts: Sequence[Account], cost: Spend, delta: float) -> None:
    """Charge every account or none. Call it in the write transaction that stores the release."""
    if not accounts or cost == Spend():
        return
    spent = balances(db, [account.name for account in accounts])
    require_funds(spent, accounts, cost, delta)
    if len(spent) != len(accounts):
        raise ValueError("An account that is named twice would be charged once.")
    set_entries(db, {name: Entry(**vars(before + cost)) for name, before in spent.items()})


def set_entries(db: Connection, totals: Mapping[str, Entry]) -> None:
    journal.changes(db).spent |= totals
    for names in chunks(list(totals)):
        db.execute(ledger.delete().where(ledger.c.account.in_(names)))
        db.execute(ledger.insert(), [{"account": n, **totals[n]._asdict()} for n in names])
