"""Embed and score the held-out people, on all workers together."""

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.evaluation.metrics import cosine_rows, score_queries
from cityguard_ray.evaluation.retrieval import leave_one_out
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.training.step import distributed


def raw_features(
    encoder: Encoder, manifest: Manifest, on_progress: OnProgress = silent
) -> tuple[Manifest, np.ndarray]:
    """Embed a share on each worker, and give every worker the whole."""
    share = np.array_split(np.arange(len(manifest)), distributed.workers())[distributed.rank()]
    readable, features = encoder.raw(manifest.take(share), on_progress=on_progress)
    if len(readable) < len(share):
        lost = readable.skipped[-1]
        raise OSError(f"{lost.path} was readable when the run began, but now {lost.reason}")
    return manifest, np.concatenate(distributed.gather_objects(features))


def validate(embeddings: Embeddings) -> dict[str, float]:
    """Let each image search the others. The result is empty if none has a true match."""
    if not len(embeddings.manifest):
        return {}
    query, judge = leave_one_out(embeddings)
    scores = score_queries(cosine_rows(query.vectors, embeddings.vectors), judge)
    return scores.means() if len(scores.ap) else {}
