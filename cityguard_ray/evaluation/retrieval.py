"""Score embeddings under their data set's protocol."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.intervals import IdentityTotals
from cityguard_ray.evaluation.metrics import JUNK, Judge, QueryScores, cosine_rows, score_queries
from cityguard_ray.evaluation.rerank import reranked_rows
from cityguard_ray.evaluation.simulated_gallery import SimulatedGallery
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.scoring.tables import ScoreTables

Similarity = Callable[[Embeddings, Embeddings], Iterator[np.ndarray]]


@dataclass(frozen=True)
class Evaluation:
    """An evaluation has the `scores` of its protocol's first mode, and any other `modes`."""

    scores: QueryScores
    modes: dict[str, QueryScores]
    queries: int
    unmatched: int
    gallery: int
    trials: int
    camera_filter: bool

    def summary(self) -> dict[str, Any]:
        totals = IdentityTotals.of(self.scores)
        return self.scores.means() | {
            "queries": self.queries,
            "queries_without_match": self.unmatched,
            "gallery": self.gallery,
            "trials": self.trials,
            "camera_filter": self.camera_filter,
            "intervals": totals.intervals(),
            "by_identity": asdict(totals),
            "modes": {name: scores.means() for name, scores in self.modes.items()},
        }


def cosine(query: Embeddings, gallery: Embeddings) -> Iterator[np.ndarray]:
    return cosine_rows(query.vectors, gallery.vectors)


def reranked(query: Embeddings, gallery: Embeddings) -> Iterator[np.ndarray]:
    return reranked_rows(query.vectors, gallery.vectors)


def as_served(similarity: Similarity, tables: ScoreTables, prior: TransitPrior) -> Similarity:
    """Score as the service does, with the transit prior. Records far down keep their order."""

    def rescored(query: Embeddings, gallery: Embeddings) -> Iterator[np.ndarray]:
        asked, stored = query.manifest, gallery.manifest
        served = SimulatedGallery(
            gallery.vectors, stored.text("camera"), stored.times, tables, prior
        )
        sightings = zip(query.vectors, asked.text("camera"), asked.times, strict=True)
        judge = Judge(asked, stored)
        for number, row in enumerate(similarity(query, gallery)):
            vector, camera, time = next(sightings)
            matches, impostors = judge(number)
            ignored = np.setdiff1d(np.flatnonzero(~impostors), matches)
            cosines = row
            if similarity is not cosine:  # Its order takes the values that the tables know.
                cosines[np.argsort(row)] = np.sort(gallery.vectors @ vector)
            ranking = served.search(vector, cosines, camera, time, ignored)
            scores = cosines.astype(float) - 3
            scores[ranking.records] = ranking.scores - 1e-12 * np.arange(len(ranking.records))
            yield scores

    return rescored


def scored_rows(manifest: Manifest) -> Manifest:
    """Return the rows that an evaluation needs."""
    if trials := manifest.protocol.trials:
        paths = frozenset().union(*(trial.query | trial.gallery for trial in trials))
        return manifest.take([path in paths for path in manifest.text("path")])
    for split in ("query", "gallery"):
        if not len(manifest.split(split)) or not manifest.distinct("identity"):
            raise InputError(
                f"The data has no labelled {split} images to evaluate on. Give people with two or "
                "more images each: in a manifest, or in one folder per person."
            )
    return manifest.split("query", "gallery")


def trial_sets(embeddings: Embeddings) -> Iterator[tuple[str, Embeddings, Embeddings]]:
    """Yield (mode, queries, gallery) for each trial."""
    manifest, protocol = embeddings.manifest, embeddings.manifest.protocol
    scored_rows(manifest)
    usable = manifest.text("identity") != JUNK

    def side(column: str, values: Container[str]) -> Embeddings:
        return embeddings.take(usable & [value in values for value in manifest.text(column)])

    if not protocol.trials:
        splits = ("query", "gallery") if protocol.queries_in_gallery else ("gallery",)
        yield "", side("split", ("query",)), side("split", splits)
    for trial in protocol.trials:
        yield trial.name, side("path", trial.query), side("path", trial.gallery)


def require_matches(scores: QueryScores) -> QueryScores:
    if not len(scores.ap):
        raise InputError(
            "No query has a true match in the gallery. A match needs the query's identity and, "
            "where the data has several cameras, another camera."
        )
    return scores


def evaluate(embeddings: Embeddings, similarity: Similarity = cosine) -> Evaluation:
    """Rank the gallery for each query. This is the step that the other `evaluate_` functions share.

    Args:
        embeddings: Vectors whose manifest has identities and a `query` and a `gallery` split.
        similarity: Scores the queries against the gallery. By default it is the cosine.

    Returns:
        Each query's scores. Its `summary()` has their means and intervals.

    Raises:
        InputError: No query has a true match.
    """
    results, sizes = defaultdict(list), []
    for mode, query, gallery in trial_sets(embeddings):
        judge = Judge(query.manifest, gallery.manifest)
        results[mode].append(score_queries(similarity(query, gallery), judge))
        sizes.append((len(query.manifest), len(gallery.manifest), judge.camera_filter))
    first = next(iter(results.values()))
    scored = len(require_matches(first[0]).ap)
    modes = {mode: QueryScores.joined(parts) for mode, parts in results.items()}
    queries, gallery_size, camera_filter = sizes[0]
    return Evaluation(
        scores=next(iter(modes.values())),
        modes=modes if len(modes) > 1 else {},
        queries=scored,
        unmatched=queries - scored,
        gallery=gallery_size,
        trials=len(first),
        camera_filter=camera_filter,
    )


def leave_one_out(embeddings: Embeddings, max_queries: int = 2000) -> tuple[Embeddings, Judge]:
    """Held-out people have no query split, so their images search all the others."""
    rows = np.arange(len(embeddings.manifest))
    query = embeddings.take(rows[:: -(-len(rows) // max_queries)])
    return query, Judge(query.manifest, embeddings.manifest)
