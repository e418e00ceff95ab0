"""A partition holds one model's records within one shard, and maintains their indexes."""

import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from sqlalchemy import func, select

from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.search import index, snapshots
from cityguard_ray.gallery.search.memory import Filter, ShardMemory
from cityguard_ray.gallery.search.part import Part
from cityguard_ray.gallery.store.schema import erasures, records
from cityguard_ray.gallery.store.sql import sequence
from cityguard_ray.gallery.store.tables import rows, vectors
from cityguard_ray.scoring.cohort import Cohort
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.weights import TransitWeights

RENEW_SECONDS = 300.0
_RESAVE_SECONDS = 10.0
_CLEAN_UP_SECONDS = 300.0  # Expired records are usually erased by then, and need no mask before.
_IDLE_PER_BUILD = 10  # Rebuilding takes at most a tenth of a shard's time.
_YOUNG = 5000  # A new part is scanned exactly up to this size.


class Partition:
    """It answers as soon as it is made, exactly if it had no snapshot.

    `maintain` builds a part's next index beside the one in use, and then swaps them. A part is
    rebuilt only if it has outgrown its kind of index or holds erased rows.
    """

    def __init__(
        self, gallery: StoredGallery, model: GalleryModel, number: int, count: int, gpu: bool
    ) -> None:
        self.gallery, self.gpu = gallery, gpu
        # Adding 0 keeps the planner from reading a model's whole index for a few new records.
        self._own = records.c.model + 0 == model.number, records.c.sequence % count == number
        name = f"{number}-of-{count}" + (f"-{model.folder}" if model.number else "")
        self.snapshot = snapshots.Snapshot(gallery.home, name, gallery.store)
        self._lock = threading.RLock()
        with gallery.store.read() as db:
            latest = sequence(db)
        saved = self.snapshot.load()
        self.from_snapshot = bool(saved and saved[0]["sequence"] <= latest and "parts" in saved[0])
        self.held = (
            ShardMemory.restored(*saved) if saved and self.from_snapshot else ShardMemory(model.dim)
        )
        self._renewed_at, self._renewed_to = time.monotonic(), self.held.sequence
        self._build_seconds = 0.0
        self.follow()

    def __len__(self) -> int:
        return len(self.held)

    @property
    def kind(self) -> index.Kind:
        return max(self.held.parts, key=len).kind

    def follow(self) -> None:
        """Apply all that the store has committed. It is safe to repeat after failing half-way."""
        with self._lock:
            held, store = self.held, self.gallery.store
            with store.read() as db:
                if (latest := sequence(db)) <= held.sequence:
                    return
                since = select(erasures.c.record).where(erasures.c.sequence > held.sequence)
                erased = db.scalars(since).all() if len(held) else []
                # Old rows of `erasures` are pruned, and what they named is older than every record.
                oldest = db.scalar(select(func.min(records.c.sequence))) or latest + 1
            held.erase(erased, below=oldest)
            after = max(held.sequence, held.last_record)
            for page in rows.pages(store, records.c.sequence <= latest, *self._own, after=after):
                numbers, _, _, _, cameras, times, ages, _, packed, *_ = zip(*page, strict=True)
                held.append(numbers, cameras, times, vectors.stacked(packed), ages)
            held.sequence = latest

    def search(
        self,
        queries: np.ndarray,
        k: int,
        where: Filter,
        weights: Sequence[TransitWeights | None],
        at_least: int,
    ) -> list[Hits]:
        with self._lock:
            if at_least > self.held.sequence:
                self.follow()
            return self.held.search(queries, k, where, weights, self._cutoff)

    def cohort(self, size: int) -> Cohort:
        with self._lock:
            return self.held.cohort(size, self._cutoff)

    def maintain(self) -> None:
        """Call now and then, from one thread."""
        idle = time.monotonic() - self._renewed_at
        rested = idle > _IDLE_PER_BUILD * self._build_seconds
        changed = self.held.sequence > self._renewed_to and idle > RENEW_SECONDS
        indexed = self.kind != "exact" and idle > _RESAVE_SECONDS
        unsaved = indexed and not self.snapshot.exists()
        if self._outgrown() or (rested and (changed or unsaved)):
            self.renew()

    def renew(self) -> None:
        """Rebuild the parts that need it, and save the snapshot. Searches go on meanwhile."""
        started = time.monotonic()
        # With no index to build, reading the store is about as quick as reading a snapshot.
        indexed = any(self._wanted_kind(part) != "exact" for part in self.held.parts)
        with self.snapshot.saving() if indexed else nullcontext() as save:
            self.follow()
            self._renewed_to = self.held.sequence
            for part in dict.fromkeys(
                [*self._outgrown(), *(p for p in self.held.parts if p.erased)]
            ):
                self._rebuild(part)
            with self._lock:
                self.gallery.store.refresh()  # The snapshot must take the newest key.
                dumped = self.held.dump() if save else None
            save(*dumped) if save and dumped else self.snapshot.delete()
        self._renewed_at = time.monotonic()
        self._build_seconds = self._renewed_at - started

    def _rebuild(self, part: Part) -> None:
        with self._lock:
            copies, copied_to = self.held.copies(part), self.held.last_record
        for copy in copies:
            copy.build_index(self._wanted_kind(copy, part.kind))
        with self._lock:
            self.follow()
            self.held.replace(part, copies, copied_to)

    @property
    def _cutoff(self) -> float:
        return self.gallery.retention_cutoff - _CLEAN_UP_SECONDS

    def _outgrown(self) -> list[Part]:
        with self._lock:
            return [
                part
                for part in self.held.parts
                if part.kind != self._wanted_kind(part) or self.held.is_overfull(part)
            ]

    def _wanted_kind(self, part: Part, has: index.Kind | None = None) -> index.Kind:
        """A shard that hovers at a threshold keeps its index, rather than rebuild it each time."""
        setting, size, has = self.gallery.policy.index, len(self), has or part.kind
        near = [index.kind_for(setting, count, self.gpu) for count in (size, size + size // 4)]
        if len(part) < min(_YOUNG, size // 2) and near[0] != "gpu":
            return "exact"
        return has if has in near else near[0]
