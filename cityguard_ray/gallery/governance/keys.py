"""API keys: roles, quotas and budgets. The store holds only a hash of each key."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Any, Literal, get_args

from sqlalchemy import Connection, bindparam, case, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError, ConflictError, InputError, NotFoundError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.gallery.store import journal
from cityguard_ray.gallery.store.schema import keys
from cityguard_ray.privacy.checks import require_epsilon

Role = Literal["search", "ingest", "aggregate", "audit", "admin"]
DEFAULT_QUOTA = 10_000
DEFAULT_RELEASES = 100
_DAY = 86_400

# Every request runs these, and building a statement costs more than running it.
_BY_HASH = select(keys).where(keys.c.hash == bindparam("hash"), keys.c.revoked.is_(None))
_USED_TODAY = case((keys.c.quota_day == bindparam("today"), keys.c.quota_used), else_=0)
_COUNT_QUERY = (
    keys.update()
    .where(keys.c.name == bindparam("key"), keys.c.quota > _USED_TODAY)
    .values(quota_day=bindparam("today"), quota_used=_USED_TODAY + 1)
)


class UnknownKeyError(CityGuardError):
    pass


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


def actor_of(key: Key | None) -> str:
    """The name in the audit log."""
    return key.name if key else audit.OPERATOR


def create_key(
    gallery: Gallery, name: str, role: Role, budget: float | None = None, quota: int = DEFAULT_QUOTA
) -> str:
    """Returns the key, which cannot be recovered later. `quota` is queries per UTC day."""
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
            name in (audit.OPERATOR, audit.RETENTION)
            or db.execute(select(keys).where(keys.c.name == name)).first()
        ):
            raise ConflictError(f"The name {name!r} is taken, and is never reused. Choose another.")
        terms: dict[str, Any] = {"name": name, "role": role, "budget": budget, "quota": quota}
        db.execute(keys.insert().values(**terms, hash=_hash(token), created=time.time()))
        audit.log(gallery.store, db, audit.OPERATOR, "create-key", **terms)
    return token


def revoke_key(gallery: Gallery, name: str) -> None:
    with gallery.store.write() as db:
        if not (row := db.execute(select(keys).where(keys.c.name == name)).first()):
            raise NotFoundError(f"No key is named {name!r}. See `cityguard keys list`.")
        if row.revoked is None:
            db.execute(keys.update().where(keys.c.name == name).values(revoked=time.time()))
            journal.changes(db).revoked.append(name)
            audit.log(gallery.store, db, audit.OPERATOR, "revoke-key", name=name)


def list_keys(gallery: Gallery) -> list[dict[str, Any]]:
    with gallery.store.read() as db:
        rows = db.execute(select(keys).order_by(keys.c.created)).all()
    return [
        {"name": row.name, "role": row.role, "revoked": format_time(row.revoked)}
        | budget_of(gallery, _key(row))
        for row in rows
    ]


def authenticate(gallery: Gallery, token: str) -> Key:
    with gallery.store.read() as db:
        if row := db.execute(_BY_HASH, {"hash": _hash(token)}).first():
            return _key(row)
    raise UnknownKeyError(
        "The key is missing, unknown or revoked. Send `Authorization: Bearer KEY`."
    )


def budget_of(gallery: Gallery, key: Key) -> dict[str, Any]:
    with gallery.store.read() as db:
        (balance,) = ledger.balances(db, [key.account.name]).values()
        own = select(_USED_TODAY).where(keys.c.name == key.name)
        used = db.scalar(own, {"today": int(time.time() // _DAY)})
    spent = balance.epsilon(gallery.policy.delta)
    return {
        "budget": key.budget,
        "spent": spent,
        "remaining": max(0.0, key.budget - spent),
        "delta": gallery.policy.delta if balance.mu_squared else 0.0,
        "quota": key.quota,
        "queries_today": used,
    }


def count_query(db: Connection, key: Key) -> None:
    today, elapsed = divmod(int(time.time()), _DAY)
    if not db.execute(_COUNT_QUERY, {"key": key.name, "today": today}).rowcount:
        message = f"Key {key.name!r} has made its {key.quota} queries. More come at midnight UTC."
        raise QuotaError(message, retry_after=_DAY - elapsed)


def _key(row: Any) -> Key:
    return Key(row.name, row.role, row.budget, row.quota)


def _hash(token: str) -> str:
    """A key has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
