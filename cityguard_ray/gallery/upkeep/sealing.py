"""Seal a gallery, and change its key. Either may be killed, and is then run again.

The new key is stored first, beside the old one, and every writer takes it up at once. Then the
rows are sealed anew in short transactions, the files are rewritten, and the old key is forgotten.
"""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Column, Connection, Table, bindparam, select

from cityguard_ray.errors import InputError
from cityguard_ray.gallery import settings_file
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.homes import Folder
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.gallery.store.secrets import recovery_key, secret
from cityguard_ray.gallery.store.secrets.vault import Vault
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.tables import rows, vectors
from cityguard_ray.progress import OnProgress, Progress, silent

_BATCH = 800
Reseal = Callable[[Store, Connection, Sequence[Any]], None]


def seal(
    gallery: StoredGallery,
    rotate: bool = False,
    actor: str = audit.OPERATOR,
    on_progress: OnProgress = silent,
) -> bool:
    """Seal, and tell whether there was anything to do. To `rotate` is to take a new secret too."""
    store = gallery.store
    with store.write() as db:
        vault = store.vault
        if vault.generation and not (vault.resealing or rotate):
            return False
        if rotate:
            _take_secret(gallery, db, vault.rotated(secret.successor(vault)))
        elif not vault.generation:
            store.save(db, vault.rotated(vault.secret))
        audit.log(store, db, actor, "seal", step="begun", rotated=rotate)
    _reseal(gallery, actor, on_progress)
    return True


def move_secret(
    gallery: StoredGallery, actor: str = audit.OPERATOR, on_progress: OnProgress = silent
) -> str:
    """Seal anew under a secret that is kept outside the folder, and return a new recovery key.

    The old secret will not do, since every earlier copy of the folder and every backup has it.
    """
    store, (key, public) = gallery.store, recovery_key.new()
    folder = gallery.home.path if isinstance(gallery.home, Folder) else None
    if folder and folder.stat().st_uid != os.geteuid() and not secret.kept_apart():
        raise InputError(
            f"{folder} is another user's, who could not read a secret in your configuration "
            f"folder. Run this as that user, or name a file in {secret.VARIABLE}."
        )
    with store.write() as db:
        rotated = store.vault.rotated(secret.successor(store.vault))
        _take_secret(gallery, db, replace(rotated, recovery=public))
        audit.log(store, db, actor, "seal", step="begun", rotated=True, moved=True)
    _reseal(gallery, actor, on_progress)
    if folder and (folder / "secret").resolve() != store.keyring.file_for(store.vault).resolve():
        (folder / "secret").unlink(missing_ok=True)
    return key


def _take_secret(gallery: StoredGallery, db: Connection, vault: Vault) -> None:
    """Keep the old secrets too: they open older backups, and the store until this commits."""
    store, keyring = gallery.store, gallery.store.keyring
    keyring.keep(vault, keyring.line_of(store.vault.secret), like=next(iter(keyring.folders), None))
    store.save(db, vault)


def _reseal(gallery: StoredGallery, actor: str, on_progress: OnProgress) -> None:
    store = gallery.store
    store.refresh()
    generation = store.vault.generation
    for key, reseal in _TABLES:
        on_progress(Progress(f"Sealing the {key.table.name}"))
        _sweep(store, key, reseal)
    gallery.home.discard_snapshots()
    on_progress(Progress("Rewriting the store's files"))
    store.compact()
    if not store.scrub():
        raise StoreUnavailableError(
            "All is sealed, but a reader such as a backup holds the old pages. Run this again."
        )
    with store.write() as db:
        if store.vault.generation == generation:  # Otherwise a later rotation will finish it.
            store.save(db, store.vault.finished())
            audit.log(store, db, actor, "seal", step="finished")
    settings_file.reconcile(gallery.home, store)


def _sweep(store: Store, key: Column, reseal: Reseal) -> None:
    pending = select(key).order_by(key).limit(_BATCH)
    while True:
        with store.read() as db:
            stale = key.table.c.generation < store.vault.generation
            found = db.scalars(pending.where(stale)).all()
        if not found:
            return
        started = time.monotonic()
        with store.write() as db:
            reseal(store, db, found)
        time.sleep(time.monotonic() - started)  # Searches need a gap to get SQLite's lock.
        pending = select(key).where(key > found[-1]).order_by(key).limit(_BATCH)


def _update(db: Connection, key: Column, changes: dict[Any, dict[str, Any]]) -> None:
    if changes:
        values = [{"at": at, **change} for at, change in changes.items()]
        db.execute(key.table.update().where(key == bindparam("at")), values)


def _records(store: Store, db: Connection, numbers: Sequence[int]) -> None:
    if found := rows.numbered(store, db, numbers, with_vectors=True):
        vault = store.vault
        vectors.overwrite(db, {r.slot: rows.sealed_vector(vault, r) for r in found})
        details = {record.sequence: rows.sealed_details(vault, record) for record in found}
        _update(db, schema.records.c.sequence, details)


def _audit(store: Store, db: Connection, ids: Sequence[int]) -> None:
    found = db.execute(select(schema.audit).where(schema.audit.c.id.in_(ids))).mappings().all()
    sealed = (audit.sealed(store.vault, audit.opened(store, row)) for row in found)
    changed = ("purpose", "detail", "generation")
    _update(db, schema.audit.c.id, {row["id"]: {n: row[n] for n in changed} for row in sealed})


def _payloads(table: Table, store: Store, db: Connection, digests: Sequence[str]) -> None:
    vault, changes = store.vault, {}
    for row in db.execute(select(table).where(table.c.digest.in_(digests))).all():
        plain = store.unseal(row.generation, row.payload, context := row.digest.encode())
        changes[row.digest] = {
            "payload": vault.seal(plain, context),
            "generation": vault.generation,
        }
    _update(db, table.c.digest, changes)


_WITH_PAYLOADS = (
    schema.cameras,
    schema.replies,
    schema.recordings,
    schema.camera_status,
    schema.flow_tables,
)
_TABLES: list[tuple[Column, Reseal]] = [
    (schema.records.c.sequence, _records),
    (schema.audit.c.id, _audit),
    *((table.c.digest, partial(_payloads, table)) for table in _WITH_PAYLOADS),
]
