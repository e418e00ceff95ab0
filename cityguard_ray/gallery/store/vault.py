"""A gallery's keys, and sealing with them: AES-256-GCM, bound to the place where a value is kept.

The secret wraps a header, which holds the sealing key, the key of all digests, and the settings.
The digests' key is never replaced: the ledger knows erased tracks by their digests alone.
"""

import hmac
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from cityguard_ray.errors import InputError

_NONCE = 12


class DamageError(InputError):
    """A gallery's files were edited, damaged or removed."""


@dataclass(frozen=True)
class Vault:
    """`keys` are by generation. Generation 0 has no key, and stands for values that are plain.

    There are several only while a gallery is being sealed anew. At any other time, a value of
    another generation is refused, so that nobody can slip in a plain one.
    """

    secret: bytes = field(repr=False)
    digest_key: bytes = field(repr=False)
    keys: Mapping[int, bytes] = field(repr=False)
    settings: Mapping[str, Any]
    name_accounts: bool = False  # Whether the ledger has accounts of format 2, by name alone.

    @classmethod
    def new(cls, secret: bytes, settings: Mapping[str, Any], sealed: bool) -> Self:
        plain = cls(secret, os.urandom(32), {0: b""}, settings)
        return plain.rotated(secret).finished() if sealed else plain

    @cached_property
    def generation(self) -> int:
        return max(self.keys)

    def rotated(self, secret: bytes) -> Self:
        key = _derive(secret, b"seal", salt=os.urandom(32))
        return replace(self, secret=secret, keys={**self.keys, self.generation + 1: key})

    def finished(self) -> Self:
        return replace(self, keys={self.generation: self.keys[self.generation]})

    def keyed_hash(self, *parts: object) -> str:
        return hmac.digest(self.digest_key, json.dumps(parts).encode(), "sha256").hex()

    def seal(self, plain: bytes, context: bytes) -> bytes:
        cipher = self._ciphers[self.generation]
        return _encrypt(cipher, plain, context) if cipher else plain

    def unseal(self, generation: int, blob: bytes, context: bytes) -> bytes:
        try:
            cipher = self._ciphers[generation]
            return cipher.decrypt(blob[:_NONCE], blob[_NONCE:], context) if cipher else blob
        except (InvalidTag, KeyError, TypeError, ValueError):
            raise DamageError(
                "A sealed value in the store was changed or moved. `cityguard gallery verify` "
                "finds it, and `cityguard gallery restore` mends it from a backup."
            ) from None

    def wrapped(self, revision: int) -> bytes:
        keys = {generation: key.hex() for generation, key in self.keys.items()}
        header = [self.digest_key.hex(), keys, self.settings, self.name_accounts]
        cipher = AESGCM(_derive(self.secret, b"header"))
        return _encrypt(cipher, json.dumps(header).encode(), b"%d" % revision)

    @classmethod
    def unwrapped(cls, blob: bytes, revision: int, secrets: Iterable[bytes]) -> Self:
        for secret in secrets:
            cipher = AESGCM(_derive(secret, b"header"))
            try:
                header = cipher.decrypt(blob[:_NONCE], blob[_NONCE:], b"%d" % revision)
            except (InvalidTag, ValueError):
                continue
            digest_key, listed, *rest = json.loads(header)
            keys = {int(generation): bytes.fromhex(key) for generation, key in listed.items()}
            return cls(secret, bytes.fromhex(digest_key), keys, *rest)
        raise wrong_secret()

    @cached_property
    def _ciphers(self) -> dict[int, AESGCM | None]:
        return {generation: AESGCM(key) if key else None for generation, key in self.keys.items()}


def wrong_secret() -> DamageError:
    return DamageError("The secret is not this gallery's. Restore its `secret` file.")


def _derive(secret: bytes, use: bytes, salt: bytes | None = None) -> bytes:
    return HKDF(SHA256(), 32, salt, b"cityguard " + use).derive(secret)


def _encrypt(cipher: AESGCM, plain: bytes, context: bytes) -> bytes:
    nonce = os.urandom(_NONCE)
    return nonce + cipher.encrypt(nonce, plain, context)
