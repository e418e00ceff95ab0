"""Change settings with their consequences, and keep the retention period."""

import math
import time
from typing import Any

from cityguard_ray.errors import ConflictError
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.documents import Erasure
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance import audit, erasure, releases
from cityguard_ray.gallery.upkeep import models, retention, summary


def configure(
    gallery: StoredGallery,
    changes: dict[str, Any],
    *,
    yes: bool = False,
    dry_run: bool = False,
    actor: str = audit.OPERATOR,
) -> Erasure | None:
    """Return what a change of the retention period erases, which needs a `yes` if it is anything.

    A longer period must not bring back what has expired, so that is erased first. It needs a `yes`
    only while the time is in doubt.
    """
    gallery.store.refresh()
    terms = {name: value for name, value in changes.items() if name in Policy.model_fields}
    new = Policy.checked(**gallery.policy.model_dump() | terms).retention_days or math.inf
    old, loss = gallery.policy.retention_days or math.inf, None
    older = erasure.Selection(aged_before=max(time.time() - min(new, old) * DAY, -1e10))
    if new > old and not dry_run:
        retention.enforce(gallery)
    if new < old or (new > old and retention.read_clock(gallery).doubted_from):
        loss = erasure.erase(gallery, older, dry_run=True)
        if loss["matched"] and not (yes or dry_run):
            cause = f"A retention of {new:g} days" if new < old else "By this clock, the old period"
            raise ConflictError(
                f"{cause} would erase {erasure.summary(loss)} Nothing was changed. To erase them "
                "for good, add `yes=True`."
            )
    if dry_run:
        return loss
    if new <= old:  # The shorter period holds meanwhile, so a kill shows no expired record.
        gallery.configured(actor=actor, **changes)
    if loss:
        loss["erased"] = erasure.erase(gallery, older, actor=audit.RETENTION)["erased"]
        loss["dry_run"] = False
    if new > old:
        gallery.configured(actor=actor, **changes)
    return loss


def clean_up(gallery: StoredGallery) -> int:
    """Destroy what has expired, and return how many records did. A service does this on a timer."""
    if gallery.store.read_only:
        return 0
    erased = retention.enforce(gallery)
    releases.forget_old_replies(gallery, retention.certain_time(gallery))
    models.drop_unused(gallery)
    with gallery.store.failures_explained():
        summary.shorten(gallery.store)
    return erased
