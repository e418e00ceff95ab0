"""The recovery key gives the secret back when its file is lost.

It is the private half of an X25519 pair. The gallery keeps only the public half, with which it
wraps every new secret by HPKE, so one recovery key outlasts all rotations.
"""

import base64
import re
import textwrap

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from cityguard_ray.errors import InputError

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_USE = b"cityguard secret"


def new() -> tuple[str, str]:
    """Return a key for people to keep, and its public half."""
    key = X25519PrivateKey.generate()
    letters = base64.b32encode(key.private_bytes_raw()).decode().rstrip("=")
    return "-".join(textwrap.wrap(letters, 4)), key.public_key().public_bytes_raw().hex()


def wrap(secret: bytes, public: str) -> str:
    recipient = X25519PublicKey.from_public_bytes(bytes.fromhex(public))
    return _SUITE.encrypt(secret, recipient, info=_USE).hex()


def unwrap(wrapped: str, key: str) -> bytes | None:
    """Return None if the secret is wrapped under another key."""
    try:
        raw = base64.b32decode(re.sub(r"[\s-]", "", key) + "====", casefold=True, map01="I")
        private = X25519PrivateKey.from_private_bytes(raw)
    except ValueError:
        raise InputError(
            "A recovery key has 13 groups of 4 letters and digits. Check it."
        ) from None
    try:
        return _SUITE.decrypt(bytes.fromhex(wrapped), private, info=_USE)
    except (InvalidTag, ValueError):
        return None
