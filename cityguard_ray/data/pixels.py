"""From manifest rows to pixels: a stream for one pass, and a bounded cache for many."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cityguard_ray.data.images import ImageError, Size, decode
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.progress import OnProgress, Progress, silent

_DECODERS = max(1, min(8, (os.cpu_count() or 1) // 2))


def decode_batches(
    manifest: Manifest, size: Size, failures: dict[int, str], batch_size: int = 32
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (rows, pixels), decoding one batch ahead. Unreadable rows go to `failures`."""

    def attempt(row: int) -> np.ndarray | str:
        path, box = manifest.source(row)
        try:
            return decode(path, size, box)
        except ImageError as error:
            return str(error)

    def rows_from(start: int) -> range:
        return range(start, min(start + batch_size, len(manifest)))

    with ThreadPoolExecutor(_DECODERS) as pool:
        ahead = pool.map(attempt, rows_from(0))
        for start in range(0, len(manifest), batch_size):
            results = dict(zip(rows_from(start), ahead, strict=True))
            ahead = pool.map(attempt, rows_from(start + batch_size))
            failures |= {row: why for row, why in results.items() if isinstance(why, str)}
            if good := {row: crop for row, crop in results.items() if not isinstance(crop, str)}:
                yield np.array(list(good)), np.stack(list(good.values()))


def drop_unreadable(manifest: Manifest, on_progress: OnProgress = silent) -> Manifest:
    failures: dict[int, str] = {}
    for rows, _ in decode_batches(manifest, (2, 1), failures, batch_size=256):
        on_progress(Progress("Checking images", int(rows[-1]) + 1, len(manifest)))
    return without_failures(manifest, failures)


def without_failures(manifest: Manifest, failures: dict[int, str]) -> Manifest:
    usable = manifest.without(failures)
    if failures and not len(usable):
        last = usable.skipped[-1]
        raise InputError(
            f"No image in {manifest.root} can be read. For one, {last.path}: {last.reason}."
        )
    return usable


class ImageCache:
    """Decodes each image once, as far as `limit_bytes` reaches; the rest are decoded per use.

    Training reads at random, so evicting one image for another would gain nothing.
    """

    def __init__(self, manifest: Manifest, size: Size, limit_bytes: int) -> None:
        self.manifest, self.size = manifest, size
        capacity = min(len(manifest), limit_bytes // (size[0] * size[1] * 3))
        self._pixels = np.empty((capacity, *size, 3), np.uint8)
        self._filled = np.zeros(capacity, bool)

    @property
    def nbytes(self) -> int:
        return self._pixels.nbytes

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.stack([self._one(int(row)) for row in rows])

    def _one(self, row: int) -> np.ndarray:
        cacheable = row < len(self._filled)
        if cacheable and self._filled[row]:
            return self._pixels[row]
        path, box = self.manifest.source(row)
        try:
            pixels = decode(path, self.size, box)
        except ImageError as error:
            raise InputError(f"Cannot read {path}: {error}. Restore the file.") from None
        if cacheable:
            self._pixels[row], self._filled[row] = pixels, True
        return pixels
