"""An API key has a role, a quota and a budget.

The store holds only a signed hash of each key.
"""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from sqlalchemy import Connection, Row, bindparam, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError, ConflictError, InputError, NotFoundError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.gallery.store.journals import journal
from cityguard_ray.gallery.store.schema import keys
from cityguard_ray.gallery.store.sql import POSITION
from cityguard_ray.gallery.store.tables import key_rows
from cityguard_ray.privacy.checks import require_epsilon

Role = Literal["search", "ingest", "aggregate", "audit", "officer", "monitor", "admin"]
DEFAULT_QUOTA = 10_000
DEFAULT_RELEASES = 100
_DAY = 86_400

# Every request runs these, and building a statement costs more than running it.
_BY_HASH = select(keys).where(keys.c.hash == bindparam("hash"))
WITH_QUOTAS = POSITION.add_columns(keys.c.name, keys.c.quota_day, keys.c.quota_used).outerjoin(
    keys, keys.c.name.in_(bindparam("names", expanding=True)) & keys.c.revoked.is_(None)
)
_SET_USED = keys.update().where(keys.c.name == bindparam("key"))


class UnknownKeyError(CityGuardError):
    def __init__(self, revoked: str | None = None) -> None:
        super().__init__(
            "The key is missing, unknown or revoked. Send `Authorization: Bearer KEY`."
        )
        self.revoked = revoked  # The key's name, for the audit log alone.


class RoleError(CityGuardError):
    pass


class QuotaError(CityGuardError):
    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Key:
    name: str
    role: Role
    budget: float
    quota: int

    @property
    def account(self) -> ledger.Account:
        remedy = "Ask the operator for a key with a larger budget."
        return ledger.Account(f"key:{self.name}", self.budget, f"Key {self.name!r}", remedy)

    def require(self, *roles: Role) -> None:
        if self.role not in (*roles, "admin"):
            needed = " or ".join(dict.fromkeys((*roles, "admin")))
            raise RoleError(f"This key has the role {self.role}. Use a key with the role {needed}.")


def actor_of(key: Key | None, actor: str | None = None) -> str:
    """The name in the audit log. Whoever calls in process, with no key, may give their own."""
    if key:
        return key.name
    if actor in (audit.RETENTION, audit.UNKNOWN):
        raise InputError(f"The actor {actor!r} is the gallery's own. Give a person's name.")
    return audit.OPERATOR if actor is None else checked_text(actor, "actor")


def create_key(
    gallery: StoredGallery,
    name: str,
    role: Role,
    budget: float | None = None,
    quota: int = DEFAULT_QUOTA,
    *,
    actor: str | None = None,
) -> str:
    """Make an API key for a gallery's service.

    Args:
        gallery: An open gallery.
        name: The key's holder, as the audit log will name them.
        role: What the key may call, such as "search" or "officer".
        budget: The ε that it may spend. By default, that of 100 vectors or the flow budget.
        quota: Its searches and embeddings per UTC day.
        actor: Who makes it, for the audit log.

    Returns:
        The key. The gallery stores only its hash, so it cannot be shown again.

    Raises:
        InputError: The name is taken, or the role, the budget or the quota is invalid.
    """
    checked_text(name, "name")
    if role not in get_args(Role):
        raise InputError(f"Unknown role {role!r}. Choose one of {', '.join(get_args(Role))}.")
    if not 1 <= quota < 2**31:
        raise InputError(f"quota is {quota}. Keep it from 1 to {2**31 - 1}.")
    if budget is None:
        policy = gallery.policy
        budget = max(DEFAULT_RELEASES * (policy.release_epsilon or 0), policy.flow_budget)
    else:
        require_epsilon(budget, "budget")
    token = "cg_" + secrets.token_urlsafe(32)
    with gallery.store.write() as db:
        if (
            name in (audit.OPERATOR, audit.RETENTION, audit.UNKNOWN)
            or db.execute(select(keys).where(keys.c.name == name)).first()
        ):
            raise ConflictError(f"The name {name!r} is taken, and is never reused. Choose another.")
        terms: dict[str, Any] = {"name": name, "role": role, "budget": budget, "quota": quota}
        row = terms | {"hash": _hash(token), "created": time.time()}
        db.execute(keys.insert().values(**row, signature=key_rows.signature(gallery.store, row)))
        audit.log(gallery.store, db, actor_of(None, actor), "create-key", **terms)
    return token


def revoke_key(gallery: StoredGallery, *names: str) -> None:
    """Revoke all of them, or none if one is unknown."""
    with gallery.store.write() as db:
        gallery.store.lock_audit(db)  # Searches update a key's row under this lock.
        for name in names:
            if not (row := db.execute(select(keys).where(keys.c.name == name)).first()):
                raise NotFoundError(f"No key is named {name!r}. See `cityguard keys list`.")
            if row.revoked is None:
                key_rows.revoke(db, keys.c.name == name)
                journal.changes(db).revoked.append(name)
                audit.log(gallery.store, db, audit.OPERATOR, "revoke-key", name=name)


def list_keys(gallery: StoredGallery) -> list[dict[str, Any]]:
    with gallery.store.read() as db:
        rows = db.execute(select(keys).order_by(keys.c.created)).all()
    return [
        {"name": row.name, "role": row.role, "revoked": format_time(row.revoked)}
        | budget_of(gallery, _key(row))
        for row in rows
    ]


def authenticate(gallery: StoredGallery, token: str) -> Key:
    with gallery.store.read() as db:
        row = db.execute(_BY_HASH, {"hash": _hash(token)}).first()
    if (
        row is None
        or row.revoked is not None
        or not key_rows.is_signed(gallery.store, row._mapping)
    ):
        raise UnknownKeyError(row.name if row else None)
    return _key(row)


def budget_of(gallery: StoredGallery, key: Key) -> dict[str, Any]:
    with gallery.store.read() as db:
        (balance,) = ledger.balances(db, [key.account.name]).values()
        own = db.execute(select(keys).where(keys.c.name == key.name)).one()
    spent = balance.epsilon(gallery.policy.delta)
    return {
        "budget": key.budget,
        "spent": spent,
        "remaining": max(0.0, key.budget - spent),
        "delta": gallery.policy.delta if balance.mu_squared else 0.0,
        "quota": key.quota,
        "queries_today": _used_on(int(time.time()) // _DAY, own),
    }


class Quotas:
    """Today's counts, from the rows of `WITH_QUOTAS`. Hold the audit log's lock."""

    def __init__(self, rows: Sequence[Row[Any]]) -> None:
        self._today, self._elapsed = divmod(int(time.time()), _DAY)
        self._used: dict[str, int] = {
            row.name: _used_on(self._today, row) for row in rows if row.name is not None
        }

    def count(self, key: Key, queries: int = 1) -> None:
        """Count all of them, or none."""
        if key.name not in self._used:
            raise UnknownKeyError(key.name)
        if (left := key.quota - self._used[key.name]) < queries:
            spent = f"only {left} left of" if left else "made"
            raise QuotaError(
                f"Key {key.name!r} has {spent} its {key.quota} queries. More come at midnight UTC.",
                retry_after=_DAY - self._elapsed,
            )
        self._used[key.name] += queries

    def save(self, db: Connection) -> None:
        day = {"quota_day": self._today}
        if counts := [{"key": name, "quota_used": n} | day for name, n in self._used.items()]:
            db.execute(_SET_USED, counts)


def _used_on(day: int, row: Row[Any]) -> int:
    return row.quota_used if row.quota_day == day else 0


def _key(row: Any) -> Key:
    return Key(row.name, row.role, row.budget, row.quota)


def _hash(token: str) -> str:
    """A key has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
