"""Changing settings with their consequences, and the chores that keep the retention period."""

import time
from typing import Any

from cityguard_ray.errors import ConflictError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.documents import Erasure
from cityguard_ray.gallery.folder import DAY, Gallery
from cityguard_ray.gallery.governance import audit, erasure, releases
from cityguard_ray.gallery.upkeep import models


def configure(
    gallery: Gallery,
    changes: dict[str, Any],
    *,
    yes: bool = False,
    dry_run: bool = False,
    actor: str = audit.OPERATOR,
) -> Erasure | None:
    """Returns what a shorter retention period erases, which needs a `yes` if it is anything."""
    gallery.store.refresh()
    terms = {name: value for name, value in changes.items() if name in Policy.model_fields}
    days, loss = Policy.checked(**gallery.policy.model_dump() | terms).retention_days, None
    if days is not None and days < (gallery.policy.retention_days or float("inf")):
        older = erasure.Selection(before=max(time.time() - days * DAY, -1e10))
        loss = erasure.erase(gallery, older, dry_run=True)
        if loss["matched"] and not (yes or dry_run):
            raise ConflictError(
                f"A retention of {days:g} days would erase {erasure.summary(loss)} Nothing was "
                "changed. To erase them for good, add `yes=True`."
            )
    if dry_run:
        return loss
    if not loss:  # A longer period must not bring back what has expired already.
        records.enforce_retention(gallery)
    gallery.configured(actor=actor, **changes)
    if loss:
        loss["erased"], loss["dry_run"] = records.enforce_retention(gallery), False
    return loss


def tidy(gallery: Gallery) -> None:
    """A service does this on a timer."""
    records.enforce_retention(gallery)
    releases.forget_old_replies(gallery)
    models.drop_unused(gallery)
