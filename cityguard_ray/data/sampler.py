"""Draw batches of P identities with K images each, spread over cameras."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
from pydantic import Field

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.errors import InputError
from cityguard_ray.settings import Settings


class SamplerConfig(Settings):
    identities: int = Field(16, ge=2, description="P, per worker")
    images: int = Field(4, ge=2, description="K, per identity")
    clip: int = Field(1, ge=1, description="Frames drawn together from one track")
    similar: int = Field(1, ge=1, description="Identities that look alike come in groups of this")
    balance: str | None = Field(None, description="A column whose groups are drawn equally often")
    steps: int | None = Field(None, ge=1, description="Per epoch; by default one pass's worth")


class IdentitySampler:
    """Every worker derives the same global batch from (seed, epoch) and takes its own slice.

    So workers take equally many steps, never share an identity within a step, and need no
    sampler state in a checkpoint.
    """

    def __init__(
        self, manifest: Manifest, config: SamplerConfig, seed: int, rank: int = 0, workers: int = 1
    ) -> None:
        self.config, self.seed, self.rank, self.workers = config, seed, rank, workers
        labels, cameras = manifest.codes("identity"), manifest.text("camera")
        people = int(labels.max(initial=-1)) + 1
        if people < 2 * workers:
            raise InputError(
                f"Training needs two identities for each of its {workers} worker(s), and has "
                f"{people}. Add people to the train split, or use fewer workers."
            )
        self.per_worker = min(config.identities, people // workers)
        step_images = self.per_worker * workers * config.images
        self.steps = config.steps or math.ceil(len(manifest) / step_images)
        units = manifest.tracks() if config.clip > 1 else np.arange(len(manifest))[:, None]
        self._units: list[dict[str, list[np.ndarray]]] = [defaultdict(list) for _ in range(people)]
        for rows in units:
            self._units[labels[rows[0]]][cameras[rows[0]]].append(rows)
        self._weights = _group_weights(manifest, config.balance) if config.balance else None

    def epoch(self, epoch: int, neighbours: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield this worker's rows for each step. `neighbours` lists each identity's nearest."""
        shared = np.random.default_rng([self.seed, epoch])
        own = np.random.default_rng([self.seed, epoch, self.rank + 1])
        for people in islice(self._global_batches(shared, neighbours), self.steps):
            mine = people.reshape(self.workers, -1)[self.rank]
            yield np.concatenate([self._draw(person, own) for person in mine])

    def everybody(self) -> np.ndarray:
        """Draw the rows of a batch that holds every identity. All workers get the same ones."""
        rng = np.random.default_rng(self.seed)
        return np.concatenate([self._draw(person, rng) for person in range(len(self._units))])

    def _global_batches(
        self, rng: np.random.Generator, neighbours: np.ndarray | None
    ) -> Iterator[np.ndarray]:
        count, size = len(self._units), self.per_worker * self.workers
        while True:
            if self._weights is not None:
                yield rng.choice(count, size, replace=False, p=self._weights)
            else:
                order = rng.permutation(count)[: count - count % size]
                if neighbours is not None:
                    order = _grouped(order, neighbours, self.config.similar)
                yield from order.reshape(-1, size)

    def _draw(self, person: int, rng: np.random.Generator) -> np.ndarray:
        """Take from each camera in turn, and repeat an image only when all are used."""
        cameras = list(self._units[person].values())
        places = [
            (turn, order, cameras[camera][unit])
            for order, camera in enumerate(rng.permutation(len(cameras)))
            for turn, unit in enumerate(rng.permutation(len(cameras[camera])))
        ]
        units = cycle(rows for *_, rows in sorted(places, key=lambda place: place[:2]))
        drawn: list[int] = []
        while len(drawn) < self.config.images:
            drawn += rng.permutation(next(units))[: self.config.clip].tolist()
        return np.array(drawn[: self.config.images])


def _grouped(order: np.ndarray, neighbours: np.ndarray, size: int) -> np.ndarray:
    """Move each identity's nearest up behind it: random impostors soon teach nothing."""
    waiting = set(order.tolist())
    grouped: list[int] = []
    for person in order.tolist():
        if person in waiting:
            near = [
                other
                for other in neighbours[person].tolist()
                if other in waiting and other != person
            ]
            grouped += [person, *near[: size - 1]]
            waiting.difference_update(grouped[-size:])
    return np.array(grouped)


def _group_weights(manifest: Manifest, column: str) -> np.ndarray:
    """Each image weighs the inverse of its group's size; a person weighs their images' sum."""
    groups = manifest.text(column)
    sizes = Counter(groups)
    weights = np.bincount(manifest.codes("identity"), [1 / sizes[group] for group in groups])
    return weights / weights.sum()
