"""Go from manifest rows to pixels: a stream for one pass, and a bounded cache for many."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from heapq import merge
from itertools import islice
from threading import Lock
from typing import TypeVar

import numpy as np

from cityguard_ray.data.imaging.decoders import Decoder, decode_each
from cityguard_ray.data.imaging.images import ImageError, Size, cut, open_frame
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.video.crops import Crop, video_crops
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.errors import InputError
from cityguard_ray.progress import OnProgress, Progress, silent

_DECODERS = max(1, min(8, (os.cpu_count() or 1) // 2))
_AHEAD = 128  # Images for each of those threads.

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Map in threads, which each make one next result while the caller works."""
    with ThreadPoolExecutor(threads) as pool:
        submitted = (pool.submit(work, item) for item in items)
        ahead = deque(islice(submitted, threads))
        while ahead:
            ahead.extend(islice(submitted, 1))
            yield ahead.popleft().result()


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
    parts = (rows[start : start + _AHEAD] for start in range(0, len(rows), _AHEAD))
    for crops in prefetched(lambda part: _decode_images(manifest, part, size), parts, _DECODERS):
        yield from crops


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
    """This decodes each image once, as far as `limit_bytes` reaches; the rest are decoded per use.

    Training reads at random, so evicting one image for another would gain nothing. The first use
    of a recording fills in all of its rows, in one pass. Threads may share it, and take turns at
    a recording.
    """

    def __init__(self, manifest: Manifest, size: Size, limit_bytes: int) -> None:
        self.manifest, self.size = manifest, size
        self.decoder: Decoder = decode_each  # Of still images.
        capacity = min(len(manifest), limit_bytes // (size[0] * size[1] * 3))
        self._pixels = np.empty((capacity, *size, 3), np.uint8)
        self._filled = np.zeros(capacity, bool)
        self._open_video = cache(open_video)  # An open video remembers where it can seek to.
        self._locks: dict[int, Lock] = {}

    @property
    def nbytes(self) -> int:
        return self._pixels.nbytes

    @property
    def holds_all(self) -> bool:
        return len(self._pixels) == len(self.manifest)

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        wanted = [int(row) for row in rows]
        missing = self._missing(wanted)
        filmed: dict[int, list[int]] = defaultdict(list)
        for row in missing:
            if self.manifest.frames[row]:
                filmed[self._files[row]].append(row)
        fresh = self._keep(self._images([row for row in missing if not self.manifest.frames[row]]))
        for file, own in filmed.items():
            with self._locks.setdefault(file, Lock()):
                fresh |= self._keep(self._recording(file, self._missing(own)))
        return np.stack([fresh[row] if row in fresh else self._pixels[row] for row in wanted])

    @cached_property
    def _files(self) -> np.ndarray:
        return self.manifest.codes("path")

    def _missing(self, rows: Iterable[int]) -> set[int]:
        return {row for row in rows if row >= len(self._filled) or not self._filled[row]}

    def _keep(self, crops: Iterable[Crop]) -> dict[int, np.ndarray]:
        """Return those for which the cache has no room."""
        beyond = {}
        for row, crop in crops:
            if isinstance(crop, ImageError):
                path = self.manifest.source(row)[0]
                raise InputError(f"Cannot read {path}: {crop}. Restore the file.")
            if row < len(self._filled):
                self._pixels[row] = crop
                self._filled[row] = True
            else:
                beyond[row] = crop
        return beyond

    def _images(self, rows: list[int]) -> Iterator[Crop]:
        sources = [self.manifest.source(row) for row in rows]
        return zip(rows, self.decoder(sources, self.size), strict=True)

    def _recording(self, file: int, rows: set[int]) -> Iterator[Crop]:
        if not rows:  # Another thread has just filled them in.
            return
        alike = np.flatnonzero((self._files[: len(self._filled)] == file) & ~self._filled)
        wanted = rows.union(alike.tolist())
        for row, crop in video_crops(self.manifest, wanted, self.size, self._open_video):
            if row in rows or not isinstance(crop, ImageError):
                yield row, crop
