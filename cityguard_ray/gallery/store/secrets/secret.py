"""Find a gallery's secret, and read and write its file.

A file has one line for each gallery: its id, a colon, and its secrets in hexadecimal, the newest
first. The older ones open earlier backups, so no line ever needs editing. A line without an id is
an earlier release's or the operator's own, may serve any gallery, and is never changed. The
variable CITYGUARD_SECRET may hold such lines in place of a file.
"""

import fcntl
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cityguard_ray.errors import InputError
from cityguard_ray.files import atomic, read_text
from cityguard_ray.gallery.store.secrets import recovery_key
from cityguard_ray.gallery.store.secrets.vault import DamageError, Header, Vault

VARIABLE, IN_ENVIRONMENT = "CITYGUARD_SECRET_FILE", "CITYGUARD_SECRET"
MOVE_IT = "Move the secret out with `cityguard gallery move-secret`."
_BYTES = 32


@dataclass
class Keyring:
    """A keyring holds the secrets within reach of one gallery."""

    folders: list[Path]  # Earlier releases kept a file `secret` in a gallery and in its backups.
    gallery_id: str = ""
    recovery_key: str | None = field(default=None, repr=False)

    @property
    def file_apart(self) -> Path:
        if named := os.environ.get(VARIABLE):
            return Path(named).absolute()
        configuration = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return configuration.absolute() / "cityguard" / "secrets" / self.gallery_id

    def file_for(self, vault: Vault) -> Path:
        """Return the file in which this vault's secret belongs."""
        return self.folders[0] / "secret" if stays_in_folder(vault) else self.file_apart

    def place_of(self, vault: Vault) -> str:
        """Say where this vault's secret is read from."""
        given = any(vault.secret in line for line in _given().values())
        return IN_ENVIRONMENT if given else str(self.file_for(vault))

    def secrets(self) -> list[bytes]:
        return [secret for line in self._lines() for secret in line]

    def line_of(self, secret: bytes) -> list[bytes]:
        """Return the secrets that came after and before this one, the newest first."""
        return next((line for line in self._lines() if secret in line), [secret])

    def unwrap(self, header: Header) -> Vault:
        self.gallery_id, known = header.gallery, list[bytes]()
        if self.recovery_key:
            known += filter(None, [recovery_key.unwrap(header.wrapped_secret, self.recovery_key)])
        if vault := Vault.unwrapped(header, known) or Vault.unwrapped(header, self.secrets()):
            return vault
        raise self.refusal(recoverable=bool(header.wrapped_secret))

    def refusal(self, recoverable: bool = False) -> InputError:
        if self.recovery_key and recoverable:
            return InputError(
                "The recovery key is another gallery's, or was replaced by `gallery move-secret`."
            )
        if _given():
            return DamageError(
                f"{IN_ENVIRONMENT} on {socket.gethostname()} is not this gallery's secret. Give "
                "every node the same one."
            )
        apart = recoverable or kept_apart() or not self.folders
        file = self.file_apart if apart else self.folders[0] / "secret"
        remedy = f"Put it back on every node, name its file in {VARIABLE}, or set {IN_ENVIRONMENT}."
        if recoverable:
            remedy += " If it is lost, give `recovery_key=...` to `gallery recover` or `restore`."
        if not os.path.isfile(file):
            return InputError(f"The secret {file} is missing on {socket.gethostname()}. {remedy}")
        return DamageError(f"The secret in {file} is not this gallery's. {remedy}")

    def keep(self, vault: Vault, earlier: Sequence[bytes] = (), like: Path | None = None) -> None:
        """Make the vault's secret the first of its gallery's line, unless its file has it.

        The file keeps its owner. A new one gets that of `like`.
        """
        self.gallery_id = vault.gallery_id
        if self.place_of(vault) == IN_ENVIRONMENT:
            return
        file = self.file_for(vault).resolve()
        if os.path.isfile(file) and any(vault.secret in line for line in _read(file).values()):
            return
        with _locked(file):
            lines = _read(file)
            own = dict.fromkeys([vault.secret, *earlier, *lines.pop(self.gallery_id, [])])
            text = [" ".join([f"{self.gallery_id}:", *(secret.hex() for secret in own)])]
            text += [" ".join([f"{id}:", *(s.hex() for s in v)]) for id, v in lines.items() if id]
            text += [secret.hex() for secret in lines.get("", [])]
            with atomic(file, like=file if file.stat().st_size else like) as scratch:
                scratch.write_text("\n".join(text) + "\n")

    def _lines(self) -> Iterator[list[bytes]]:
        yield from _given().values()
        for file in (self.file_apart, *(folder / "secret" for folder in self.folders)):
            if os.path.isfile(file):
                yield from _read(file).values()


def kept_apart() -> bool:
    return bool(os.environ.get(VARIABLE))


def stays_in_folder(vault: Vault) -> bool:
    """Tell whether this is an earlier release's gallery, whose secret was never moved out."""
    return not (vault.recovery or kept_apart())


def new() -> bytes:
    return secrets.token_bytes(_BYTES)


def successor(vault: Vault) -> bytes:
    """Return the secret to rotate to. Nothing can be added to the nodes' environment from here."""
    if not (given := _given()):
        return new()
    if (newest := given.get(vault.gallery_id, given.get("", [vault.secret]))[0]) == vault.secret:
        raise InputError(
            f"The secret comes from {IN_ENVIRONMENT}. Put a new one in front of the old one there, "
            "after a space, restart every node with that, and run this again."
        )
    return newest


def first() -> bytes:
    """Return the secret for a new gallery: the operator's own if they supply one."""
    file = Path(os.environ.get(VARIABLE, ""))
    return ((_read(file) if file.is_file() else {}) | _given()).get("", [new()])[0]


def _given() -> dict[str, list[bytes]]:
    return _parsed(os.environ.get(IN_ENVIRONMENT, ""), IN_ENVIRONMENT)


def _read(file: Path) -> dict[str, list[bytes]]:
    return _parsed(read_text(file), str(file))


def _parsed(text: str, source: str) -> dict[str, list[bytes]]:
    """Return the secrets by their gallery's id."""
    found: dict[str, list[bytes]] = {}
    for line in filter(str.strip, text.splitlines()):
        label, _, listed = line.rpartition(":")
        try:
            own = [bytes.fromhex(word) for word in listed.split()]
        except ValueError:
            own = []
        if not own or min(map(len, own)) < _BYTES:
            raise InputError(
                f"A secret in {source} is unusable: each needs {2 * _BYTES} hexadecimal digits. "
                "Put back a whole copy."
            )
        found.setdefault(label.strip(), []).extend(own)
    return found


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Keep other galleries that share the file from replacing it meanwhile."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:
            with open(os.open(file, os.O_RDWR | os.O_CREAT, 0o600), "rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(stream.fileno()), file.stat()):
                    yield
                    return
    except OSError as error:
        raise InputError(
            f"Cannot write the secret {file}: {error.strerror}. Make room there, or name another "
            f"file in {VARIABLE}."
        ) from None
