"""Answering somebody who asks what is held about them."""

import json
from collections.abc import Iterable, Sequence

from typing_extensions import TypedDict

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError, NotFoundError, some_of
from cityguard_ray.gallery import links
from cityguard_ray.gallery.folder import DAY, Gallery
from cityguard_ray.gallery.governance import admission, audit, erasure
from cityguard_ray.gallery.governance.track_accounts import TrackAccounts
from cityguard_ray.gallery.info import site_info
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.store import rows
from cityguard_ray.gallery.store.rows import Record
from cityguard_ray.privacy.accounting import Spend


class HeldTrack(erasure.StoredTrack):
    expires: str | None
    model: str
    epsilon: float | None
    link: str | None
    embedding: list[float]


class Access(TypedDict):
    time: str
    actor: str
    action: str
    purpose: str
    records: list[str]


class Disclosure(TypedDict):
    """`accesses` has ordinary searches only if the gallery logs their results."""

    records: list[HeldTrack]
    epsilon_total: float | None
    accesses: list[Access]
    guarantee: str
    purpose: str
    receipt: audit.Receipt


def spending(gallery: Gallery, found: Sequence[Record]) -> list[Spend]:
    """What each track has spent, also on earlier records of it that were erased."""
    with gallery.store.read() as db:
        accounts = TrackAccounts(gallery.store, db, found)
    return [accounts.spent(number) for number in range(len(found))]


def epsilon_of(gallery: Gallery, spent: Iterable[Spend]) -> float | None:
    """Of these together, at the gallery's δ. None if the gallery adds no noise."""
    policy = gallery.policy
    return None if policy.epsilon is None else sum(spent, Spend()).epsilon(policy.delta)


def disclose(gallery: Gallery, ids: Sequence[str], purpose: str, actor: str) -> Disclosure:
    """All that the gallery holds on these records. It is logged before it is returned."""
    store, wanted = gallery.store, set(ids)
    checked_text(purpose, "purpose", MAX_PURPOSE)
    if not 1 <= len(wanted) <= erasure.MAX_NAMED:
        raise InputError(f"Give the ids of 1 to {erasure.MAX_NAMED} records.")
    with store.read() as db:
        store.refresh(db)
        numbers = sorted(set(map(rows.sequence_of, wanted)))
        found = sorted(r for r in rows.numbered(store, db, numbers, True) if r.id in wanted)
    if missing := wanted - {record.id for record in found}:
        raise NotFoundError(f"No record has the id {some_of(sorted(missing))}. Search again.")
    accesses = [
        Access(
            time=entry["time"],
            actor=entry["actor"],
            action=entry["action"],
            purpose=entry["purpose"],
            records=[each for each in json.loads(entry["detail"])["ids"] if each in wanted],
        )
        for action in ("results", "preview-erasure", "disclose")
        for entry in audit.entries(store, where=audit.Where(action=action, records=list(wanted)))
    ]
    spent = spending(gallery, found)
    entry = audit.Entry(actor, "disclose", purpose, erasure.mentioned(store, found))
    return Disclosure(
        records=[_held(gallery, *pair) for pair in zip(found, spent, strict=True)],
        epsilon_total=epsilon_of(gallery, spent),
        accesses=sorted(accesses, key=lambda access: access["time"]),
        guarantee=site_info(gallery)["guarantee"],
        purpose=purpose,
        receipt=admission.note(gallery, entry)[0],
    )


def _held(gallery: Gallery, record: Record, spent: Spend) -> HeldTrack:
    days = gallery.policy.retention_days
    return HeldTrack(
        **erasure.described(record),
        expires=None if days is None else format_time(min(record.age_from + days * DAY, 1e11)),
        model=next(m.fingerprint for m in gallery.config.models if m.number == record.model),
        epsilon=epsilon_of(gallery, [spent]),
        link=links.link(gallery.policy.video_url, record.track, record.camera, record.time),
        embedding=rows.unpack([record])[0].tolist(),
    )
