"""The ledger: what each track, each key and the gallery have spent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery.store import journal
from cityguard_ray.gallery.store.schema import ledger
from cityguard_ray.gallery.store.sql import chunks
from cityguard_ray.privacy.accounting import Spend

_BALANCES = select(ledger).where(ledger.c.account.in_(bindparam("names", expanding=True)))


@dataclass(frozen=True)
class Account:
    name: str
    budget: float | None  # None counts without a limit.
    label: str
    remedy: str


def balances(db: Connection, names: Sequence[str]) -> dict[str, Spend]:
    found = {
        account: Spend(pure, mu_squared)
        for chunk in chunks(names)
        for account, pure, mu_squared in db.execute(_BALANCES, {"names": chunk})
    }
    return {name: found.get(name, Spend()) for name in names}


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
    set_balances(db, {name: before + cost for name, before in spent.items()})


def set_balances(db: Connection, totals: Mapping[str, Spend]) -> None:
    journal.changes(db).spent |= {name: (t.pure, t.mu_squared) for name, t in totals.items()}
    for names in chunks(list(totals)):
        db.execute(ledger.delete().where(ledger.c.account.in_(names)))
        db.execute(ledger.insert(), [{"account": name, **vars(totals[name])} for name in names])
