"""Store one batch of tracks or one recording, in this process or in a Ray Data worker.

A worker stores its own batch and returns only counts, so no pixel and no vector passes through
Ray's object store, which may spill to disk. A batch that Ray retries finds duplicates.
"""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from sqlalchemy import Connection

from cityguard_ray.data.manifest import Manifest, Skipped
from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.records import Outcome, Track
from cityguard_ray.gallery.store.sharing import require_shared
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.provision import open_encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.runtime import capacity, cluster
from cityguard_ray.runtime.storage import Location


@dataclass
class Ingested:
    """The result counts what became of the tracks that were given.

    Attributes:
        added: How many were stored.
        duplicates: How many were stored before.
        refused: Why each refused one was refused.
        skipped: The files that could not be read.
        warnings: What the user should know.
        gone: How many tracks of recordings were read before, and are no longer stored.
    """

    added: int = 0
    duplicates: int = 0
    refused: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gone: int = 0

    def __iadd__(self, other: Self) -> Self:
        self.added += other.added
        self.duplicates += other.duplicates
        self.gone += other.gone
        self.refused += other.refused
        self.skipped += other.skipped
        self.warnings += other.warnings
        return self

    def count(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            self.added += outcome == "new"
            self.duplicates += outcome == "duplicate"
            if isinstance(outcome, CityGuardError):
                self.refused.append(str(outcome))


class Ingestion(Protocol):
    """This names its files, and holds no pixels."""

    def run(
        self, gallery: StoredGallery, encoder: Encoder, on_progress: OnProgress
    ) -> Ingested: ...


@dataclass(frozen=True)
class Commit:
    frames: Manifest  # Its `track` is a place in `tracks`, since names repeat.
    tracks: list[Track]
    actor: str

    def run(self, gallery: StoredGallery, encoder: Encoder, on_progress: OnProgress) -> Ingested:
        readable, features = encoder.raw(self.frames, on_progress=on_progress, allow_none=True)
        result = Ingested(skipped=list(readable.skipped))
        if len(readable):
            places, times = readable.text("track").astype(int), readable.times
            order = np.lexsort((times, places))
            groups = np.split(order, np.flatnonzero(np.diff(places[order])) + 1)
            pooled = np.stack([encoder.pool(features[rows], times[rows]) for rows in groups])
            firsts = [rows[0] for rows in groups]
            vectors = encoder.finish(pooled, encoder.camera_names(readable.take(firsts)))
            tracks = [self.tracks[place] for place in places[firsts]]
            result.count(store_tracks(gallery, encoder.model, tracks, vectors, self.actor))
        return result


def store_tracks(
    gallery: StoredGallery,
    model: Model,
    tracks: Sequence[Track],
    vectors: np.ndarray,
    actor: str,
    along: Callable[[Connection], None] | None = None,
) -> list[Outcome]:
    """Store tracks from the model's clean embeddings, at its own dimension or the gallery's."""
    config = gallery.config
    if model.fingerprint == config.fingerprint and vectors.shape[1] != config.dim:
        vectors = model.project(vectors, config.dim)
    return records.add(gallery, tracks, vectors, actor, model.fingerprint, along)


def stream_jobs(
    gallery: StoredGallery,
    jobs: Sequence[Ingestion],
    inputs: Iterable[Location],
    workers: int | None,
    address: str | None,
) -> Iterator[Ingested]:
    """Run the jobs on Ray Data workers, each of which first fetches the `inputs`."""
    with cluster.connect(address, cpus=workers or 0):
        import ray.data

        require_shared(gallery)
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        count, each = worker_pool(workers, address)
        most = min(count, len(jobs))
        # A row is a whole job, so that Ray never splits a track.
        rows = ray.data.from_items([{"job": pickle.dumps(job)} for job in jobs])
        outcomes = rows.map(
            _Worker,
            fn_constructor_args=(str(gallery.path), list(inputs)),
            compute=ray.data.ActorPoolStrategy(min_size=min(workers or 1, most), max_size=most),
            num_cpus=each["CPU"],
            num_gpus=each["GPU"],
        )
        batch: Any
        for batch in outcomes.iter_batches(batch_size=None, batch_format="pyarrow"):
            for outcome in map(pickle.loads, batch["outcome"].to_pylist()):
                if isinstance(outcome, CityGuardError):
                    raise outcome
                yield outcome


class _Worker:
    def __init__(self, gallery: str, inputs: list[Location]) -> None:
        for location in inputs:
            location.fetch()
        self._path = gallery

    @cached_property
    def _opened(self) -> tuple[StoredGallery, Encoder]:
        """Open the gallery late, so that a node without its secret gives an ordinary refusal."""
        return (gallery := StoredGallery.open(self._path)), open_encoder(gallery)

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        outcome: Ingested | CityGuardError
        try:
            outcome = pickle.loads(row["job"]).run(*self._opened, silent)
        except CityGuardError as error:
            outcome = error
        return {"outcome": pickle.dumps(outcome)}


def worker_pool(workers: int | None, address: str | None) -> tuple[int, dict[str, float]]:
    """Count one worker for each GPU that the cluster can have, or else for each core."""
    with capacity.survey(address) as nodes:
        gpus = nodes.room_for({"GPU": 1})
        need = {"CPU": 1.0, "GPU": 1.0 if gpus else 0.0}
        capacity.require(nodes, need, workers or 1)
        return workers or gpus or nodes.cores or nodes.room_for(need), need
