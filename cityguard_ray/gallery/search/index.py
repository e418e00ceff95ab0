"""The FAISS indexes that propose candidates, which a shard then scores exactly.

Noised vectors lie almost evenly over the sphere, so most inverted lists must be probed: IVF-PQ's
speed comes from scanning short codes in SIMD registers. A graph misses less, but is slow to build.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import faiss
import numpy as np

from cityguard_ray.gallery.config import IndexSetting

Kind = Literal["exact", "hnsw", "ivf-pq", "gpu"]
HNSW_FROM, IVF_PQ_FROM = 40_000, 100_000  # Records in one shard.
_FEWEST_TO_TRAIN = 1000
_MOST_TO_TRAIN = 40_000
_PROBED_SHARE = 0.6
_GRAPH_BEAM = 256
_GPU_MAX_K = 2048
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
            flat = faiss.IndexFlatIP(dim)
            index = cls(kind, faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), 0, flat))
        else:
            lists = min(256, math.isqrt(size) // 2)
            recipe = "HNSW32,SQ8" if kind == "hnsw" else f"IVF{lists},PQ{_subvectors(dim)}x4fs"
            index = cls(kind, faiss.index_factory(dim, recipe, faiss.METRIC_INNER_PRODUCT))
            index.inner.train(vectors[:: math.ceil(size / _MOST_TO_TRAIN)].astype(np.float32))
        index.add(vectors)
        return index

    def add(self, vectors: np.ndarray) -> None:
        for start in range(0, len(vectors), _BLOCK):
            self.inner.add(vectors[start : start + _BLOCK].astype(np.float32))

    def candidates(self, query: np.ndarray, k: int, allowed: np.ndarray | None) -> np.ndarray:
        """Positions that should include the best k. The caller must still apply `allowed`."""
        wanted, parameters = 4 * k + 60, None
        options: dict[str, Any] = {} if allowed is None else {"sel": selecting(allowed)}
        if self.kind == "gpu":  # It would ignore a selector.
            wanted = min(_GPU_MAX_K, wanted if allowed is None else _GPU_MAX_K)
        elif self.kind == "hnsw":
            beam = max(_GRAPH_BEAM, wanted) / (1 if allowed is None else allowed.mean())
            parameters = faiss.SearchParametersHNSW(efSearch=round(beam), **options)  # type: ignore[attr-defined]
        else:
            lists = math.ceil(self.inner.nlist * (_PROBED_SHARE if allowed is None else 1))
            parameters = faiss.SearchParametersIVF(nprobe=lists, **options)  # type: ignore[call-arg]
        positions = self.inner.search(query[None], wanted, params=parameters)[1][0]
        return positions[positions >= 0]


def _subvectors(dim: int) -> int:
    """Four bits for each dimension, or for every two above 64. FAISS sums at most 256."""
    return max(count for count in range(1, min(256, max(64, dim // 2)) + 1) if dim % count == 0)
