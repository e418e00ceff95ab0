"""Releases that are not records: noised queries, embeddings and counts.

Each is charged and kept before it is returned. A retry gets the kept reply, and so neither pays
again nor draws fresh noise that could be averaged with the first.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection, select

from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import ledger
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.records import retention_cutoff
from cityguard_ray.gallery.store.schema import replies
from cityguard_ray.gallery.store.vectors import VECTOR_TYPE
from cityguard_ray.privacy.accounting import Spend
from cityguard_ray.privacy.mechanisms import Mechanism

REPLY_SECONDS = 86_400


@dataclass(frozen=True)
class Release:
    gallery: Gallery
    digest: str
    accounts: Sequence[ledger.Account]
    cost: Spend

    def kept(self, db: Connection) -> bytes | None:
        """The earlier reply, if any. Otherwise this raises unless a new one is affordable."""
        reply = db.execute(
            select(replies.c.payload).where(replies.c.digest == self.digest)
        ).scalar()
        if reply is None:
            ledger.require_funds(db, self.accounts, self.cost, self.gallery.policy.delta)
        return reply

    def settle(self, db: Connection, draw: Callable[[], bytes]) -> bytes:
        """Call within a write transaction, and show the result only once that has committed."""
        if (reply := self.kept(db)) is None:
            ledger.charge(db, self.accounts, self.cost, self.gallery.policy.delta)
            reply = draw()
            db.execute(
                replies.insert().values(digest=self.digest, created=time.time(), payload=reply)
            )
        return reply


def vector_account(gallery: Gallery) -> ledger.Account:
    remedy = "The budget is fixed for the gallery's life."
    return ledger.Account("vectors", gallery.policy.gallery_budget, "The gallery", remedy)


def vector_release(
    gallery: Gallery, key: Key | None, mechanism: Mechanism, content: str
) -> Release:
    digest = "vector:" + gallery.store.keyed_hash("vector", actor_of(key), content)
    accounts = [*([key.account] if key else []), vector_account(gallery)]
    return Release(gallery, digest, accounts, mechanism.cost)


def noised_bytes(mechanism: Mechanism, clean: np.ndarray) -> bytes:
    return mechanism.release(clean[None])[0].astype(VECTOR_TYPE).tobytes()


def forget_old_replies(gallery: Gallery) -> None:
    expired = replies.c.created < max(time.time() - REPLY_SECONDS, retention_cutoff(gallery) or 0)
    with gallery.store.read() as db:
        if not db.execute(select(replies.c.digest).where(expired).limit(1)).first():
            return
    with gallery.store.write() as db:
        db.execute(replies.delete().where(expired))
    gallery.store.scrub()
