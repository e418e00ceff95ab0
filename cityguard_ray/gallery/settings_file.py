"""`gallery.json` is a signed, readable copy of the settings that the store holds.

A password of the store's URL is kept beside the URL, sealed under the secret and bound to that URL.
"""

import json
from contextlib import suppress
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from cityguard_ray.gallery.config import GalleryConfig
from cityguard_ray.gallery.homes import Home
from cityguard_ray.gallery.store import databases
from cityguard_ray.gallery.store.secrets.secret import Keyring
from cityguard_ray.gallery.store.secrets.vault import DamageError, decrypt, derive, encrypt
from cityguard_ray.gallery.store.sql import Store
from cityguard_ray.settings import flatten

FORMAT_VERSION = 4
_NOT_SETTINGS = ("format_version", "revision", "id", "signature", "sealed_store_url")
_UNSIGNED = ("signature", "store_url", "sealed_store_url")


def read(home: Home) -> dict[str, Any]:
    return home.read_settings(FORMAT_VERSION)


def stated(document: dict[str, Any]) -> GalleryConfig:
    return GalleryConfig.checked(**{n: v for n, v in document.items() if n not in _NOT_SETTINGS})


def held(store: Store, store_url: str | None) -> GalleryConfig:
    return GalleryConfig.checked(**store.vault.settings, store_url=store_url)


def store_url(document: dict[str, Any], keyring: Keyring) -> str | None:
    """Return the store's URL with its password, unless the URL was edited since."""
    url = document.get("store_url")
    with suppress(KeyError, TypeError, ValueError):
        sealed = bytes.fromhex(document["sealed_store_url"])
        for secret in keyring.secrets():
            if whole := decrypt(_cipher(secret), sealed, str(url).encode()):
                return whole.decode()
    return url


def write(home: Home, store: Store, store_url: str | None) -> None:
    public, vault = store_url and databases.without_password(store_url), store.vault
    document = {
        "format_version": FORMAT_VERSION,
        "revision": store.revision,
        "id": vault.gallery_id,
    }
    document |= held(store, public).model_dump(mode="json")
    if store_url and public and public != store_url:
        sealed = encrypt(_cipher(vault.secret), store_url.encode(), public.encode())
        document["sealed_store_url"] = sealed.hex()
    document["signature"] = _signature(store, document)
    home.write_settings(document)


def is_signed(store: Store, document: dict[str, Any]) -> bool:
    return document.get("signature") == _signature(store, document)


def reconcile(home: Home, store: Store) -> dict[str, Any] | None:
    """Refuse an edited file, and renew one that is behind the store or shows a password.

    Returns the file's document if that is the newer, since the store was rolled back.
    """
    document = read(home)
    store.refresh()
    config = stated(document)
    ours, theirs = (dict(flatten(c.protected())) for c in (held(store, None), config))
    if ours != theirs:
        if not is_signed(store, document):
            name = next(name for name in ours | theirs if ours.get(name) != theirs.get(name))
            raise DamageError(
                f"{home.place_of('gallery.json')} was edited: {name} is {theirs.get(name)!s:.60} "
                f"there, and {ours.get(name)!s:.60} in the store. Put it back with "
                "`cityguard gallery repair`, and change settings with `gallery configure`."
            )
        if document["revision"] > store.revision:
            return document
    elif (
        document["format_version"] == FORMAT_VERSION
        and document.get("revision") == store.revision
        and (not (url := config.store_url) or url == databases.without_password(url))
    ):
        return None
    if not store.read_only:
        with suppress(OSError):  # The store has the truth, and the next opening tries again.
            write(home, store, store_url(document, store.keyring))
    return None


def _cipher(secret: bytes) -> AESGCMSIV:
    return AESGCMSIV(derive(secret, b"store url"))


def _signature(store: Store, document: dict[str, Any]) -> str:
    signed = {n: v for n, v in document.items() if n not in _UNSIGNED}
    return store.keyed_hash("settings", json.dumps(signed, sort_keys=True))
