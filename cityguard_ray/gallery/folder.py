"""A gallery's folder: `gallery.json`, `secret`, `journal`, `model/`, and by default its store."""

import os
import secrets
import shutil
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL

from cityguard_ray.errors import InputError, some_of
from cityguard_ray.files import atomic, read_text, read_versioned, require_free, write_json
from cityguard_ray.gallery.config import CHANGEABLE, GalleryConfig, Policy
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.search import snapshots
from cityguard_ray.gallery.store import databases, recovery
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.privacy.mechanisms import Mechanism

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Gallery:
    path: Path
    config: GalleryConfig
    store: Store

    @property
    def policy(self) -> Policy:
        return self.config.policy

    @cached_property
    def mechanism(self) -> Mechanism:
        return self.policy.record_mechanism(self.config.dim)

    @cached_property
    def query_mechanism(self) -> Mechanism | None:
        return self.policy.query_mechanism(self.config.dim)

    @classmethod
    def create(
        cls, path: Path | str, config: GalleryConfig, model_folder: Path | str | None = None
    ) -> Self:
        """The model is copied in, so the gallery outlives the run that trained it."""
        require_free(path := Path(path).expanduser())
        model = Path(model_folder).expanduser() if model_folder else None
        with atomic(path) as scratch:
            store = lay_out(scratch, config, secrets.token_bytes(32), model)
            with closing(store), store.creating() as db:
                store.initialise(db)
                audit.log(store, db, audit.OPERATOR, "create", policy=config.policy.model_dump())
        return cls.open(path)

    @classmethod
    def open(cls, path: Path | str) -> Self:
        folder = Path(path).expanduser().absolute()
        document = read_versioned(folder / "gallery.json", "gallery", FORMAT_VERSION)
        del document["format_version"]
        config = GalleryConfig.checked(**document)
        gallery = cls(folder, config, open_store(folder, config, read_secret(folder)))
        gallery.catch_up()
        return gallery

    def catch_up(self) -> None:
        """Make sure that no charge, erasure or revocation was undone by an older database."""
        if recovery.catch_up(self.store, self.config.dim):
            snapshots.discard_all(self.path)

    def configured(self, **changes: Any) -> Self:
        """Change settings that no guarantee rests on. A service takes them at its next start."""
        if fixed := changes.keys() - set(CHANGEABLE):
            raise InputError(f"{some_of(sorted(fixed))} cannot change. Create a new gallery.")
        policy = Policy.checked(**self.policy.model_dump() | changes)
        config = self.config.model_copy(update={"policy": policy})
        with self.store.write() as db:
            audit.log(self.store, db, audit.OPERATOR, "configure", **changes)
        _write_config(self.path, config)
        if policy.shards != self.policy.shards:
            snapshots.discard_all(self.path)
        return replace(self, config=config)


def lay_out(folder: Path, config: GalleryConfig, secret: bytes, model_folder: Path | None) -> Store:
    """Write a new folder's files. The store that is returned has no tables yet."""
    folder.mkdir(mode=0o700)
    for name in ("secret", "journal"):
        (folder / name).touch(mode=0o600)
    (folder / "secret").write_text(secret.hex())
    _write_config(folder, config)
    if model_folder:
        (folder / "model").mkdir()
        for file in filter(Path.is_file, model_folder.iterdir()):
            shutil.copyfile(file, folder / "model" / file.name)
    return Store(_store_url(folder, config), secret, folder / "journal")


def open_store(folder: Path, config: GalleryConfig, secret: bytes) -> Store:
    store = Store(_store_url(folder, config), secret, folder / "journal")
    if isinstance(store.database, databases.Sqlite) and not store.database.file.is_file():
        raise InputError(f"The store {store.database.file} is missing. Use `gallery restore`.")
    store.check()
    return store


def read_secret(folder: Path) -> bytes:
    file = Path(os.environ.get("CITYGUARD_SECRET_FILE") or folder / "secret")
    try:
        return bytes.fromhex(read_text(file))
    except ValueError as error:
        raise InputError(f"The secret in {file} is unusable. {error}") from None


def absolute_store_url(text: str) -> str:
    return databases.store_url(text).render_as_string(hide_password=False)


def _write_config(folder: Path, config: GalleryConfig) -> None:
    document = {"format_version": FORMAT_VERSION, **config.model_dump(mode="json")}
    write_json(folder / "gallery.json", document)


def _store_url(folder: Path, config: GalleryConfig) -> URL:
    if config.store_url:
        return databases.store_url(config.store_url)
    return URL.create("sqlite", database=str(folder / "store.sqlite"))
