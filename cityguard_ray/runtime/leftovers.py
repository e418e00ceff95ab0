"""Make working folders that only their owner can read, and clear them after a kill.

Beside each lies a lock file, which its users hold and the system releases at any death. It is a
regular file that is open for writing, since NFS shares no other lock between its clients.
"""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial-"
SHORT_TEMPORARY = Path("/tmp")  # For sockets, whose paths must be short.
_LOCK = ".cityguard-lock"
_FOR_LOCKING = os.O_RDWR | os.O_NOFOLLOW
_WORKING = re.compile(r"(\.partial|cg|cityguard(-copies)?)-[0-9a-f]{8,16}")
# Earlier releases kept no lock files, so only age shows that their writer is gone.
_UNLOCKED = re.compile(r"\.partial-[0-9a-f]{8}-.+|cityguard-copies-[0-9a-f]{16}")
_UNLOCKED_SECONDS = 7 * 86_400


class Claim:
    """This makes `folder` if need be, and keeps it from being cleared. Processes may share one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        while True:
            self._descriptor = os.open(_lock_of(folder), _FOR_LOCKING | os.O_CREAT, 0o600)
            with suppress(OSError):  # Where there are no locks, nobody gets one to clear it.
                fcntl.flock(self._descriptor, fcntl.LOCK_SH)
            if _is_at(self._descriptor, _lock_of(folder)):
                break
            os.close(self._descriptor)  # It was cleared between its making and its locking.
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError:
            self.release()
            raise

    def release(self) -> None:
        """Leave the folder, which is then never cleared."""
        with suppress(OSError):
            _lock_of(self.folder).unlink()
        os.close(self._descriptor)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.folder.exists():
            os.close(self._descriptor)  # The lock file stays, so a later command tries again.
        else:
            self.release()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder within `parent`, from which results can be renamed into place."""
    clear(parent)
    claim = Claim(parent / f"{PARTIAL}{secrets.token_hex(8)}")
    try:
        yield claim.folder
    finally:
        claim.remove()


def claim_temporary(prefix: str = "cityguard", parent: Path | None = None) -> Claim:
    """Make a new folder in the temporary directory, or in `parent`."""
    clear(parent := parent or Path(tempfile.gettempdir()))
    return Claim(parent / f"{prefix}-{secrets.token_hex(4)}")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    claim = claim_temporary()
    try:
        yield claim.folder
    finally:
        claim.remove()


def clear_temporary() -> None:
    for parent in {Path(tempfile.gettempdir()), SHORT_TEMPORARY}:
        clear(parent)


def clear(parent: Path) -> None:
    """Remove what killed processes left in `parent`, and nothing of one that runs."""
    with suppress(OSError):
        for name in os.listdir(parent):
            with suppress(OSError):
                if name.endswith(_LOCK) and _WORKING.fullmatch(name.removesuffix(_LOCK)):
                    _remove_unless_held(parent / name.removesuffix(_LOCK))
                elif _UNLOCKED.fullmatch(name):
                    _remove_if_old(parent / name)


def clear_own(folder: Path) -> None:
    """Clear a folder that only this release writes to, where what has no lock has no writer."""
    clear(folder)
    for path in folder.glob(f"{PARTIAL}*"):
        with suppress(OSError):
            if not (path.name.endswith(_LOCK) or _lock_of(path).exists()):
                _remove(path)


def _remove_unless_held(folder: Path) -> None:
    descriptor = os.open(lock := _lock_of(folder), _FOR_LOCKING)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not _is_at(descriptor, lock):
            return
        if os.path.lexists(folder):
            if folder.lstat().st_uid != os.fstat(descriptor).st_uid:
                return  # In a shared directory, anybody may have put the lock file there.
            shutil.rmtree(folder)
        lock.unlink()
    finally:
        os.close(descriptor)


def _remove_if_old(path: Path) -> None:
    if time.time() - path.lstat().st_mtime > _UNLOCKED_SECONDS and not _lock_of(path).exists():
        _remove(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def _lock_of(folder: Path) -> Path:
    return folder.with_name(folder.name + _LOCK)


def _is_at(descriptor: int, file: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), file.lstat())
    except FileNotFoundError:
        return False
