"""Lay out a shard's records by time, so that a search reads only its period."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cityguard_ray.gallery.search.part import Part, Selection
from cityguard_ray.gallery.search.snapshots import Arrays, Facts
from cityguard_ray.gallery.store.clock import DAY
from cityguard_ray.gallery.store.tables.vectors import VECTOR_TYPE
from cityguard_ray.scoring.cohort import Cohort, sample
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.weights import REACH, Tally, TransitWeights

FULL = 100_000  # Records, from which a part takes no further day. Each part costs a search 0.2 ms.


@dataclass(frozen=True)
class Filter:
    """`since` is included and `until` is not. A record without a time passes no time filter."""

    cameras: tuple[str, ...] = ()
    since: float | None = None
    until: float | None = None


class ShardMemory:
    """A record lies in the last part that begins by the day from which its age runs."""

    def __init__(self, dim: int, sequence: int = 0, cameras: Sequence[str | None] = ()) -> None:
        self.dim, self.sequence, self.last_record = dim, sequence, 0
        self.parts = [Part(dim)]
        self._codes = {camera: code for code, camera in enumerate(cameras)}
        self._cohort: Cohort | None = None

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def append(
        self,
        numbers: Sequence[int],
        cameras: Sequence[str | None],
        times: Sequence[float | None],
        vectors: np.ndarray,
        ages: Sequence[float],
    ) -> None:
        """Add records with ascending numbers. `ages` are the times that retention runs from."""
        codes = [self._codes.setdefault(camera, len(self._codes)) for camera in cameras]
        rows = {"record": np.array(numbers), "camera": np.array(codes), "vectors": vectors}
        rows |= {"time": np.array(times, float), "age": np.array(ages, float)}
        next_day = float(_days(self.parts[-1].ages[1])) + 1
        if len(self.parts[-1]) >= FULL and _days(rows["age"].max()) >= next_day:
            self.parts.append(Part(self.dim, next_day))
        _deal(self.parts, rows | {"live": np.ones(len(codes), bool)})
        self.last_record, self._cohort = int(numbers[-1]), None

    def erase(self, numbers: Sequence[int], below: int = 0) -> None:
        """Erase these records, and all whose number is `below`. An emptied part goes whole."""
        before, erased = len(self), np.array(numbers, np.int64)
        for part in self.parts:
            part.erase(erased, below)
        if len(self) < before:
            self.parts = [part for part in self.parts if len(part)] or [Part(self.dim)]
            self._cohort = None

    def is_overfull(self, part: Part) -> bool:
        """Tell whether late records have filled a part so that it should be several."""
        if len(part) <= 2 * FULL:
            return False
        last_day = _days(part.ages[1]) * DAY
        if part.ages[0] >= last_day:
            return False
        return (part.column("live") & (part.column("age") < last_day)).sum() >= 2 * FULL

    def copies(self, part: Part) -> list[Part]:
        """Return a part's live rows without an index, and in several parts if it is overfull."""
        live, days = part.column("live"), _days(part.column("age"))
        firsts, held = [part.first_day], 0
        if self.is_overfull(part):
            for day, count in zip(*np.unique(days[live], return_counts=True), strict=True):
                if held >= FULL:
                    firsts, held = [*firsts, float(day)], 0
                held += count
        copies = [Part(self.dim, first) for first in firsts]
        places = np.searchsorted(firsts[1:], days, "right")
        for place, copy in enumerate(copies):
            copy.append(part.rows(live & (places == place)))
        return copies

    def replace(self, part: Part, copies: list[Part], copied_to: int) -> None:
        """Put in copies that were made up to a record, and repeat what has happened since."""
        if part not in self.parts:
            return
        place, (numbers, live) = self.parts.index(part), map(part.column, ("record", "live"))
        self.parts[place : place + 1] = copies
        for copy in copies:
            copy.erase(numbers[~live])
        _deal(copies, part.rows(live & (numbers > copied_to)))

    def search(
        self,
        queries: np.ndarray,
        k: int,
        where: Filter,
        weights: Sequence[TransitWeights | None],
        cutoff: float = -np.inf,
    ) -> list[Hits]:
        """Find each query's best k that pass the filter, and whose age runs from `cutoff` on."""
        names = np.array(list(self._codes), object)
        cameras = np.isin(names, np.array(where.cameras, object)) if where.cameras else None
        found = (part.selection(where.since, where.until, cameras, cutoff) for part in self.parts)
        selected = [each for each in found if each]
        scores, places, rows = _nearest(selected, queries, k)
        columns = {
            "record": np.empty(rows.shape, np.int64),
            "vectors": np.empty((*rows.shape, self.dim), VECTOR_TYPE),
            "camera": np.empty(rows.shape, np.int32),
            "time": np.empty(rows.shape),
        }
        for place, each in enumerate(selected):
            own = rows[here := places == place]
            for name, column in columns.items():
                column[here] = each.part.column(name)[own]
        records, vectors, codes, times = columns.values()
        tallies = self._tallies(selected, weights)
        return list(map(Hits, records, scores, vectors, names[codes], times, tallies))

    def cohort(self, size: int, cutoff: float = -np.inf) -> Cohort:
        """Draw this shard's part of the cohort."""
        hides = any(part.ages[0] < cutoff for part in self.parts)
        if self._cohort and len(self._cohort.records) == min(size, len(self)) and not hides:
            return self._cohort
        drawn = [part.rows(part.sample(size, cutoff)) for part in self.parts]
        records, vectors = (np.concatenate([d[n] for d in drawn]) for n in ("record", "vectors"))
        cohort = Cohort(records[chosen := sample(records, size)], vectors[chosen])
        self._cohort = None if hides else cohort
        return cohort

    def dump(self) -> tuple[Facts, Arrays]:
        arrays = {
            f"{place}.{name}": array
            for place, part in enumerate(self.parts)
            for name, array in part.dump().items()
        }
        facts = {"sequence": self.sequence, "last": self.last_record, "cameras": list(self._codes)}
        return facts | {"parts": [(p.first_day, p.kind) for p in self.parts]}, arrays

    @classmethod
    def restored(cls, facts: Facts, arrays: Arrays) -> Self:
        """Take the arrays out of `arrays` part by part, so that few are held twice."""
        held = cls(arrays["0.vectors"].shape[1], facts["sequence"], facts["cameras"])
        held.parts, held.last_record = [], facts["last"]
        for place, about in enumerate(facts["parts"]):
            names = [name for name in arrays if name.startswith(f"{place}.")]
            own = {name.partition(".")[2]: arrays.pop(name) for name in names}
            held.parts.append(Part.restored(about[0], about[1], own))
        return held

    def _tallies(
        self, selected: list[Selection], weights: Sequence[TransitWeights | None]
    ) -> list[Tally]:
        count, names = sum(each.count for each in selected), list(self._codes)
        if not (count and any(weights)):
            return [Tally(count)] * len(weights)
        timed = np.sum([each.part.timed(each.allowed, len(names)) for each in selected], axis=0)

        def tally(own: TransitWeights) -> Tally:
            codes, times = [np.empty(0, np.int32)], [np.empty(0)]
            for each in selected:
                part = each.part
                if part.times[0] < own.time + REACH and own.time - REACH < part.times[1]:
                    near = np.abs(part.column("time") - own.time) < REACH
                    near &= True if each.allowed is None else each.allowed
                    codes.append(part.column("camera")[near])
                    times.append(part.column("time")[near])
            return own.tally_of(names, count, timed, np.concatenate(codes), np.concatenate(times))

        return [tally(own) if own else Tally(count) for own in weights]


def _days(ages: np.ndarray | float) -> np.ndarray:
    return np.floor(np.divide(ages, DAY))


def _deal(parts: list[Part], rows: Arrays) -> None:
    places = np.searchsorted([part.first_day for part in parts[1:]], _days(rows["age"]), "right")
    for place in np.unique(places):
        parts[place].append({name: column[places == place] for name, column in rows.items()})


def _nearest(
    selected: list[Selection], queries: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the best scores of all parts, with the place of each one's part and its row there.

    A part is asked for little more than its share, and again for k if all of those make the cut.
    """
    total = sum(each.count for each in selected)
    if not (k := min(k, total)):
        nothing = np.empty((len(queries), 0), int)
        return nothing.astype(np.float32), nothing, nothing

    def ask(each: Selection, most: float) -> tuple[np.ndarray, np.ndarray]:
        return each.part.nearest(queries, min(k, each.count, int(most)), each.allowed, each.count)

    shares = (k * each.count / total for each in selected)
    found = [ask(e, n + 3 * math.sqrt(n) + 9) for e, n in zip(selected, shares, strict=True)]
    if len(selected) > 1:
        cut = np.partition(np.hstack([scores for scores, _ in found]), -k, axis=1)[:, -k]
        for place, (each, (scores, _)) in enumerate(zip(selected, found, strict=True)):
            if scores.shape[1] < min(k, each.count) and (scores[:, -1] >= cut).any():
                found[place] = ask(each, k)
    scores, rows = (np.hstack(side) for side in zip(*found, strict=True))
    places = np.repeat(np.arange(len(found)), [own.shape[1] for own, _ in found])
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, best, 1), places[best], np.take_along_axis(rows, best, 1)
