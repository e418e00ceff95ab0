"""Fetch each published file once, pinned by its checksum or its commit."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

from cityguard_ray.errors import InputError

_HUB = "https://huggingface.co"


class WeightsUnavailableError(InputError):
    """A model's weights are not on this machine, and cannot be downloaded."""


def cache_folder() -> Path:
    """Return the user's folder for public files, which holds nothing about any site."""
    return user_cache_path("cityguard")


@dataclass(frozen=True)
class Download:
    """A download is one published file.

    Attributes:
        url: Its address. CITYGUARD_MIRROR replaces all of that but the file's name.
        checksum: `algorithm:digest`. A file on the hub may lack one, as its address has a commit.
    """

    url: str
    checksum: str | None = None

    def is_copy(self, file: Path) -> bool:
        """Tell whether `file` has this checksum, whatever it is called."""
        if self.checksum is None:
            return False
        algorithm, digest = self.checksum.split(":")
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, algorithm).hexdigest() == digest

    def fetch(self, remedy: str) -> Path:
        """Return the cached file, after downloading it if need be."""
        from huggingface_hub import constants

        try:
            if self.url.startswith(_HUB):
                return self._from_hub()
            cached = cache_folder() / PurePosixPath(self.url).name
            if cached.is_file() and self.is_copy(cached):
                return cached
            if not constants.HF_HUB_OFFLINE:
                return self._from_publisher(cached)
            cause = "HF_HUB_OFFLINE is set"
        except Exception as error:  # Clients fail with errors of many unrelated types.
            wrong = "does not match" in str(error)
            cause = "its checksum is wrong" if wrong else type(error).__name__
        raise WeightsUnavailableError(f"Cannot download {self.url} ({cause}). {remedy}")

    def _from_hub(self) -> Path:
        """The hub's own client shares its cache and its settings with timm and transformers."""
        from huggingface_hub import hf_hub_download

        repository, _, rest = self.url.removeprefix(f"{_HUB}/").partition("/resolve/")
        revision, _, name = rest.partition("/")
        file = Path(hf_hub_download(repository, name, revision=revision))
        if self.checksum and not self.is_copy(file):
            raise ValueError(f"{file} does not match its checksum")
        return file

    def _from_publisher(self, target: Path) -> Path:
        import pooch

        mirror = os.environ.get("CITYGUARD_MIRROR")
        url = f"{mirror.rstrip('/')}/{target.name}" if mirror else self.url
        return Path(pooch.retrieve(url, self.checksum, target.name, target.parent))
