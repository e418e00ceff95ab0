"""Restore a backup without undoing a later charge, erasure, setting or key."""

import secrets
import shutil
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic, read_versioned
from cityguard_ray.gallery import records, settings_file
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.folder import (
    StoredGallery,
    absolute_store_url,
    free_home,
    open_store,
    store_of,
)
from cityguard_ray.gallery.governance import audit, flow_budget, ledger
from cityguard_ray.gallery.governance.releases import vector_account
from cityguard_ray.gallery.homes import Folder, Home, home_at
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.journals import journal, recovery
from cityguard_ray.gallery.store.secrets import secret
from cityguard_ray.gallery.store.secrets.vault import DamageError
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.tables import key_rows
from cityguard_ray.gallery.upkeep import backup as backups, integrity, sealing
from cityguard_ray.gallery.upkeep.changes import clean_up
from cityguard_ray.runtime.objects import Objects, is_uri

_LOST = (
    "Records, keys and audit entries that were made after {made} are lost. The lost tracks' ε "
    "stays spent, so adding them again is refused."
)
_UNKNOWN = (
    "Nothing is known of the time after {made}: erase again what was erased, and make new keys."
)
_OLD_SETTINGS = "Later changes of settings are unknown, so those of the backup hold."
_OLD_RETENTION = (
    " They keep records for {days:g} days. If that was raised, restore again with --retention-days."
)


def restore(
    backup: Path | str,
    path: Path | str,
    journal_file: Path | str | None,
    store_url: str | None = None,
    recovery_key: str | None = None,
    retention_days: float | None = None,
) -> dict[str, Any]:
    """Make a new gallery, and repeat in it what the old one's journal has since the backup.

    Args:
        backup: What `Gallery.back_up` wrote.
        path: A new folder or URI.
        journal_file: The old gallery's journal. With None, erased tracks come back, all keys are
            revoked, the gallery's budgets count as spent, and it carries a warning for good.
        store_url: An empty database, in place of SQLite in the folder.
        recovery_key: Is needed where this machine lacks the secret.
        retention_days: A longer period than the last one known.

    Returns:
        How many `records` were restored, what the journal changed, and any `warnings`.

    Raises:
        InputError: The backup, the journal or the key does not fit, or `path` is taken.
    """
    backup = Path(backup).expanduser()
    document = read_versioned(backup / "backup.json", "backup", backups.FORMAT_VERSION)
    store_url = store_url and absolute_store_url(store_url)
    home = free_home(path, store_url)
    stated = document["gallery"] | {"id": document.get("id", "")}
    original = open_store(Folder(backup), stated, recovery_key, untouched=True)
    if not isinstance(home, Folder) and secret.stays_in_folder(original.vault):
        raise InputError(
            f"This gallery's secret is in its folder. {secret.MOVE_IT} Back it up anew."
        )
    old_home, keyring = _home_of(journal_file) if journal_file else None, original.keyring
    warnings = [(_LOST if journal_file else _UNKNOWN).format(**document)]
    with closing(original), home.creating() as staged:
        keyring.folders = [
            h.path for h in (staged, old_home, Folder(backup)) if isinstance(h, Folder)
        ]
        store, old = store_of(staged, store_url, keyring), settings_file.held(original, store_url)
        backups.copy_models(Folder(backup), staged, old.models)
        if journal_file:
            _copy_journal(journal_file, original, store)
        with closing(store), store.creating() as db:
            backups.copy_tables(original, store, db)
            replayed = recovery.replay(store, db)
            config, revision = _latest_settings(store, store_url, old_home)
            unknown = not journal_file or (document["format_version"] < 3 and not revision)
            if retention_days is not None:
                config = _with_retention(config, retention_days)
            elif unknown and store.revision == original.revision:
                days = config.policy.retention_days
                warnings.append(_OLD_SETTINGS + (_OLD_RETENTION.format(days=days) if days else ""))
            config = _with_models_in_reach(config, old, staged, old_home, warnings)
            _save(store, db, config, revision)
            if not journal_file:
                _assume_the_worst(StoredGallery(staged, config, store), db, document["made"])
            facts = {"backup_made": document["made"], "with_journal": bool(journal_file)}
            audit.log(store, db, audit.OPERATOR, "restore", **facts)
            keyring.keep(store.vault, keyring.line_of(store.vault.secret))
            settings_file.write(staged, store, store_url)
        if journal_file and isinstance(home, Folder) and isinstance(old_home, Folder):
            warnings += _keep_link(Path(journal_file), document, store.journal.path)
    gallery = StoredGallery.open(path)
    with closing(gallery.store):
        gallery.store.scrub()
        if gallery.store.vault.resealing:
            sealing.seal(gallery)
        clean_up(gallery)
        if secret.stays_in_folder(gallery.store.vault):
            warnings.append(f"The secret is in the gallery's folder. {secret.MOVE_IT}")
        counts = {"records": records.count_unexpired(gallery), "warnings": warnings}
        return facts | asdict(replayed) | counts


def _home_of(journal_file: Path | str) -> Home:
    kind = Objects(str(journal_file)) if is_uri(journal_file) else Path(journal_file)
    return home_at(str(kind.parent))


def _copy_journal(file: Path | str, original: Store, store: Store) -> None:
    if is_uri(file):
        given = _home_of(file).journal(original.keyed_hash)
    else:
        given = journal.Journal(Path(file), original.keyed_hash)
    try:
        given.copy_to(store.journal.path)
    except (DamageError, OSError):
        raise InputError(f"Cannot read the journal {file}. Check that it is there.") from None
    with original.read() as db:
        last = journal.last_line(db)
    if not given.continues(last):
        raise InputError(
            f"{file} is older than the backup, or another gallery's. Give the latest journal."
        )


def _latest_settings(
    store: Store, store_url: str | None, old_home: Home | None
) -> tuple[GalleryConfig, int]:
    """Return them, and the revision of the old `gallery.json` if that is there and signed.

    Earlier releases kept no settings in the journal, so that file may be newer.
    """
    held = settings_file.held(store, store_url)
    with suppress(InputError):
        if old_home and settings_file.is_signed(store, found := settings_file.read(old_home)):
            stated = settings_file.stated(found).model_copy(update={"store_url": store_url})
            return stated if found["revision"] > store.revision else held, found["revision"]
    return held, 0


def _with_retention(config: GalleryConfig, days: float) -> GalleryConfig:
    if days < (config.policy.retention_days or float("inf")):
        raise InputError(
            "A restore can only lengthen the retention period. To shorten it, use `cityguard "
            "gallery configure` afterwards, which shows what that would erase."
        )
    policy = Policy.checked(**config.policy.model_dump() | {"retention_days": days})
    return config.model_copy(update={"policy": policy})


def _with_models_in_reach(
    config: GalleryConfig,
    old: GalleryConfig,
    folder: Folder,
    old_home: Home | None,
    warnings: list[str],
) -> GalleryConfig:
    """Take a model that is newer than the backup from the old gallery, if that still has it."""
    current, held = config.models[0], {model.number: model for model in old.models}
    if current.number not in held:
        with suppress(InputError):
            if old_home and integrity.is_intact(old_home, current):
                backups.copy_models(old_home, folder, [current])
                held[current.number] = current
    if current.number not in held:
        warnings.append(
            f"The gallery was upgraded after the backup, to the model {current.fingerprint:.12}, "
            "whose files are not beside the journal. It has the backup's model until you run "
            "`cityguard gallery upgrade` again."
        )
    first = held.pop(current.number if current.number in held else old.model_number)
    return config.with_models(first, *held.values())


def _save(store: Store, db: Connection, config: GalleryConfig, after: int) -> None:
    """Store these settings, under the newest secret even if the journal does not name it."""
    vault = replace(store.vault, settings=config.protected())
    if (newest := store.keyring.line_of(vault.secret)[0]) != vault.secret:
        vault = vault.rotated(newest) if vault.generation else replace(vault, secret=newest)
    store.save(db, vault, after)
    store.refresh(db)


def _assume_the_worst(gallery: StoredGallery, db: Connection, since: str) -> None:
    key_rows.revoke(db)
    flow_budget.charge_the_past(db, gallery.policy.flow_budget)
    if (vectors := vector_account(gallery)).budget:
        ledger.set_entries(db, {vectors.name: ledger.Entry(vectors.budget)})
    db.execute(schema.journal.update().values(length=0, last_line=b"", unknown_since=since))


def _keep_link(given: Path, document: dict[str, Any], own: Path) -> list[str]:
    """Leave a journal that was a link's target where it is, for the new gallery alone."""
    target, noted = given.resolve(), document.get("journal_link")
    if not (given.is_symlink() or (noted and str(target) == document["journal"])):
        return []
    notes = []
    for link in dict.fromkeys(each.absolute() for each in (given, Path(noted or given))):
        of_a_gallery = (link.parent / "gallery.json").is_file()
        if of_a_gallery and link.is_symlink() and link.resolve() == target:
            copy = target.with_name(f"{target.name}.old-{secrets.token_hex(4)}")
            with atomic(copy, like=target) as scratch:
                shutil.copyfile(target, scratch)
            with atomic(link) as scratch:
                scratch.symlink_to(copy)
            notes.append(
                f"{target} is now the restored gallery's journal. Two galleries cannot share one, "
                f"so {link} now links to the copy {copy}."
            )
    own.unlink()
    own.symlink_to(target)
    return notes
