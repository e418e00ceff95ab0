"""Re-rank by k-reciprocal neighbours (Zhong et al., 2017), in linear memory."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from cityguard_ray.evaluation.metrics import cosine_rows


def reranked_rows(
    queries: np.ndarray, gallery: np.ndarray, k1: int = 20, k2: int = 6, blend: float = 0.3
) -> Iterator[np.ndarray]:
    """Yield rows of 1 - (`blend` · original distance + (1 - `blend`) · Jaccard distance)."""
    items = np.concatenate([queries, gallery])
    neighbours, farthest = _nearest(items, k1 + 1)
    sets = _expanded_sets(neighbours, k1)
    weights = np.concatenate(
        [
            np.exp(-(1 - items[members] @ items[item]) / farthest[item])
            for item, members in enumerate(np.split(sets.indices, sets.indptr[1:-1]))
        ]
    )
    encodings = sparse.csr_array((weights, sets.indices, sets.indptr), sets.shape)
    encodings = sparse.diags_array(1 / encodings.sum(axis=1)) @ encodings
    encodings = (_adjacency(neighbours[:, :k2]) @ encodings / neighbours[:, :k2].shape[1]).tocsr()
    by_member = encodings[len(queries) :].tocsc()
    for query, cosines in enumerate(cosine_rows(queries, gallery)):
        own = slice(*encodings.indptr[query : query + 2])
        others = by_member[:, encodings.indices[own]]
        smaller = np.minimum(others.data, np.repeat(encodings.data[own], np.diff(others.indptr)))
        overlap = np.bincount(others.indices, smaller, len(gallery))
        jaccard = 1 - overlap / (2 - overlap)
        yield 1 - (1 - blend) * jaccard - blend * (1 - cosines) / farthest[query]


def _nearest(items: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    count = min(count, len(items))
    neighbours, farthest = np.empty((len(items), count), np.int32), np.empty(len(items))
    for item, row in enumerate(cosine_rows(items, items)):
        farthest[item] = max(1 - row.min(), 1e-12)
        row[item] = np.inf  # An item comes first in its own list, even among duplicates.
        best = np.argpartition(row, -count)[-count:]
        neighbours[item] = best[np.argsort(-row[best], kind="stable")]
    return neighbours, farthest


def _adjacency(neighbours: np.ndarray) -> sparse.csr_array:
    items, count = neighbours.shape
    starts = np.arange(items + 1) * count
    return sparse.csr_array(
        (np.ones(neighbours.size, np.float32), neighbours.flatten(), starts), (items, items)
    )


def _expanded_sets(neighbours: np.ndarray, k1: int) -> sparse.csr_array:
    """Join each item's reciprocal set with its members' half-size sets that mostly lie in it."""
    wide, narrow = _adjacency(neighbours), _adjacency(neighbours[:, : round(k1 / 2) + 1])
    wide, narrow = wide.multiply(wide.T).tocsr(), narrow.multiply(narrow.T).tocsr()
    shared = (wide @ narrow.T).multiply(wide).tocsr()
    shared.data = (3 * shared.data > 2 * narrow.sum(axis=1)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    return (wide + shared @ narrow).tocsr()
