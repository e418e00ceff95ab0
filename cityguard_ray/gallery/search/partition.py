"""The records of one model within one shard, and the upkeep of their index."""

import threading
import time
from contextlib import nullcontext

import numpy as np
from sqlalchemy import func, select

from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.search import index, snapshots
from cityguard_ray.gallery.search.memory import Filter, ShardMemory
from cityguard_ray.gallery.store import rows, vectors
from cityguard_ray.gallery.store.schema import erasures, records
from cityguard_ray.gallery.store.sql import sequence
from cityguard_ray.scoring.cohort import Cohort
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.weights import TransitWeights

RENEW_SECONDS = 300.0
_RESAVE_SECONDS = 10.0
_CLEAN_UP_SECONDS = 300.0  # Expired records are usually erased by then, and need no mask before.
_IDLE_PER_BUILD = 10  # Rebuilding takes at most a tenth of a shard's time.


class Partition:
    """It answers as soon as it is made, exactly if it had no snapshot.

    `maintain` builds the index that suits its size beside the one in use, and then swaps them.
    """

    def __init__(
        self, gallery: Gallery, model: GalleryModel, number: int, count: int, gpu: bool
    ) -> None:
        self.gallery, self.gpu = gallery, gpu
        # Adding 0 keeps the planner from reading a model's whole index for a few new records.
        self._own = records.c.model + 0 == model.number, records.c.sequence % count == number
        name = f"{number}-of-{count}" + (f"-{model.folder}" if model.number else "")
        self.snapshot = snapshots.Snapshot(gallery.path, name, gallery.store)
        self._lock = threading.RLock()
        with gallery.store.read() as db:
            latest = sequence(db)
        saved = self.snapshot.load()
        self.from_snapshot = bool(saved and saved[0]["sequence"] <= latest and "age" in saved[1])
        self._held = (
            ShardMemory.restored(*saved) if saved and self.from_snapshot else ShardMemory(model.dim)
        )
        self._renewed_at, self._renewed_to = time.monotonic(), self._held.sequence
        self._build_seconds = 0.0
        self.follow()

    def __len__(self) -> int:
        return len(self._held)

    @property
    def kind(self) -> index.Kind:
        return self._held.kind

    def follow(self) -> None:
        """Apply all that the store has committed since the last call."""
        with self._lock:
            self._catch_up(self._held)

    def search(
        self,
        query: np.ndarray,
        k: int,
        where: Filter,
        at_least: int,
        weights: TransitWeights | None,
    ) -> Hits:
        with self._lock:
            if at_least > self._held.sequence:
                self.follow()
            return self._held.search(query, k, where, weights, self._cutoff)

    def cohort(self, size: int) -> Cohort:
        with self._lock:
            return self._held.cohort(size, self._cutoff)

    def maintain(self) -> None:
        """Call now and then, from one thread."""
        idle = time.monotonic() - self._renewed_at
        rested = idle > _IDLE_PER_BUILD * self._build_seconds
        outgrown = self._held.kind != self._wanted_kind()
        changed = self._held.sequence > self._renewed_to and idle > RENEW_SECONDS
        unsaved = self._held.index and idle > _RESAVE_SECONDS and not self.snapshot.path.exists()
        if outgrown or (rested and (changed or unsaved)):
            self.renew()

    def renew(self) -> None:
        """Rebuild the index without what was erased, and save it. Searches go on meanwhile."""
        started, kind = time.monotonic(), self._wanted_kind()
        # With no index to build, reading the store is about as quick as reading a snapshot.
        with self.snapshot.saving() if kind != "exact" else nullcontext() as save:
            with self._lock:
                self.follow()
                self.gallery.store.refresh()  # The snapshot must take the newest key.
                fresh = self._held.compacted()
            fresh.build_index(kind)
            save(*fresh.dump()) if save else self.snapshot.delete()
        self._renewed_to = fresh.sequence
        self._catch_up(fresh)
        with self._lock:
            self._catch_up(fresh)
            self._held = fresh
        self._renewed_at = time.monotonic()
        self._build_seconds = self._renewed_at - started

    @property
    def _cutoff(self) -> float:
        return self.gallery.retention_cutoff - _CLEAN_UP_SECONDS

    def _wanted_kind(self) -> index.Kind:
        """A shard that hovers at a threshold keeps its index, rather than rebuild it each time."""
        setting, size = self.gallery.policy.index, len(self)
        near = [index.kind_for(setting, count, self.gpu) for count in (size, size + size // 4)]
        return self._held.kind if self._held.kind in near else near[0]

    def _catch_up(self, held: ShardMemory) -> None:
        """Safe to repeat after failing half-way."""
        with self.gallery.store.read() as db:
            if (latest := sequence(db)) <= held.sequence:
                return
            since = select(erasures.c.record).where(erasures.c.sequence > held.sequence)
            erased = db.scalars(since).all() if len(held) else []
            # Old rows of `erasures` are pruned, and what they named is older than every record.
            oldest = db.scalar(select(func.min(records.c.sequence))) or latest + 1
        held.erase(erased, below=oldest)
        after = max(held.sequence, held.last_record)
        for page in rows.pages(
            self.gallery.store, records.c.sequence <= latest, *self._own, after=after
        ):
            numbers, _, _, _, cameras, times, ages, _, packed, *_ = zip(*page, strict=True)
            held.append(numbers, cameras, times, vectors.stacked(packed), ages)
        held.sequence = latest
