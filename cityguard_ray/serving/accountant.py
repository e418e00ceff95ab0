"""From pictures to the vectors that may be used: quota, budget, audit, encoding and noise.

Both steps work on groups of orders, in which each order succeeds or fails alone. An order is
audited, and refused if it must be, before it reaches the encoder.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cityguard_ray.data.embeddings import unit
from cityguard_ray.data.images import Size
from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import admission, audit, releases
from cityguard_ray.gallery.governance.admission import Admission
from cityguard_ray.gallery.governance.keys import Key
from cityguard_ray.gallery.store import rows, vectors
from cityguard_ray.gallery.store.sql import DIGEST_LENGTH
from cityguard_ray.serving.models import LoadedModel, Models
from cityguard_ray.serving.requests import Sighting, Stored, decoded


@dataclass(frozen=True)
class Order:
    """The queries of one request, or else its new records, which are noised as they are stored."""

    key: Key | None  # None for the operator, who has no quota and no account.
    sightings: Sequence[Sighting]
    entries: Sequence[audit.Entry] = ()  # One for each query.
    noised: bool = False  # Whether the vectors are noised, and charged to the key.
    every_model: bool = False
    stored: Stored = field(default_factory=Stored)  # Part of every query.


@dataclass
class Job:
    """An order on its way. It holds an `error` from the step that refused it."""

    order: Order
    error: CityGuardError | None = None
    models: Sequence[LoadedModel] = ()
    admission: Admission | None = None
    stored: Sequence[rows.Record] = ()
    pixels: dict[Size, list[np.ndarray]] = field(default_factory=dict)
    vectors: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)  # By place and model.

    def query(self, place: int, model: LoadedModel) -> np.ndarray | None:
        """The pictures and the stored tracks together. Noisier records count for less."""
        pictured = self.vectors.get((place, model.stored.number))
        if not (own := [record for record in self.stored if record.model == model.stored.number]):
            return pictured
        total = model.fidelity * rows.unpack(own).sum(axis=0)
        return unit(total if pictured is None else total + pictured)


class Accountant:
    def __init__(self, gallery: Gallery, models: Models) -> None:
        self.gallery, self.models = gallery, models

    def admit(self, jobs: Sequence[Job]) -> None:
        """Decode, and then count and log all the queries in one transaction."""
        for job in jobs:
            with failing(job):
                held = self.gallery.config.models[: None if job.order.every_model else 1]
                self._prepare(job, self.models.ready(held))
        if not (asking := [job for job in jobs if job.order.entries and not job.error]):
            return
        with failing(*asking):
            outcomes = admission.admit(self.gallery, [self._request(job.order) for job in asking])
            for job, outcome in zip(asking, outcomes, strict=True):
                with failing(job):
                    self._take(job, outcome)

    def encode(self, jobs: Sequence[Job]) -> None:
        """One pass through each model's network, and then the noise that is due."""
        waiting: dict[LoadedModel, list[tuple[Job, int]]] = defaultdict(list)
        for job in (job for job in jobs if not job.error):
            for place, seen in enumerate(job.order.sightings):
                for model in job.models:
                    if seen.frames and (place, model.stored.number) not in job.vectors:
                        waiting[model].append((job, place))
        for model, queries in waiting.items():
            size, number = model.encoder.size, model.stored.number
            tracks = [(j.pixels[size][n], j.order.sightings[n].camera or "") for j, n in queries]
            with failing(*(job for job, _ in queries)):
                for (job, place), vector in zip(queries, model.encode(tracks), strict=True):
                    job.vectors[place, number] = vector
        owing = [(j, j.admission) for j in jobs if j.admission and j.order.noised and not j.error]
        if owing := [(job, own) for job, own in owing if len(own.kept) < len(own.releases)]:
            self._settle(owing)

    def _prepare(self, job: Job, models: Sequence[LoadedModel]) -> None:
        job.models = models
        for size in {model.encoder.size for model in models} - job.pixels.keys():
            job.pixels[size] = decoded(job.order.sightings, size)

    def _request(self, order: Order) -> admission.Request:
        contents = {n: seen.content for n, seen in enumerate(order.sightings) if seen.frames}
        entries = list(order.entries)
        for place, content in contents.items():
            digest = self.gallery.store.keyed_hash("query", content)[:DIGEST_LENGTH]
            entries[place] = replace(
                entries[place], detail={**entries[place].detail, "query": digest}
            )
        noised = contents if order.noised else {}
        return admission.Request(order.key, entries, noised, order.every_model)

    def _take(self, job: Job, outcome: Admission | CityGuardError) -> None:
        if isinstance(outcome, CityGuardError):
            raise outcome
        job.admission = outcome
        self._prepare(job, self.models.ready(outcome.models))  # They may have changed just now.
        job.vectors |= {place: _vector(reply) for place, reply in outcome.kept.items()}
        if stored := job.order.stored:
            job.stored = records.named(self.gallery, stored.tracks, stored.ids)

    def _settle(self, owing: Sequence[tuple[Job, Admission]]) -> None:
        gallery = self.gallery
        with failing(*(job for job, _ in owing)), gallery.store.write() as db:
            for job, admitted in owing:
                due = {
                    at: each for at, each in admitted.releases.items() if at not in admitted.kept
                }
                noises = {m.number: releases.vector_mechanism(gallery, m) for m in admitted.models}
                with failing(job):  # It is refused before anything of it is written.
                    together = list(due.values())
                    releases.Standing(gallery, db, together).require_funds(together)
                    for at, release in due.items():
                        draw = partial(releases.noised_bytes, noises[at[1]], job.vectors[at])
                        job.vectors[at] = _vector(release.settle(db, draw))


@contextmanager
def failing(*jobs: Job) -> Iterator[None]:
    """Keeps a refusal for these jobs, so that the others of their group go on."""
    try:
        yield
    except CityGuardError as error:
        for job in jobs:
            job.error = job.error or error


def _vector(reply: bytes) -> np.ndarray:
    return vectors.stacked([reply])[0].astype(np.float32)
