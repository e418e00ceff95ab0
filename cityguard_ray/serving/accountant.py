"""From pictures to the vectors that may be used: quota, budget, audit, encoding and noise.

It works on batches, in which each request succeeds or fails alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, keys, releases
from cityguard_ray.gallery.governance.keys import Key
from cityguard_ray.gallery.store import sql
from cityguard_ray.gallery.store.vectors import VECTOR_TYPE
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.serving.requests import Sighting


@dataclass(frozen=True)
class Use:
    """Who wants a vector and why. With a mechanism, it is noised and charged to the key."""

    key: Key | None  # None for the operator, who has no quota and no account.
    action: str
    purpose: str
    mechanism: Mechanism | None
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Order:
    seen: Sighting
    use: Use | None  # None for a new record, which is noised and charged as it is stored.


@dataclass(frozen=True)
class Grant:
    vector: np.ndarray
    sequence: int  # Of the store, when the order was audited.


Outcomes = dict[int, Grant | CityGuardError]


class Accountant:
    def __init__(self, gallery: Gallery, encoder: Encoder) -> None:
        self.gallery, self.encoder = gallery, encoder

    def fulfil(self, orders: Sequence[Order]) -> list[Grant | CityGuardError]:
        """An order is audited, and refused if it must be, before it reaches the encoder."""
        done: Outcomes = {}
        pixels = {}
        for number, order in enumerate(orders):
            with _failing_alone(done, number):
                pixels[number] = order.seen.pixels(self.encoder.size)
        uses = {n: use for n in pixels if (use := orders[n].use)}
        to_charge = {
            n: (
                releases.vector_release(self.gallery, use.key, noise, orders[n].seen.content),
                noise,
            )
            for n, use in uses.items()
            if (noise := use.mechanism)
        }
        sequence = self._admit(uses, to_charge, done) if uses else 0
        waiting = [number for number in pixels if number not in done]
        vectors = self.encode([(pixels[n], orders[n].seen.camera or "") for n in waiting])
        clean = dict(zip(waiting, vectors, strict=True))
        done |= {n: Grant(vector, sequence) for n, vector in clean.items() if n not in to_charge}
        if owing := [number for number in waiting if number in to_charge]:
            with self.gallery.store.write() as db:
                for number in owing:
                    release, noise = to_charge[number]
                    draw: Callable[[], bytes] = partial(releases.noised_bytes, noise, clean[number])
                    with _failing_alone(done, number):
                        done[number] = _grant(release.settle(db, draw), sequence)
        return [done[number] for number in range(len(orders))]

    def encode(self, tracks: Sequence[tuple[np.ndarray, str]]) -> Sequence[np.ndarray]:
        """The clean vector of each (frames, camera), from one pass through the network."""
        if not tracks:
            return []
        encoder, (frames, cameras) = self.encoder, zip(*tracks, strict=True)
        lengths = [len(track) for track in frames]
        each_frame = [camera for camera, n in zip(cameras, lengths, strict=True) for _ in range(n)]
        features = encoder.features(np.concatenate(frames), each_frame)
        pooled = [encoder.pool(track) for track in np.split(features, np.cumsum(lengths)[:-1])]
        embeddings = encoder.finish(np.stack(pooled), cameras)
        return list(encoder.model.project(embeddings, self.gallery.config.dim))

    def _admit(
        self,
        uses: dict[int, Use],
        to_charge: dict[int, tuple[releases.Release, Mechanism]],
        done: Outcomes,
    ) -> int:
        with self.gallery.store.write() as db:
            sequence = sql.sequence(db)
            for number, use in uses.items():
                with _failing_alone(done, number):
                    kept = to_charge[number][0].kept(db) if number in to_charge else None
                    if use.key:
                        keys.count_query(db, use.key)
                    actor = keys.actor_of(use.key)
                    audit.log(self.gallery.store, db, actor, use.action, use.purpose, **use.detail)
                    if kept is not None:
                        done[number] = _grant(kept, sequence)
        return sequence


def _grant(reply: bytes, sequence: int) -> Grant:
    return Grant(np.frombuffer(reply, VECTOR_TYPE).astype(np.float32), sequence)


@contextmanager
def _failing_alone(done: Outcomes, number: int) -> Iterator[None]:
    """Refusals are raised before anything is written, so the transaction can go on."""
    try:
        yield
    except CityGuardError as error:
        done[number] = error
