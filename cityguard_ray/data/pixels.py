"""From manifest rows to pixels: a stream for one pass, and a bounded cache for many."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice

import numpy as np

from cityguard_ray.data.images import ImageError, Size, cut, decode, open_frame
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.progress import OnProgress, Progress, silent

_DECODERS = max(1, min(8, (os.cpu_count() or 1) // 2))


def decode_batches(
    manifest: Manifest, size: Size, failures: dict[int, str], batch_size: int = 32
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (rows, pixels) while threads decode the next. Unreadable rows go to `failures`."""
    rows = range(len(manifest))
    with ThreadPoolExecutor(_DECODERS) as pool:
        submitted = (
            pool.submit(_decode_rows, manifest, rows[start : start + batch_size], size)
            for start in rows[::batch_size]
        )
        ahead = deque(islice(submitted, _DECODERS))
        while ahead:
            ahead.extend(islice(submitted, 1))
            crops, unreadable = ahead.popleft().result()
            failures |= unreadable
            if crops:
                yield np.array(list(crops)), np.stack(list(crops.values()))


def _decode_rows(
    manifest: Manifest, rows: range, size: Size
) -> tuple[dict[int, np.ndarray], dict[int, str]]:
    """A detector lists the boxes of one frame together, and they share one decoding."""
    crops, failures, frame = {}, {}, lru_cache(maxsize=1)(open_frame)
    for row in rows:
        path, box = manifest.source(row)
        try:
            crops[row] = cut(frame(path), size, box)
        except ImageError as error:
            failures[row] = str(error)
    return crops, failures


def drop_unreadable(manifest: Manifest, on_progress: OnProgress = silent) -> Manifest:
    failures: dict[int, str] = {}
    for rows, _ in decode_batches(manifest, (2, 1), failures):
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
