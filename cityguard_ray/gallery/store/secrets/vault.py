"""Seal values with a gallery's keys, binding each to the place where it is kept.

The cipher is AES-256-GCM-SIV. It derives a key of its own from each value's random nonce, so it
does not have GCM's limit of 2³² values for a key, which a busy audit log would reach.

The secret wraps a header, which holds the sealing key, the key of all digests, and the settings.
The digests' key is never replaced: the ledger knows erased tracks by their digests alone.
"""

import hmac
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.store.secrets import recovery_key

_NONCE = 12
Cipher = AESGCM | AESGCMSIV


class DamageError(InputError):
    """A gallery's files were edited, damaged or removed."""


class Header(NamedTuple):
    """The store and the journal keep a vault in this form."""

    gallery: str  # The gallery's id, which names its secret.
    revision: int
    wrapped_secret: str  # Under the recovery key. Empty if the gallery has none.
    body: str  # Under the secret.

    @classmethod
    def parsed(cls, text: str | bytes) -> Self:
        try:
            header = cls(*json.loads(text))
            bytes.fromhex(header.gallery + header.wrapped_secret + header.body)
        except (TypeError, ValueError):
            raise DamageError("The store's header is damaged. Use `gallery restore`.") from None
        return header

    @property
    def text(self) -> str:
        return json.dumps(self)


@dataclass(frozen=True)
class Vault:
    """`keys` are by generation. Generation 0 has no key, and stands for values that are plain.

    A generation is forgotten once its values are sealed anew. Its values are refused from then on,
    so that nobody can slip in a plain one.
    """

    secret: bytes = field(repr=False)
    digest_key: bytes = field(repr=False)
    keys: Mapping[int, bytes] = field(repr=False)
    settings: Mapping[str, Any]
    name_accounts: bool = False  # Whether the ledger has accounts of format 2, by name alone.
    resealing: bool = False  # Whether older generations still wait to be sealed anew.
    gcm_until: int = 0  # Generations up to this are format 3's, whose values are plain AES-GCM.
    recovery: str = ""  # The public half of the recovery key.

    @classmethod
    def new(cls, secret: bytes, settings: Mapping[str, Any], sealed: bool, recovery: str) -> Self:
        plain = cls(secret, os.urandom(32), {0: b""}, settings, recovery=recovery)
        return plain.rotated(secret).finished() if sealed else plain

    @cached_property
    def generation(self) -> int:
        return max(self.keys)

    @cached_property
    def gallery_id(self) -> str:
        return self.keyed_hash("id")[:20]

    def rotated(self, secret: bytes) -> Self:
        keys = {**self.keys, self.generation + 1: derive(secret, b"seal", salt=os.urandom(32))}
        return replace(self, secret=secret, keys=keys, resealing=True)

    def finished(self) -> Self:
        return replace(self, keys={self.generation: self.keys[self.generation]}, resealing=False)

    def opening(self, older: Self) -> Self:
        """Return this vault with the keys of an older one, whose values have come back."""
        keys = {**older.keys, **self.keys}
        return replace(self, keys=keys, resealing=self.resealing or len(keys) > len(self.keys))

    def keyed_hash(self, *parts: object) -> str:
        return hmac.digest(self.digest_key, json.dumps(parts).encode(), "sha256").hex()

    def seal(self, plain: bytes, context: bytes) -> bytes:
        cipher = self._ciphers[self.generation]
        return encrypt(cipher, plain, context) if cipher else plain

    def unseal(self, generation: int, blob: bytes, context: bytes) -> bytes:
        try:
            cipher = self._ciphers[generation]
            return cipher.decrypt(blob[:_NONCE], blob[_NONCE:], context) if cipher else blob
        except (InvalidTag, KeyError, TypeError, ValueError):
            raise DamageError(
                "A sealed value in the store was changed or moved. `cityguard gallery verify` "
                "finds it, and `cityguard gallery restore` mends it from a backup."
            ) from None

    def wrapped(self, revision: int) -> Header:
        keys = {generation: key.hex() for generation, key in self.keys.items()}
        fields = [self.digest_key.hex(), keys, self.settings, self.name_accounts]
        fields += [self.resealing, self.gcm_until, self.recovery]
        cipher = AESGCMSIV(derive(self.secret, b"header 4"))
        body = encrypt(cipher, json.dumps(fields).encode(), b"%d" % revision)
        wrapped = recovery_key.wrap(self.secret, self.recovery) if self.recovery else ""
        return Header(self.gallery_id, revision, wrapped, body.hex())

    @classmethod
    def unwrapped(cls, header: Header, secrets: Iterable[bytes]) -> Self | None:
        """Return None if none of the secrets opens it."""
        for secret in secrets:
            cipher = AESGCMSIV(derive(secret, b"header 4"))
            if plain := decrypt(cipher, bytes.fromhex(header.body), b"%d" % header.revision):
                return cls.parsed(secret, plain)
        return None

    @classmethod
    def parsed(cls, secret: bytes, plain: bytes) -> Self:
        digest_key, listed, *rest = json.loads(plain)
        keys = {int(generation): bytes.fromhex(key) for generation, key in listed.items()}
        return cls(secret, bytes.fromhex(digest_key), keys, *rest)

    @cached_property
    def _ciphers(self) -> dict[int, Cipher | None]:
        return {
            generation: (AESGCM if generation <= self.gcm_until else AESGCMSIV)(key)
            if key
            else None
            for generation, key in self.keys.items()
        }


def derive(secret: bytes, use: bytes, salt: bytes | None = None) -> bytes:
    return HKDF(SHA256(), 32, salt, b"cityguard " + use).derive(secret)


def encrypt(cipher: Cipher, plain: bytes, context: bytes) -> bytes:
    nonce = os.urandom(_NONCE)
    return nonce + cipher.encrypt(nonce, plain, context)


def decrypt(cipher: Cipher, blob: bytes, context: bytes) -> bytes | None:
    """Return None if the value was changed, or is of another key or context."""
    try:
        return cipher.decrypt(blob[:_NONCE], blob[_NONCE:], context)
    except (InvalidTag, ValueError):
        return None
