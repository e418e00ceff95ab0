"""Admitting queries in groups: budgets, quotas and the audit log, in one short transaction.

The number of statements does not depend on the size of the group.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cityguard_ray.errors import BudgetError, CityGuardError
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, keys, releases


@dataclass(frozen=True)
class Use:
    """Who wants the vector of some images, and why."""

    key: keys.Key | None  # None for the operator, who has no quota and no account.
    entry: audit.Entry
    noised_content: str | None = None  # Identifies the images, if the vector is to be noised.
    every_model: bool = True  # Otherwise only the current one.


@dataclass(frozen=True)
class Admission:
    receipt: audit.Receipt
    sequence: int  # Covers every write that was acknowledged before.
    models: Sequence[GalleryModel]
    releases: Sequence[releases.Release]  # One for each model, if the vector is to be noised.
    kept: Sequence[bytes] | None  # Their replies, if all are kept from an earlier request.


def admit(gallery: Gallery, uses: Sequence[Use]) -> list[Admission | CityGuardError]:
    """Each is refused alone. The others are counted and durably logged when this returns."""
    with gallery.store.logging() as (db, sequence):
        held = gallery.config.models
        models = [held if use.every_model else held[:1] for use in uses]
        wanted = [
            [releases.vector_release(gallery, use.key, m, use.noised_content) for m in own]
            if use.noised_content
            else []
            for use, own in zip(uses, models, strict=True)
        ]
        standing = releases.Standing(gallery, db, [each for own in wanted for each in own])
        outcomes: dict[int, Admission | CityGuardError] = {}
        for number, own in enumerate(wanted):
            try:
                standing.require_funds(own)
            except BudgetError as error:
                outcomes[number] = error
        funded = [number for number in range(len(uses)) if number not in outcomes]
        refusals = keys.count_queries(db, [uses[number].key for number in funded])
        outcomes |= {n: refusal for n, refusal in zip(funded, refusals, strict=True) if refusal}
        admitted = [number for number in funded if number not in outcomes]
        receipts = audit.append(gallery.store, db, [uses[number].entry for number in admitted])
    for number, receipt in zip(admitted, receipts, strict=True):
        own = wanted[number]
        kept = [standing.kept[each.digest] for each in own if each.digest in standing.kept]
        whole = kept if own and len(kept) == len(own) else None
        outcomes[number] = Admission(receipt, sequence, models[number], own, whole)
    return [outcomes[number] for number in range(len(uses))]


def note(gallery: Gallery, *group: audit.Entry) -> list[audit.Receipt]:
    """Log what changes nothing else."""
    with gallery.store.logging() as (db, _):
        return audit.append(gallery.store, db, group)
