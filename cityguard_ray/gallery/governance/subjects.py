"""Answer somebody who asks what is held about them."""

import json
from collections.abc import Iterable, Iterator, Sequence

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError, NotFoundError, some_of
from cityguard_ray.gallery import links
from cityguard_ray.gallery.documents import Access, Disclosure, HeldTrack
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance import admission, audit, erasure
from cityguard_ray.gallery.governance.track_accounts import TrackAccounts
from cityguard_ray.gallery.info import site_info
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.store.tables import rows
from cityguard_ray.gallery.store.tables.rows import Record
from cityguard_ray.privacy.accounting import Spend

_SHOWING = ("results", "preview-erasure", "disclose")


def spending(gallery: StoredGallery, found: Sequence[Record]) -> list[Spend]:
    """Return what each track has spent, also on earlier records of it that were erased."""
    with gallery.store.read() as db:
        accounts = TrackAccounts(gallery.store, db, found)
    return [accounts.spent(number) for number in range(len(found))]


def spending_by_id(gallery: StoredGallery, ids: Sequence[str]) -> dict[str, Spend]:
    """Return the spending of those that are still stored."""
    with gallery.store.read() as db:
        found = rows.numbered(gallery.store, db, list(map(rows.sequence_of, ids)))
    return dict(zip((record.id for record in found), spending(gallery, found), strict=True))


def epsilon_of(gallery: StoredGallery, spent: Iterable[Spend]) -> float | None:
    """Compose these at the gallery's δ. Give None if the gallery adds no noise."""
    policy = gallery.policy
    return None if policy.epsilon is None else sum(spent, Spend()).epsilon(policy.delta)


def disclose(gallery: StoredGallery, ids: Sequence[str], purpose: str, actor: str) -> Disclosure:
    """Gather and log all that is held on these records, and nothing about anybody else."""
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
            entry=entry["id"],
            time=entry["time"],
            actor=entry["actor"],
            action=entry["action"],
            purpose=purpose if entry["purpose"] == purpose else None,
            records=[each for each in json.loads(entry["detail"])["ids"] if each in wanted],
        )
        for entry in audit.entries(store, where=audit.Where(actions=_SHOWING, records=list(wanted)))
    ]
    spent = spending(gallery, found)
    held = [_held(gallery, *pair) for pair in zip(found, spent, strict=True)]
    entry = audit.Entry(actor, "disclose", purpose, erasure.mentioned(store, held))
    return Disclosure(
        records=held,
        epsilon_total=epsilon_of(gallery, spent),
        accesses=accesses,
        guarantee=site_info(gallery)["guarantee"],
        purpose=purpose,
        receipt=admission.note(gallery, entry)[0],
        warnings=list(_omissions(gallery, accesses)),
    )


def _omissions(gallery: StoredGallery, accesses: Sequence[Access]) -> Iterator[str]:
    if gallery.policy.log_results:
        yield (
            "Ordinary searches are listed only for the time in which the gallery logged their "
            "results. Others may have shown these records too."
        )
    else:
        yield (
            "Ordinary searches may have shown these records without being listed, because the "
            "gallery does not log their results."
        )
    if any(access["purpose"] is None for access in accesses):
        yield "The purposes of other requests and searches are left out, as they may name others."


def _held(gallery: StoredGallery, record: Record, spent: Spend) -> HeldTrack:
    days = gallery.policy.retention_days
    return HeldTrack(
        **erasure.described(record),
        expires=None if days is None else format_time(min(record.age_from + days * DAY, 1e11)),
        model=next(m.fingerprint for m in gallery.config.models if m.number == record.model),
        epsilon=epsilon_of(gallery, [spent]),
        link=links.link(gallery.policy.video_url, record),
        recording=record.recording,
        offset=record.offset,
        embedding=rows.unpack([record])[0].tolist(),
    )
