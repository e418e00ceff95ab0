"""From manifest rows to pixels: a stream for one pass, and a bounded cache for many."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from heapq import merge
from itertools import islice

import numpy as np

from cityguard_ray.data.images import ImageError, Size, cut, decode, open_frame
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.video.crops import Crop, video_crops
from cityguard_ray.data.video.frames import open_video
from cityguard_ray.errors import InputError
from cityguard_ray.progress import OnProgress, Progress, silent

_DECODERS = max(1, min(8, (os.cpu_count() or 1) // 2))
_AHEAD = 128  # Images for each of those threads.


def decode_batches(
    manifest: Manifest,
    size: Size,
    failures: dict[int, str],
    batch_size: int = 32,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (rows, pixels). Unreadable rows go to `failures`.

    Images come in the order of their rows, and a recording's rows in the order of its frames.
    """
    images = _image_crops(manifest, np.flatnonzero(manifest.frames == 0).tolist(), size)
    filmed = np.flatnonzero(manifest.frames).tolist()
    videos = video_crops(manifest, filmed, size)
    crops = merge(images, videos, key=lambda crop: crop[0])
    while batch := dict(islice(crops, batch_size)):
        failures |= {row: str(crop) for row, crop in batch.items() if isinstance(crop, ImageError)}
        if good := {row: crop for row, crop in batch.items() if isinstance(crop, np.ndarray)}:
            yield np.array(list(good)), np.stack(list(good.values()))


def _image_crops(manifest: Manifest, rows: list[int], size: Size) -> Iterator[Crop]:
    """Threads decode the next while the caller works."""
    with ThreadPoolExecutor(_DECODERS) as pool:
        submitted = (
            pool.submit(_decode_images, manifest, rows[start : start + _AHEAD], size)
            for start in range(0, len(rows), _AHEAD)
        )
        ahead = deque(islice(submitted, _DECODERS))
        while ahead:
            ahead.extend(islice(submitted, 1))
            yield from ahead.popleft().result()


def _decode_images(manifest: Manifest, rows: list[int], size: Size) -> list[Crop]:
    """A detector lists the boxes of one frame together, and they share one decoding."""
    crops: list[Crop] = []
    frame = lru_cache(maxsize=1)(open_frame)
    for row in rows:
        path, box = manifest.source(row)
        try:
            crops.append((row, cut(frame(path), size, box)))
        except ImageError as error:
            crops.append((row, error.with_traceback(None)))
    return crops


def drop_unreadable(manifest: Manifest, on_progress: OnProgress = silent) -> Manifest:
    failures: dict[int, str] = {}
    done = 0
    for rows, _ in decode_batches(manifest, (2, 1), failures):
        done += len(rows)
        on_progress(Progress("Checking images", done + len(failures), len(manifest)))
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

    Training reads at random, so evicting one image for another would gain nothing. The first use
    of a recording fills in all of its rows, in one pass.
    """

    def __init__(self, manifest: Manifest, size: Size, limit_bytes: int) -> None:
        self.manifest, self.size = manifest, size
        capacity = min(len(manifest), limit_bytes // (size[0] * size[1] * 3))
        self._pixels = np.empty((capacity, *size, 3), np.uint8)
        self._filled = np.zeros(capacity, bool)
        self._open_video = cache(open_video)  # An open video remembers where it can seek to.

    @property
    def nbytes(self) -> int:
        return self._pixels.nbytes

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        wanted = [int(row) for row in rows]
        missing = {row for row in wanted if row >= len(self._filled) or not self._filled[row]}
        fresh = {}
        for row, crop in self._decode(missing):
            if isinstance(crop, ImageError):
                path = self.manifest.source(row)[0]
                raise InputError(f"Cannot read {path}: {crop}. Restore the file.")
            if row < len(self._filled):
                self._pixels[row], self._filled[row] = crop, True
            else:
                fresh[row] = crop
        return np.stack([fresh[row] if row in fresh else self._pixels[row] for row in wanted])

    def _decode(self, rows: set[int]) -> Iterator[Crop]:
        manifest = self.manifest
        filmed = {row for row in rows if manifest.frames[row]}
        for row in rows - filmed:
            path, box = manifest.source(row)
            try:
                yield row, decode(path, self.size, box)
            except ImageError as error:
                yield row, error
        if filmed and not self._filled.all():
            paths = manifest.text("path")
            alike = np.isin(paths[: len(self._filled)], paths[list(filmed)]) & ~self._filled
            filmed.update(np.flatnonzero(alike).tolist())
        for row, crop in video_crops(manifest, filmed, self.size, self._open_video):
            if row in rows or not isinstance(crop, ImageError):
                yield row, crop
