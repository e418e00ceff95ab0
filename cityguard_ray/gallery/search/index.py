"""A FAISS index proposes candidates, which a shard then scores exactly.

Noised vectors lie almost evenly over the sphere, so skipping inverted lists loses more recall than
it saves time. IVF-PQ therefore has one list, whose short codes it scans in SIMD registers.
"""

import math
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self

import faiss
import numpy as np

from cityguard_ray.gallery.config import IndexSetting

Kind = Literal["exact", "hnsw", "ivf-pq", "gpu"]
HNSW_FROM, IVF_PQ_FROM = 40_000, 100_000  # Records in one shard.
_FEWEST_TO_TRAIN = 1000
_MOST_TO_TRAIN = 40_000
_GRAPH_BEAM = 256
_GPU_MAX_K, _GPU_SCRATCH_BYTES = 2048, 256 << 20
_ON_GPU = threading.Lock()  # The resources that the indexes share are not thread-safe.
_BLOCK = 65_536


def kind_for(setting: IndexSetting, size: int, gpu: bool) -> Kind:
    if gpu and setting in ("auto", "exact"):
        return "gpu"
    if setting == "auto":
        return "exact" if size < HNSW_FROM else "hnsw" if size < IVF_PQ_FROM else "ivf-pq"
    return setting if size >= _FEWEST_TO_TRAIN else "exact"


def selecting(allowed: np.ndarray) -> Any:
    return faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class Index:
    """Its ids are positions in the order of adding. It is not thread-safe, and cannot remove."""

    kind: Kind
    inner: Any

    @classmethod
    def build(cls, kind: Kind, vectors: np.ndarray) -> Self:
        size, dim = vectors.shape
        if kind == "gpu":
            with _ON_GPU:
                index = cls(
                    kind, faiss.index_cpu_to_gpu(_gpu_resources(), 0, faiss.IndexFlatIP(dim))
                )
        else:
            recipe = "HNSW32,SQ8" if kind == "hnsw" else f"IVF1,PQ{_subvectors(dim)}x4fs"
            index = cls(kind, faiss.index_factory(dim, recipe, faiss.METRIC_INNER_PRODUCT))
            index.inner.train(vectors[:: math.ceil(size / _MOST_TO_TRAIN)].astype(np.float32))
        index.add(vectors)
        return index

    def add(self, vectors: np.ndarray) -> None:
        for start in range(0, len(vectors), _BLOCK):
            with self._turn():
                self.inner.add(vectors[start : start + _BLOCK].astype(np.float32))

    def candidates(
        self, queries: np.ndarray, unfiltered: int, filtered: int, allowed: np.ndarray | None
    ) -> np.ndarray:
        """Return each query's likeliest positions, padded with -1. The caller must filter them.

        There are `filtered` of them where this index can apply `allowed`, and else `unfiltered`.
        """
        wanted, parameters = unfiltered if allowed is None else filtered, None
        options: dict[str, Any] = {} if allowed is None else {"sel": selecting(allowed)}
        if self.kind == "gpu":  # It would ignore a selector.
            wanted = min(_GPU_MAX_K, unfiltered)
        elif self.kind == "hnsw":
            beam = max(_GRAPH_BEAM, wanted) / (1 if allowed is None else allowed.mean())
            parameters = faiss.SearchParametersHNSW(efSearch=round(beam), **options)  # type: ignore[attr-defined]
        else:
            parameters = faiss.SearchParametersIVF(**options)
        with self._turn():
            return self.inner.search(queries, wanted, params=parameters)[1]

    def _turn(self) -> AbstractContextManager[object]:
        return _ON_GPU if self.kind == "gpu" else nullcontext()


@cache
def _gpu_resources() -> Any:
    """Return the one set of this process. By default each would take 1.5 GiB of scratch memory."""
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    return resources


def _subvectors(dim: int) -> int:
    """Allow four bits for each dimension, or for every two above 64. FAISS sums at most 256."""
    return max(count for count in range(1, min(256, max(64, dim // 2)) + 1) if dim % count == 0)
