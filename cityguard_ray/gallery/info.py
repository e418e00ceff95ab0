"""Describe a gallery's state, and its guarantee in plain words."""

import math
import time
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import some_of
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.documents import CameraInfo
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import flow_budget, ledger
from cityguard_ray.gallery.governance.releases import vector_account
from cityguard_ray.gallery.store import clock, schema
from cityguard_ray.gallery.store.secrets import secret
from cityguard_ray.gallery.store.tables import cameras
from cityguard_ray.model.site import Adaptation
from cityguard_ray.scoring.verdict import NO_THRESHOLD

WEAK_EPSILON = 10.0
_ADAPTED = (
    " None of this holds for a track that the model was adapted on: the model read it without "
    "noise, and shapes every stored vector, threshold and count."
)
_CAMERA_PROBLEMS = {
    "stopped": "Nothing watches {} any more. Start `cityguard gallery watch` again.",
    "failing": "The last attempt to read {} failed.",
    "behind": "Reading is behind for {}, so searches lack the latest footage.",
}


def camera_info(gallery: StoredGallery) -> list[CameraInfo]:
    """Return every camera that is on the map, or has had footage or records. Counts are exact."""
    with gallery.store.read() as db:
        gallery.store.refresh(db)
        tallies = cameras.read(gallery.store, db)
    footage = camera_status.footage(gallery)
    mapped = gallery.config.camera_map.cameras if gallery.config.camera_map else {}
    return [
        CameraInfo(
            camera=name,
            x=mapped[name].x if name in mapped else None,
            y=mapped[name].y if name in mapped else None,
            records=(tally := tallies.get(name, cameras.Tally())).records,
            last_added=format_time(tally.last_added),
            footage=footage.get(name),
        )
        for name in sorted({*mapped, *tallies, *footage} - {""})
    ]


def gallery_info(gallery: StoredGallery) -> dict[str, Any]:
    site, model = site_info(gallery), schema.records.c.model
    with gallery.store.read() as db:
        counts = {row[0]: row[1] for row in db.execute(select(model, func.count()).group_by(model))}
        believed = clock.read(db).after(time.time())
    policy, live = gallery.policy, records.count_unexpired(gallery)
    expired = max(0, sum(counts.values()) - live) if policy.retention_days else 0
    keyring, seen_by = gallery.store.keyring, camera_info(gallery)
    notes = _clock_warnings(believed, expired) + _camera_warnings(seen_by)
    for beside in filter(Path.exists, (folder / "secret" for folder in keyring.folders)):
        notes.append(
            f"A copy of this gallery's folder opens itself, because of {beside}. {secret.MOVE_IT}"
        )
    site["warnings"][:0] = notes
    return policy.model_dump() | {
        "records": live,
        "expired": expired,
        "secret": keyring.place_of(gallery.store.vault),
        "sealed": site["sealed"],
        "models": [
            {
                "model": each.fingerprint,
                "dim": each.dim,
                "folder": each.folder,
                "records": counts.get(each.number, 0),
            }
            for each in gallery.config.models
        ],
        "cameras": seen_by,
        "store": gallery.store.engine.dialect.name,
        "dim": gallery.config.dim,
        "model": gallery.config.fingerprint,
        "delta": policy.delta if policy.mechanism == "gaussian" else 0.0,
        "track_budget": policy.track_limit,
        "flows_spent": site["flows"]["spent"],
        "gallery_spent": site["vectors"]["spent"],
        "adapted_on": site["adapted_on"] or None,
        "guarantee": site["guarantee"],
        "warnings": site["warnings"],
    }


def site_info(gallery: StoredGallery) -> dict[str, Any]:
    """Return what any key may know. None of it tells of a single record."""
    vectors = vector_account(gallery)
    with gallery.store.read() as db:
        gallery.store.refresh(db)
        (spent,) = ledger.balances(db, [vectors.name]).values()
        on_flows = flow_budget.spent(gallery, db, flow_budget.Window())
        unknown_since = db.scalar(select(schema.journal.c.unknown_since))
    policy, adaptations = gallery.policy, _adaptations(gallery)
    notes = warnings(policy) + [_adaptation_warning(each) for each in adaptations]
    if gallery.config.record_scores is None:
        notes.append(NO_THRESHOLD)
    if gallery.store.vault.resealing:
        notes.append("Sealing was begun and is not finished. Run `cityguard gallery seal`.")
    elif not gallery.sealed:
        notes.append(
            "This gallery is not sealed, so whoever gets its database can read and search it. "
            "Run `cityguard gallery seal`."
        )
    if unknown_since:
        notes.append(
            f"This gallery was restored from a backup of {unknown_since} without its journal. "
            "Tracks erased after that are back, and tracks added after that can be charged again."
        )
    mapped = gallery.config.camera_map.cameras if gallery.config.camera_map else {}
    return {
        "flows": {"spent": on_flows, "budget": policy.flow_budget},
        "vectors": {"spent": spent.epsilon(policy.delta), "budget": vectors.budget},
        "adapted_on": [each.site for each in adaptations],
        "guarantee": guarantee(policy, adapted=bool(adaptations)),
        "warnings": notes,
        "cameras": [{"camera": name, "x": at.x, "y": at.y} for name, at in mapped.items()],
        "sealed": gallery.sealed,
        "models": [model.fingerprint for model in gallery.config.models],
        "retention_days": policy.retention_days,
        "logs_results": policy.log_results,
    }


def guarantee(policy: Policy, adapted: bool = False) -> str:
    if policy.epsilon is None:
        return "None. Stored vectors are clean, and whoever gets them can search them."
    digits = policy.epsilon / math.log(10)
    factor = f"{math.exp(policy.epsilon):,.2f}" if digits < 6 else f"10^{math.ceil(digits)}"
    slack = f", plus a probability of {policy.delta:g}" if policy.mechanism == "gaussian" else ""
    return (
        f"Each track's vector is noised once, at ε = {policy.epsilon:g}, before it is stored. "
        f"Whoever the track showed, any stored vector is at most {factor} times as likely as it "
        f"would be for anybody else{slack}. One track can spend ε = {policy.track_limit:g} in "
        "all, and a person seen in n tracks has up to n times that. The noise does not cover "
        "track names, cameras, times or the model's training data"
        + ("." if policy.query_epsilon else ", nor the query.")
        + (_ADAPTED if adapted else "")
    )


def warnings(policy: Policy) -> list[str]:
    notes = []
    if policy.epsilon is None:
        notes.append("This gallery adds no noise: protect it as you would the pictures.")
    elif policy.epsilon > WEAK_EPSILON:
        notes.append(
            f"ε = {policy.epsilon:g} is a weak formal guarantee. It blurs a stolen vector, but "
            "whoever has the model and a picture can search opened vectors as well as you can. "
            "Rely on sealing, keys, quotas, the audit log and retention."
        )
    else:
        notes.append(
            f"At ε = {policy.epsilon:g} searches will seldom find the right person. "
            "`cityguard privacy curve` shows by how much."
        )
    if policy.retention_days is None:
        notes.append("No retention period is set, so records stay until they are erased.")
    return notes


def _clock_warnings(believed: clock.Clock, expired: int) -> list[str]:
    last, now = format_time(believed.trusted), time.time()
    remedy = "If it is right, confirm it with `cityguard gallery expire --confirm-clock`."
    if believed.trusted > now + clock.GAP_SECONDS:
        return [f"This machine's clock is behind {last}, when the gallery was last used. {remedy}"]
    if believed.doubted_from and expired:
        return [
            f"{expired:,} record(s) have expired by this machine's clock, and are hidden. The "
            f"gallery knows of no time after {last}, so they are destroyed only once the clock has "
            f"held for a day. {remedy}"
        ]
    return []


def _camera_warnings(seen_by: list[CameraInfo]) -> list[str]:
    """Old footage that somebody added by hand is behind too, and needs no warning."""
    notes = []
    for state, problem in _CAMERA_PROBLEMS.items():
        if names := [
            each["camera"]
            for each in seen_by
            if (footage := each["footage"])
            and footage["state"] == state
            and (footage["watched"] or state != "behind")
        ]:
            notes.append(problem.format(some_of(names)))
    return notes


def _adaptations(gallery: StoredGallery) -> list[Adaptation]:
    documents = (gallery.home.card(model.folder) for model in gallery.config.models)
    found = [Adaptation.checked(**each) for d in documents for each in d.get("adaptations", [])]
    return [each for number, each in enumerate(found) if each not in found[:number]]


def _adaptation_warning(adaptation: Adaptation) -> str:
    period = f", from {adaptation.since} to {adaptation.until}" if adaptation.since else ""
    return (
        f"The model was adapted on the clean crops of {adaptation.tracks:,} tracks of "
        f"{adaptation.site}{period}, so it is outside their ε. Guard it like those crops."
    )
