"""Open a gallery's home, store and settings."""

import socket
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
from cityguard_ray.gallery import settings_file
from cityguard_ray.gallery.config import CHANGEABLE, GalleryConfig, Policy
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.homes import Folder, Home, home_at
from cityguard_ray.gallery.store import databases, migration, schema
from cityguard_ray.gallery.store.clock import DAY
from cityguard_ray.gallery.store.journals import recovery
from cityguard_ray.gallery.store.secrets import recovery_key, secret
from cityguard_ray.gallery.store.secrets.secret import Keyring
from cityguard_ray.gallery.store.secrets.vault import Vault
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.runtime import leftovers


@dataclass(eq=False)
class StoredGallery:
    """`config` follows the store, whichever process changes it."""

    home: Home
    config: GalleryConfig
    store: Store

    def __post_init__(self) -> None:
        self.store.watchers.append(self._take_settings)
        self._take_settings()

    @property
    def path(self) -> Path | str:
        """Name the gallery's folder, or its URI."""
        return self.home.path if isinstance(self.home, Folder) else str(self.home)

    @property
    def policy(self) -> Policy:
        return self.config.policy

    @property
    def sealed(self) -> bool:
        return 0 not in self.store.vault.keys

    @property
    def recovery_key(self) -> str | None:
        """Return the key that gives the secret back.

        Only the object that made the gallery has it.
        """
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
        home, (key, public) = free_home(path, config.store_url), recovery_key.new()
        with home.creating() as staged:
            store = store_of(staged, config.store_url, Keyring([staged.path]))
            if model_folder:
                staged.copy_model(Path(model_folder).expanduser(), config.models[0].folder)
            vault = Vault.new(secret.first(), config.protected(), sealed, public)
            with closing(store), store.creating() as db:
                store.initialise(db, vault)
                db.execute(schema.journal.insert())
                db.execute(schema.audit_start.insert())
                db.execute(schema.retention.insert().values(trusted=time.time()))
                end = {"entries": 0, "head": "", "signature": store.keyed_hash("seal", 0, "")}
                db.execute(schema.audit_end.insert().values(**end))
                audit.log(store, db, audit.OPERATOR, "create", policy=config.policy.model_dump())
                settings_file.write(staged, store, config.store_url)
                store.keyring.keep(vault)
        (gallery := cls.open(path)).store.keyring.recovery_key = key
        return gallery

    @classmethod
    def open(cls, path: Path | str) -> Self:
        home = home_at(path)
        store = open_store(home, document := settings_file.read(home))
        config = settings_file.held(store, settings_file.store_url(document, store.keyring))
        gallery = cls(home, config, store)
        gallery.catch_up()
        home.clear_leftovers()
        return gallery

    def catch_up(self) -> None:
        """See that no older database, and no edit, has undone a charge, erasure or setting."""
        if recovery.catch_up(self.store):
            self.home.discard_snapshots()
        if newer := settings_file.reconcile(self.home, self.store):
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
            self.home.discard_snapshots()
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
            settings_file.write(self.home, self.store, self.config.store_url)

    def _take_settings(self) -> None:
        self.config = settings_file.held(self.store, self.config.store_url)


def free_home(path: Path | str, store_url: str | None) -> Home:
    """Return the home for a new gallery, unless it is taken or cannot have this store."""
    home = home_at(path)
    if not isinstance(home, Folder) and not (store_url or "").startswith("postgres"):
        raise InputError(
            f"A gallery at a URI such as {home} needs PostgreSQL. Give `store_url=...`."
        )
    home.require_free()
    return home


def store_of(home: Home, store_url: str | None, keyring: Keyring) -> Store:
    """Connect to a gallery's store, which need not have any tables yet."""
    own = URL.create("sqlite", database=home.place_of("store.sqlite"))
    store = Store(databases.store_url(store_url) if store_url else own, keyring, home.journal)
    if store_url and isinstance(home, Folder):
        store.journal.writer = f"{socket.gethostname()}:{home}"
    return store


def open_store(
    home: Home, document: dict[str, Any], recovery_key: str | None = None, untouched: bool = False
) -> Store:
    """Open the store that `document`, as in `gallery.json`, describes.

    An older one is migrated: in a temporary copy if it is read-only or to stay `untouched`.
    """
    folders = [home.path] if isinstance(home, Folder) else []
    keyring = Keyring(folders, Path(str(document.get("id", ""))).name, recovery_key)
    store = store_of(home, settings_file.store_url(document, keyring), keyring)
    file = store.database.file if isinstance(store.database, databases.Sqlite) else None
    if file and not file.is_file():
        raise InputError(f"The store {file} is missing. Use `gallery restore`.")
    with store.read() as db:
        outdated = store.version(db) < schema.VERSION
    if outdated and file and (untouched or store.read_only):
        return _migrated_copy(store, settings_file.stated(document))
    if outdated:
        migration.migrate(store, settings_file.stated(document))
        home.discard_snapshots()
    store.refresh()
    return store


def absolute_store_url(text: str) -> str:
    return databases.store_url(text).render_as_string(hide_password=False)


def _migrated_copy(original: Store, config: GalleryConfig) -> Store:
    claim = leftovers.claim_temporary()
    copy = store_of(Folder(claim.folder), None, original.keyring)
    file = claim.folder / "store.sqlite"
    weakref.finalize(copy, claim.remove)
    with closing(original), original.read() as source, closing(sqlite3.connect(file)) as target:
        source.connection.backup(target)
    migration.migrate(copy, config)
    if original.journal.path.exists():
        copy.journal.path = original.journal.path
    copy.read_only = True
    return copy
