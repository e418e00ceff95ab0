"""`gallery.json`: a signed, readable copy of the settings that the store holds."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cityguard_ray.files import read_versioned, write_json
from cityguard_ray.gallery import leftovers
from cityguard_ray.gallery.config import GalleryConfig
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.gallery.store.vault import DamageError
from cityguard_ray.settings import flatten

FORMAT_VERSION = 3
_NOT_SETTINGS = ("format_version", "revision", "signature")


def read(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / "gallery.json", "gallery", FORMAT_VERSION)


def stated(document: dict[str, Any]) -> GalleryConfig:
    return GalleryConfig.checked(**{n: v for n, v in document.items() if n not in _NOT_SETTINGS})


def held(store: Store, store_url: str | None) -> GalleryConfig:
    return GalleryConfig.checked(**store.vault.settings, store_url=store_url)


def write(folder: Path, store: Store, store_url: str | None) -> None:
    document = {"format_version": FORMAT_VERSION, "revision": store.revision}
    document |= held(store, store_url).model_dump(mode="json")
    with leftovers.in_use(folder):
        write_json(folder / "gallery.json", document | {"signature": _signature(store, document)})


def reconcile(folder: Path, store: Store) -> dict[str, Any] | None:
    """Refuse an edited file, and renew one that a kill left behind the store.

    Returns the file's document if that is the newer, since the store was rolled back.
    """
    document = read(folder)
    store.refresh()
    config = stated(document)
    ours, theirs = (dict(flatten(c.protected())) for c in (held(store, None), config))
    if ours == theirs and document["format_version"] == FORMAT_VERSION:
        return None
    if ours != theirs:
        if document.get("signature") != _signature(store, document):
            name = next(name for name in ours | theirs if ours.get(name) != theirs.get(name))
            raise DamageError(
                f"{folder / 'gallery.json'} was edited: {name} is {theirs.get(name)!s:.60} there, "
                f"and {ours.get(name)!s:.60} in the store. Put it back with `cityguard gallery "
                "repair`, and change settings with `cityguard gallery configure`."
            )
        if document["revision"] > store.revision:
            return document
    if not store.read_only:
        with suppress(PermissionError):
            write(folder, store, config.store_url)
    return None


def _signature(store: Store, document: dict[str, Any]) -> str:
    signed = {n: v for n, v in document.items() if n not in ("signature", "store_url")}
    return store.keyed_hash("settings", json.dumps(signed, sort_keys=True))
