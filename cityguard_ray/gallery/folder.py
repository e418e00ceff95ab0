"""A gallery's folder: `gallery.json`, `secret`, `model/` and, by default, `store.sqlite`."""

import os
import secrets
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from sqlalchemy import URL, exc, make_url

from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic, read_text, read_versioned, require_free, write_json
from cityguard_ray.gallery import audit
from cityguard_ray.gallery.config import GalleryConfig, Policy
from cityguard_ray.gallery.store import Store
from cityguard_ray.privacy.mechanisms import Mechanism

FORMAT_VERSION = 1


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
    def create(cls, path: Path, config: GalleryConfig, model_folder: Path | None = None) -> Self:
        """The model is copied in, so the gallery outlives the run that trained it."""
        require_free(path)
        secret = secrets.token_bytes(32)
        with atomic(path) as scratch:
            scratch.mkdir(mode=0o700)
            (scratch / "secret").touch(mode=0o600)
            (scratch / "secret").write_text(secret.hex())
            document = {"format_version": FORMAT_VERSION, **config.model_dump(mode="json")}
            write_json(scratch / "gallery.json", document)
            if model_folder:
                (scratch / "model").mkdir()
                for file in filter(Path.is_file, model_folder.iterdir()):
                    shutil.copyfile(file, scratch / "model" / file.name)
            store = Store(_store_url(scratch, config), secret)
            store.initialise()
            with store.write() as db:
                audit.log(store, db, audit.OPERATOR, "create", policy=config.policy.model_dump())
            store.close()
        return cls.open(path)

    @classmethod
    def open(cls, path: Path | str) -> Self:
        folder = Path(path).expanduser().absolute()
        document = read_versioned(folder / "gallery.json", "gallery", FORMAT_VERSION)
        del document["format_version"]
        config = GalleryConfig.checked(**document)
        secret_file = Path(os.environ.get("CITYGUARD_SECRET_FILE") or folder / "secret")
        url = _store_url(folder, config)
        if not Path(url.database or "").is_file():
            raise InputError(f"The gallery's store, {url.database}, is missing. Restore it.")
        try:
            secret = bytes.fromhex(read_text(secret_file))
        except ValueError as error:
            raise InputError(f"The secret in {secret_file} is unusable. {error}") from None
        store = Store(url, secret)
        store.check()
        return cls(folder, config, store)


def absolute_store_url(text: str) -> str:
    try:
        url = make_url(text)
    except exc.ArgumentError:
        url = None
    if url is None or url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError("--store takes an SQLite file, written as sqlite:///PATH.")
    return url.set(database=os.path.abspath(str(url.database))).render_as_string()


def _store_url(folder: Path, config: GalleryConfig) -> URL:
    if config.store_url:
        return make_url(config.store_url)
    return URL.create("sqlite", database=str(folder / "store.sqlite"))
