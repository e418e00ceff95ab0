"""Read a site's data for its client."""

import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.data.imaging.images import Size
from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.data.load import combine
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.splits import hold_out, shuffled
from cityguard_ray.federated.methods.styles import styles_of
from cityguard_ray.files import sha256_of
from cityguard_ray.runtime.storage import Location
from cityguard_ray.settings import Settings

Samples = Mapping[str, int]  # The SHA-256 of a few files, and their sizes.
_SAMPLES = 32
_BATCH = 64


class CapConfig(Settings):
    people: int | None = Field(None, ge=2, description="Most training identities at a site")
    images: int | None = Field(None, ge=2, description="Most images of each")


class CameraConfig(Settings):
    groups: int = Field(4, ge=1, description="Pseudo-cameras for a site's images that have none")
    ignore: bool = Field(False, description="Treat every camera label as missing")
    noise: float = Field(0.0, ge=0, le=1, description="Share of labels to make wrong, as a test")


@dataclass(frozen=True)
class Site:
    """A site tells its client where to find the data.

    Only the pooled reference has more than one data set.
    """

    name: str
    data: tuple[Location, ...]
    resource: str | None = None  # Of the Ray node that holds the data.

    def seed(self, base: int) -> int:
        return zlib.crc32(f"{base}/{self.name}".encode()) >> 1


@dataclass(frozen=True)
class SiteData:
    train: Manifest
    held_out: Manifest

    @classmethod
    def of(cls, sets: Sequence[Manifest], validation: float, cap: CapConfig) -> "SiteData":
        """Each set is parted and capped alone, so that pooling them changes nobody's role."""
        parts = zip(*(hold_out(manifest, validation) for manifest in sets), strict=True)
        return cls(*(combine([capped(manifest, cap) for manifest in part]) for part in parts))

    @cached_property
    def digest(self) -> str:
        """Change with the rows, and not with the place of their folder. It stays at the site."""
        rows = [
            (
                part.table.drop_columns("path").to_pylist(),
                [(file.name, file.stat().st_size) for file in _files(part)],
            )
            for part in (self.train, self.held_out)
        ]
        return hashlib.sha256(repr(rows).encode()).hexdigest()


def capped(manifest: Manifest, cap: CapConfig) -> Manifest:
    """A person's images are taken from each of their cameras in turn."""
    identities, cameras = manifest.text("identity"), manifest.text("camera")
    kept = np.zeros(len(manifest), bool)
    for person in shuffled(manifest.distinct("identity"), "cap")[: cap.people]:
        rows = np.flatnonzero(identities == person)
        turn = np.empty(len(rows))
        for camera in set(cameras[rows]):
            own = cameras[rows] == camera
            turn[own] = np.random.default_rng(0).permutation(own.sum())
        kept[rows[np.argsort(turn, kind="stable")[: cap.images]]] = True
    return manifest.take(kept)


def image_styles(manifest: Manifest, size: Size) -> np.ndarray:
    return map_images(styles_of, manifest, size, torch.device("cpu")).numpy()


@torch.no_grad()
def map_images(
    function: Callable[[Tensor], Tensor], manifest: Manifest, size: Size, device: torch.device
) -> Tensor:
    """Compute one row for each image."""
    pixels = ImageCache(manifest, size, 0)
    batches = (pixels[rows.numpy()] for rows in torch.arange(len(manifest)).split(_BATCH))
    return torch.cat([function(to_images(torch.from_numpy(each).to(device))) for each in batches])


def with_cameras(
    manifest: Manifest, styles: Callable[[], np.ndarray], config: CameraConfig, seed: int
) -> Manifest:
    """Give every row a camera: its own, a wrong one, or a k-means group of similar styles."""
    cameras, names = manifest.text("camera").copy(), manifest.distinct("camera")
    missing = (cameras == "") | config.ignore
    if config.noise and len(names) > 1:
        rng = np.random.default_rng(seed)
        known = np.flatnonzero(~missing)
        wrong = rng.choice(known, round(config.noise * len(known)), replace=False)
        others = manifest.codes("camera")[wrong] + rng.integers(1, len(names), len(wrong))
        cameras[wrong] = np.array(names, object)[others % len(names)]
    if missing.any():
        from sklearn.cluster import KMeans  # Slow to import, and most sites know their cameras.

        points = styles()[missing]
        groups = min(config.groups, len(np.unique(points, axis=0)))
        found = KMeans(groups, n_init=4, random_state=seed).fit_predict(points)
        cameras[missing] = [f"pseudo-camera {group}" for group in found]
    return manifest.with_text("camera", cameras)


def sample_rows(manifest: Manifest) -> Manifest:
    return manifest.take(np.arange(0, len(manifest), -(-len(manifest) // _SAMPLES)))


def samples_of(manifest: Manifest) -> Samples:
    return {sha256_of(file): file.stat().st_size for file in _files(manifest)}


def holds_any(manifest: Manifest, samples: Samples) -> bool:
    """Tell whether one of the sampled files is here too, under any name."""
    sizes = set(samples.values())
    for file in dict.fromkeys(_files(manifest)):
        with suppress(OSError):
            if file.stat().st_size in sizes and sha256_of(file) in samples:
                return True
    return False


def _files(manifest: Manifest) -> list[Path]:
    return [manifest.root / path for path in manifest.text("path")]
