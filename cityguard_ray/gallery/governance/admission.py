"""Admit requests in groups: budgets, quotas and the audit log, in one short transaction.

The number of statements does not depend on the size of the group.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.documents import Receipt
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit, keys, releases

Releases = Mapping[tuple[int, int], releases.Release]  # By the query's place and the model.


@dataclass(frozen=True)
class Request:
    """A request's queries are admitted together, or not at all. Each has an entry in the log."""

    key: keys.Key | None  # None for the operator, who has no quota and no account.
    entries: Sequence[audit.Entry]
    noised: Mapping[int, str]  # Identifies the images of each query whose vector is to be noised.
    every_model: bool = True  # Otherwise only the current one.


@dataclass(frozen=True)
class Admission:
    receipts: Sequence[Receipt]
    sequence: int  # Covers every write that was acknowledged before.
    models: Sequence[GalleryModel]
    releases: Releases
    kept: Mapping[tuple[int, int], bytes]  # The replies of those that were made before.


def admit(gallery: StoredGallery, group: Sequence[Request]) -> list[Admission | CityGuardError]:
    """Each is refused alone. The others are counted and durably logged when this returns."""
    store, refusals = gallery.store, dict[int, CityGuardError]()
    names = list({request.key.name for request in group if request.key})
    with store.logging(keys.WITH_QUOTAS, names=names) as (db, rows):
        quotas, sequence = keys.Quotas(rows), rows[0].sequence
        models = [gallery.config.models[: None if each.every_model else 1] for each in group]
        wanted = [_releases(gallery, *pair) for pair in zip(group, models, strict=True)]
        balances = releases.Balances(gallery, db, [each for own in wanted for each in own.values()])
        for number, request in enumerate(group):
            try:
                balances.require_funds(list(wanted[number].values()))
                if request.key:
                    quotas.count(request.key, len(request.entries))
            except CityGuardError as error:
                refusals[number] = error
        entries = [e for n, each in enumerate(group) if n not in refusals for e in each.entries]
        with store.database.committing_at_once(db):
            quotas.save(db)
            receipts = iter(audit.append(store, db, entries))

    def admission(number: int) -> Admission:
        own, kept = wanted[number], balances.kept
        replies = {place: kept[each.digest] for place, each in own.items() if each.digest in kept}
        logged = list(islice(receipts, len(group[number].entries)))
        return Admission(logged, sequence, models[number], own, replies)

    return [refusals.get(number) or admission(number) for number in range(len(group))]


def note(gallery: StoredGallery, *group: audit.Entry) -> list[Receipt]:
    """Log what changes nothing else."""
    store = gallery.store
    with store.logging() as (db, _), store.database.committing_at_once(db):
        return audit.append(store, db, group)


def _releases(gallery: StoredGallery, request: Request, models: Sequence[GalleryModel]) -> Releases:
    return {
        (place, model.number): releases.vector_release(gallery, request.key, model, content)
        for place, content in request.noised.items()
        for model in models
    }
