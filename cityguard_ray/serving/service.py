"""The encoder and the accountant: what each route does, with no HTTP and no Ray in it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cityguard_ray.data.images import ImageError, decode
from cityguard_ray.data.times import format_time
from cityguard_ray.errors import CityGuardError, InputError, TooLargeError
from cityguard_ray.gallery import audit, keys, records, releases, store, vectors
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.keys import Key, RoleError
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.shard import Filter, Hits, merge
from cityguard_ray.model.encoder import Encoder
from cityguard_ray.privacy.mechanisms import Mechanism
from cityguard_ray.serving.ingest import content_of, frame_digest

MAX_FRAMES = 64
MAX_K = 1000
_SHARD_SECONDS = 10.0
_TRANSIT_CANDIDATES = 500  # Best by appearance, which the transit prior then puts in order.

ShardSearch = Callable[[np.ndarray, int, Filter, int], Awaitable[Hits]]
logger = logging.getLogger(__name__)


class NotReadyError(CityGuardError):
    pass


@dataclass(frozen=True)
class Sighting:
    """The encoded frames of one track, and where and when it was seen."""

    frames: Sequence[bytes]
    camera: str | None = None
    time: float | None = None

    def __post_init__(self) -> None:
        if not self.frames:
            raise InputError("Send at least one `image` part.")
        if len(self.frames) > MAX_FRAMES:
            raise TooLargeError(f"Send at most {MAX_FRAMES} `image` parts.")
        if self.camera is not None:
            checked_text(self.camera, "camera")

    @property
    def content(self) -> str:
        return content_of(map(frame_digest, self.frames))


@dataclass(frozen=True)
class Search:
    sighting: Sighting
    purpose: str
    k: int = 10
    where: Filter = Filter()  # noqa: RUF009 (it is frozen)
    false_match_rate: float | None = None

    def __post_init__(self) -> None:
        checked_text(self.purpose, "purpose", MAX_PURPOSE)
        for camera in self.where.cameras:
            checked_text(camera, "cameras")
        if not 1 <= self.k <= MAX_K:
            raise InputError(f"k is {self.k}. Keep it from 1 to {MAX_K}.")


class Service:
    def __init__(self, gallery: Gallery, encoder: Encoder, shards: Sequence[ShardSearch]) -> None:
        self.gallery, self.encoder, self.shards = gallery, encoder, shards

    async def search(self, key: Key, search: Search) -> dict[str, Any]:
        config, seen = self.gallery.config, search.sighting
        rate = search.false_match_rate
        rate = config.policy.false_match_rate if rate is None else rate
        threshold = config.search_scores.threshold(rate) if config.search_scores else None
        where = search.where
        detail = {
            "k": search.k,
            "cameras": where.cameras or None,
            "since": format_time(where.since),
            "until": format_time(where.until),
        }
        query, sequence = await asyncio.to_thread(
            self._admit, key, seen, self.gallery.query_mechanism, "search", search.purpose, detail
        )
        timed = bool(seen.camera and seen.time is not None and self.encoder.model.card.transit)
        wanted = max(search.k, _TRANSIT_CANDIDATES) if timed else search.k
        hits, partial = await self._ask_shards(query, wanted, where, sequence)
        matches = await asyncio.to_thread(self._matches, hits, seen if timed else None, threshold)
        return {"matches": matches[: search.k], "partial": partial, "threshold": threshold}

    def add(self, key: Key, name: str, seen: Sighting) -> dict[str, Any]:
        track = records.Track(name, seen.camera, seen.time, seen.content)
        pixels = self._decode(seen)
        (verdict,) = records.review(self.gallery, [track])
        if verdict == "new":
            (verdict,) = records.add(
                self.gallery, [track], self._encode(pixels, seen)[None], key.name
            )
        if isinstance(verdict, CityGuardError):
            raise verdict
        epsilon = self.gallery.policy.epsilon
        return {"track": name, "epsilon": epsilon, "duplicate": verdict == "duplicate"}

    def embed(self, key: Key, seen: Sighting, purpose: str) -> dict[str, Any]:
        policy = self.gallery.policy
        if policy.epsilon is None:
            raise RoleError(
                "This gallery adds no noise, and the service hands out no clean vector."
            )
        mechanism = self.gallery.query_mechanism or self.gallery.mechanism
        vector, _ = self._admit(key, seen, mechanism, "embed", purpose, {})
        return {"embedding": vector.tolist(), "epsilon": policy.query_epsilon or policy.epsilon}

    async def require_ready(self) -> None:
        await asyncio.to_thread(self.gallery.store.check)
        nothing = np.zeros(self.gallery.config.dim, np.float32)
        if (await self._ask_shards(nothing, 1, Filter(), 0))[1]:
            raise NotReadyError("A shard is not answering. Try again shortly.")

    def _admit(
        self,
        key: Key,
        seen: Sighting,
        mechanism: Mechanism | None,
        action: str,
        purpose: str,
        detail: dict[str, Any],
    ) -> tuple[np.ndarray, int]:
        """Check quota and budget, audit, encode and charge. Also gives the store's sequence."""
        gallery, pixels = self.gallery, self._decode(seen)
        release = mechanism and releases.vector_release(gallery, key, mechanism, seen.content)
        with gallery.store.write() as db:
            reply = release.kept(db) if release else None
            keys.count_query(db, key)
            audit.log(gallery.store, db, key.name, action, purpose, **detail)
            sequence = store.sequence(db)
        if reply is None:
            clean = self._encode(pixels, seen)
            if not (mechanism and release):
                return clean, sequence
            with gallery.store.write() as db:
                reply = release.settle(db, lambda: releases.noised_bytes(mechanism, clean))
        return np.frombuffer(reply, vectors.VECTOR_TYPE).astype(np.float32), sequence

    def _decode(self, seen: Sighting) -> np.ndarray:
        frames = []
        for number, encoded in enumerate(seen.frames, start=1):
            try:
                frames.append(decode(encoded, self.encoder.size))
            except ImageError as error:
                raise type(error)(
                    f"Image {number} is unusable: {error}. Send a person crop."
                ) from None
        return np.stack(frames)

    def _encode(self, pixels: np.ndarray, seen: Sighting) -> np.ndarray:
        encoder, camera = self.encoder, seen.camera or ""
        pooled = encoder.pool(encoder.features(pixels, [camera] * len(pixels)))
        embedding = encoder.finish(pooled[None], [camera])
        return encoder.model.project(embedding, self.gallery.config.dim)[0]

    async def _ask_shards(
        self, query: np.ndarray, k: int, where: Filter, sequence: int
    ) -> tuple[Hits, bool]:
        asked = (
            asyncio.wait_for(s(query, k, where, sequence), _SHARD_SECONDS) for s in self.shards
        )
        answers = await asyncio.gather(*asked, return_exceptions=True)
        for number, answer in enumerate(answers):
            if not isinstance(answer, Hits):
                logger.warning("Shard %d did not answer: %s", number, type(answer).__name__)
        if not (hits := [answer for answer in answers if isinstance(answer, Hits)]):
            raise NotReadyError("No shard is answering. Try again shortly.")
        return merge(hits, k), len(hits) < len(answers)

    def _matches(
        self, hits: Hits, timed: Sighting | None, threshold: float | None
    ) -> list[dict[str, Any]]:
        """Names come from the store, so a record that was just erased cannot be returned."""
        found = records.describe(self.gallery, hits.records.tolist())
        live = np.isin(hits.records, list(found))
        rows = [found[number] for number in hits.records[live].tolist()]
        scores = similarities = hits.scores[live].astype(float)
        calibration, prior = self.gallery.config.search_scores, self.encoder.model.card.transit
        if timed and timed.camera and timed.time is not None and prior and calibration:
            times = np.array([row.time for row in rows], float)
            odds = prior.log_odds(timed.camera, timed.time, [row.camera for row in rows], times)
            scores = similarities + odds / calibration.slope
        return [
            {
                "track": rows[i].track,
                "camera": rows[i].camera,
                "time": format_time(rows[i].time),
                "score": scores[i],
                "similarity": similarities[i],
                "probability": calibration and calibration.probability(scores[i]),
                "match": None
                if threshold is None
                else bool(min(scores[i], similarities[i]) >= threshold),
            }
            for i in np.argsort(-scores, kind="stable")
        ]
