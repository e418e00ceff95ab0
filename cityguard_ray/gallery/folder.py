"""A gallery's folder: `gallery.json`, `journal`, its models, and by default its store."""

import os
import shutil
import sqlite3
import time
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection

from cityguard_ray.errors import InputError, some_of
from cityguard_ray.files import atomic, require_free
from cityguard_ray.gallery import settings_file
from cityguard_ray.gallery.config import CHANGEABLE, GalleryConfig, Policy
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.search import snapshots
from cityguard_ray.gallery.store import databases, migration, recovery, recovery_key, schema, secret
from cityguard_ray.gallery.store.clock import DAY
from cityguard_ray.gallery.store.secret import Keyring
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.vault import Vault
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.runtime import leftovers


@dataclass(eq=False)
class Gallery:
    """`config` follows the store, whichever process changes it."""

    path: Path
    config: GalleryConfig
    store: Store

    def __post_init__(self) -> None:
        self.store.watchers.append(self._take_settings)
        self._take_settings()

    @property
    def policy(self) -> Policy:
        return self.config.policy

    @property
    def sealed(self) -> bool:
        return 0 not in self.store.vault.keys

    @property
    def recovery_key(self) -> str | None:
        """The key that gives the secret back. Only the object that made the gallery has it."""
        return self.store.keyring.recovery_key

    @property
    def mechanism(self) -> Mechanism:
        return self.policy.record_mechanism(self.config.dim)

    @property
    def query_mechanism(self) -> Mechanism | None:
        return self.policy.query_mechanism(self.config.dim)

    @property
    def retention_cutoff(self) -> float:
        """A record whose age runs from an earlier time has expired."""
        days = self.policy.retention_days
        return -float("inf") if days is None else max(time.time() - days * DAY, -1e10)

    @classmethod
    def create(
        cls,
        path: Path | str,
        config: GalleryConfig,
        model_folder: Path | str | None = None,
        *,
        sealed: bool = True,
    ) -> Self:
        """The model is copied in, so the gallery outlives the run that trained it."""
        require_free(path := Path(path).expanduser())
        key, public = recovery_key.new()
        with atomic(path) as scratch:
            store = lay_out(scratch, config.store_url, Keyring([scratch]))
            if model_folder:
                copy_model(Path(model_folder).expanduser(), scratch / config.models[0].folder)
            vault = Vault.new(secret.first(), config.protected(), sealed, public)
            with closing(store), store.creating() as db:
                store.initialise(db, vault)
                db.execute(schema.journal.insert())
                db.execute(schema.audit_start.insert())
                db.execute(schema.retention.insert().values(trusted=time.time()))
                end = {"entries": 0, "head": "", "signature": store.keyed_hash("seal", 0, "")}
                db.execute(schema.audit_end.insert().values(**end))
                audit.log(store, db, audit.OPERATOR, "create", policy=config.policy.model_dump())
                settings_file.write(scratch, store, config.store_url)
                store.keyring.keep(vault)
        (gallery := cls.open(path)).store.keyring.recovery_key = key
        return gallery

    @classmethod
    def open(cls, path: Path | str) -> Self:
        folder = Path(path).expanduser().absolute()
        store = open_store(folder, document := settings_file.read(folder))
        config = settings_file.held(store, settings_file.store_url(document, store.keyring))
        gallery = cls(folder, config, store)
        gallery.catch_up()
        leftovers.clear_own(folder)
        snapshots.clear_leftovers(folder)
        return gallery

    def catch_up(self) -> None:
        """See that no older database, and no edit, has undone a charge, erasure or setting."""
        if recovery.catch_up(self.store):
            snapshots.discard_all(self.path)
        if newer := settings_file.reconcile(self.path, self.store):
            config, after = settings_file.stated(newer), newer["revision"]
            self.change(lambda *_: config, audit.Entry(audit.OPERATOR, "rollback"), after)

    def configured(self, *, actor: str = audit.OPERATOR, **changes: Any) -> Self:
        """Change settings that no ε rests on."""
        if fixed := changes.keys() - set(CHANGEABLE):
            raise InputError(f"{some_of(sorted(fixed))} cannot change. Create a new gallery.")
        terms = {name: value for name, value in changes.items() if name != "camera_map"}
        shards = self.policy.shards

        def changed(config: GalleryConfig, _: Connection) -> GalleryConfig:
            policy = Policy.checked(**config.policy.model_dump() | terms)
            camera_map = changes.get("camera_map", config.camera_map)
            return GalleryConfig.checked(**dict(config, policy=policy, camera_map=camera_map))

        detail = {name: "none" if value is None else value for name, value in terms.items()}
        if "camera_map" in changes:
            detail["cameras"] = len(getattr(changes["camera_map"], "cameras", ()))
        self.change(changed, audit.Entry(actor, "configure", detail=detail))
        if self.policy.shards != shards:
            snapshots.discard_all(self.path)
        return self

    def change(
        self,
        changed: Callable[[GalleryConfig, Connection], GalleryConfig | None],
        entry: audit.Entry,
        after: int = 0,
    ) -> None:
        """Store and log what `changed` makes of the latest settings, unless that is None."""
        with self.store.write() as db:
            if (config := changed(self.config, db)) is None:
                return
            self.store.save(db, replace(self.store.vault, settings=config.protected()), after)
            audit.append(self.store, db, [entry])
        self.store.refresh()
        with suppress(OSError):  # The change has been made, and the next opening renews the file.
            settings_file.write(self.path, self.store, self.config.store_url)

    def _take_settings(self) -> None:
        self.config = settings_file.held(self.store, self.config.store_url)


def lay_out(folder: Path, store_url: str | None, keyring: Keyring) -> Store:
    """Begin a new folder. The store that is returned has no tables yet."""
    folder.mkdir(mode=0o700)
    (folder / "journal").touch(mode=0o600)
    return _store_of(folder, store_url, keyring)


def copy_model(source: Path, target: Path) -> None:
    target.mkdir()
    for file in filter(Path.is_file, source.iterdir()):
        shutil.copyfile(file, target / file.name)


def _store_of(folder: Path, store_url: str | None, keyring: Keyring) -> Store:
    default = URL.create("sqlite", database=str(folder.absolute() / "store.sqlite"))
    url = databases.store_url(store_url) if store_url else default
    store = Store(url, keyring, folder / "journal")
    store.read_only |= store.journal.path.exists() and not os.access(store.journal.path, os.W_OK)
    return store


def open_store(
    folder: Path, document: dict[str, Any], recovery_key: str | None = None, untouched: bool = False
) -> Store:
    """Open the store that `document`, as in `gallery.json`, describes.

    An older one is migrated: in a temporary copy if it is read-only or to stay `untouched`.
    """
    keyring = Keyring([folder], Path(str(document.get("id", ""))).name, recovery_key)
    store = _store_of(folder, settings_file.store_url(document, keyring), keyring)
    file = store.database.file if isinstance(store.database, databases.Sqlite) else None
    if file and not file.is_file():
        raise InputError(f"The store {file} is missing. Use `gallery restore`.")
    with store.read() as db:
        outdated = store.version(db) < schema.VERSION
    if outdated and file and (untouched or store.read_only):
        return _migrated_copy(store, settings_file.stated(document))
    if outdated:
        migration.migrate(store, settings_file.stated(document))
        snapshots.discard_all(folder)
    store.refresh()
    return store


def absolute_store_url(text: str) -> str:
    return databases.store_url(text).render_as_string(hide_password=False)


def _migrated_copy(original: Store, config: GalleryConfig) -> Store:
    claim = leftovers.claim_temporary()
    copy, file = _store_of(claim.folder, None, original.keyring), claim.folder / "store.sqlite"
    weakref.finalize(copy, claim.remove)
    with closing(original), original.read() as source, closing(sqlite3.connect(file)) as target:
        source.connection.backup(target)
    migration.migrate(copy, config)
    if original.journal.path.exists():
        copy.journal.path = original.journal.path
    copy.read_only = True
    return copy
