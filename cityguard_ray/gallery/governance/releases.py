"""Account for noised queries and embeddings, which are releases but not records.

Each is charged and kept before it is returned. A retry gets the kept reply, and so neither pays
again nor draws fresh noise that could be averaged with the first.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection, select

from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance import ledger
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.store.schema import replies
from cityguard_ray.gallery.store.sql import chunks
from cityguard_ray.gallery.store.tables.vectors import VECTOR_TYPE
from cityguard_ray.privacy.accounting import Spend
from cityguard_ray.privacy.mechanisms import Mechanism

REPLY_SECONDS = 86_400


@dataclass(frozen=True)
class Release:
    gallery: StoredGallery
    digest: str
    accounts: Sequence[ledger.Account]
    cost: Spend

    def settle(self, db: Connection, draw: Callable[[], bytes]) -> bytes:
        """Call within a write transaction, and show the result only once that has committed."""
        if (reply := Balances(self.gallery, db, [self]).kept.get(self.digest)) is None:
            ledger.charge(db, self.accounts, self.cost, self.gallery.policy.delta)
            reply, vault = draw(), self.gallery.store.vault
            row = {"digest": self.digest, "created": time.time(), "generation": vault.generation}
            payload = vault.seal(reply, self.digest.encode())
            db.execute(replies.insert().values(**row, payload=payload))
        return reply


class Balances:
    """The kept replies and the balances of any number of releases are read in one go."""

    def __init__(self, gallery: StoredGallery, db: Connection, releases: Sequence[Release]) -> None:
        self._delta = gallery.policy.delta
        self.kept = {
            row.digest: gallery.store.unseal(row.generation, row.payload, row.digest.encode())
            for some in chunks([release.digest for release in releases])
            for row in db.execute(select(replies).where(replies.c.digest.in_(some))).all()
        }
        owing = (release for release in releases if release.digest not in self.kept)
        self._spent = ledger.balances(db, list({a.name for r in owing for a in r.accounts}))

    def require_funds(self, together: Sequence[Release]) -> None:
        """Raise unless all of these, which one key asks for, are kept or affordable."""
        if owing := list({r.digest: r for r in together if r.digest not in self.kept}.values()):
            cost = sum((release.cost for release in owing), Spend())
            ledger.require_funds(self._spent, owing[0].accounts, cost, self._delta)


def vector_account(gallery: StoredGallery) -> ledger.Account:
    remedy = "The budget is fixed for the gallery's life."
    return ledger.Account("vectors", gallery.policy.gallery_budget, "The gallery", remedy)


def vector_mechanism(gallery: StoredGallery, model: GalleryModel) -> Mechanism:
    return gallery.policy.query_mechanism(model.dim) or gallery.policy.record_mechanism(model.dim)


def vector_release(
    gallery: StoredGallery, key: Key | None, model: GalleryModel, content: str
) -> Release:
    """The same images make one release for each model that they are encoded by."""
    parts = actor_of(key), content, *([model.number] if model.number else [])
    digest = "vector:" + gallery.store.keyed_hash("vector", *parts)
    accounts = [*([key.account] if key else []), vector_account(gallery)]
    return Release(gallery, digest, accounts, vector_mechanism(gallery, model).cost)


def noised_bytes(mechanism: Mechanism, clean: np.ndarray) -> bytes:
    return mechanism.release(clean[None])[0].astype(VECTOR_TYPE).tobytes()


def forget_old_replies(gallery: StoredGallery, now: float) -> None:
    kept = min(REPLY_SECONDS, (gallery.policy.retention_days or 1) * DAY)
    expired = replies.c.created < now - kept
    with gallery.store.read() as db:
        if not db.execute(select(replies.c.digest).where(expired).limit(1)).first():
            return
    with gallery.store.write() as db:
        db.execute(replies.delete().where(expired))
    gallery.store.scrub()
