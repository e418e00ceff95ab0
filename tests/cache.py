"""Fixtures that take long to make, shared by every test process until their code changes."""

import hashlib
import shutil
from functools import cache
from pathlib import Path

from filelock import FileLock

_ROOT = Path(__file__).parents[1]
_CACHE = _ROOT / ".fixture_cache"
_ROOMS = ("data", "evaluation", "inference", "losses", "model", "privacy", "scoring", "training")


@cache
def _version():
    files = [_ROOT / name for name in ("constraints.txt", "tests/builders.py", "tests/conftest.py")]
    for room in _ROOMS:
        files += sorted((_ROOT / "cityguard_ray" / room).rglob("*.yaml"))
        files += sorted((_ROOT / "cityguard_ray" / room).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def cached(name, make):
    """Return the path that `make` has filled, in this process or in another. Do not change it."""
    path = _CACHE / _version() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not (done := Path(f"{path}.done")).exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
    return path
