"""Threads make the next batches while the device works on this one."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import torch

from cityguard_ray.data.imaging.decoders import in_processes
from cityguard_ray.data.imaging.pixels import ImageCache, prefetched
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.runtime.cluster import cores
from cityguard_ray.training.step.objective import Batch, Groups

_MOST_THREADS = 8  # Each holds one batch.


class Loader:
    """It draws nothing from torch's generator, so its timing cannot change a seeded run.

    Threads, unlike a DataLoader's processes, share one cache and what is known of each recording.
    Where the cache is too small and decoding never ends, each hands its images to a process.
    """

    def __init__(
        self, manifest: Manifest, network: ReidNetwork, cache_bytes: int, device: torch.device
    ) -> None:
        self.device, self.threads = device, min(_MOST_THREADS, cores())
        self.cache = ImageCache(manifest, network.config.size, cache_bytes)
        if not self.cache.holds_all:
            self.cache.decoder = in_processes(self.threads)
        names, self._bias_rows = np.unique(manifest.text("camera"), return_inverse=True)
        self._bias = network.bias(names.tolist())
        self.columns = {
            "labels": torch.tensor(manifest.codes("identity")),
            "cameras": torch.tensor(manifest.codes("camera")),
            "tracks": torch.tensor(manifest.track_codes()),
            "times": torch.tensor(manifest.times),
        }

    def batches(self, draws: Iterator[np.ndarray], count: int) -> Generator[Batch]:
        """The first `count` of the sampler's `draws`, in order and on the device.

        Their images are still uint8 (B, H, W, 3), which is a quarter as much to copy.
        """
        with ThreadPoolExecutor(1) as sampling:
            drawn = (sampling.submit(next, draws) for _ in range(count))
            ready = prefetched(lambda rows: self._on_host(rows.result()), drawn, self.threads)
            with closing(ready):
                yield from map(self._on_device, ready)

    def _on_host(self, rows: np.ndarray) -> dict[str, torch.Tensor]:
        parts = {name: column[rows] for name, column in self.columns.items()}
        parts |= Groups.of(parts["labels"], parts["cameras"], parts["tracks"])._asdict()
        parts["bias"] = self._bias[self._bias_rows[rows]]
        parts["images"] = torch.from_numpy(self.cache[rows])
        if self.device.type == "cuda":  # Only from pinned memory does a copy leave the host free.
            return {name: part.pin_memory() for name, part in parts.items()}
        return parts

    def _on_device(self, on_host: dict[str, torch.Tensor]) -> Batch:
        parts = {name: part.to(self.device, non_blocking=True) for name, part in on_host.items()}
        groups = Groups(*map(parts.pop, Groups._fields))
        return Batch(groups=groups, view=0, **parts)
