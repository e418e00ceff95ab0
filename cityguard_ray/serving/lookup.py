"""From query vectors to answers: the shards' hits, their names, and what might mislead."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import admission, audit, erasure
from cityguard_ray.gallery.names import nearest_name
from cityguard_ray.gallery.search.shard import merge
from cityguard_ray.gallery.store import cameras
from cityguard_ray.gallery.store.rows import Record
from cityguard_ray.scoring.cohort import Cohort
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.ranking import Ranking
from cityguard_ray.serving.accountant import Job, failing
from cityguard_ray.serving.fanout import Fanout
from cityguard_ray.serving.matcher import Matcher
from cityguard_ray.serving.models import NotReadyError
from cityguard_ray.serving.replies import SearchReply
from cityguard_ray.serving.requests import Search

_CAMERAS_NAMED = 5


@dataclass
class Lookup:
    """The searches of one job, which has their vectors."""

    job: Job
    admitted: admission.Admission
    searches: Sequence[Search]
    logged: bool  # Whether the audit log notes the results.
    replies: list[SearchReply] = field(default_factory=list)

    def matcher(self, place: int) -> Matcher:
        queries = ((model, self.job.query(place, model)) for model in self.job.models)
        vectors = {model: vector for model, vector in queries if vector is not None}
        return Matcher(self.searches[place], self.job.models, vectors, self.job.stored)


async def look_up(gallery: Gallery, fanout: Fanout, lookups: Sequence[Lookup]) -> None:
    """Each shard is called once for all of them. A failure is left in their jobs."""
    asked = [
        (lookup, place, lookup.matcher(place))
        for lookup in lookups
        for place in range(len(lookup.searches))
    ]
    queries = [query for *_, matcher in asked for query in matcher.queries()]
    answers = await fanout.ask(queries, max(lookup.admitted.sequence for lookup in lookups))
    with failing(*(lookup.job for lookup in lookups)):
        if not (given := [answer for answer in answers if answer]):
            raise NotReadyError("No shard is answering. Try again shortly.")
        hits = [merge([each.hits[n] for each in given], q.k) for n, q in enumerate(queries)]
        cohorts = {m: Cohort.merged([each.cohorts[m] for each in given]) for m in given[0].cohorts}
        await asyncio.to_thread(_reply, gallery, asked, hits, cohorts, len(given) < len(answers))


def _reply(
    gallery: Gallery,
    asked: Sequence[tuple[Lookup, int, Matcher]],
    hits: list[Hits],
    cohorts: Mapping[int | None, Cohort],
    partial: bool,
) -> None:
    remaining, results, known = iter(hits), [], _KnownCameras(gallery)
    rankings = [m.rank([next(remaining) for _ in m.vectors], cohorts) for *_, m in asked]
    found = _described(gallery, rankings, max(matcher.search.k for *_, matcher in asked))
    for (lookup, place, matcher), ranking in zip(asked, rankings, strict=True):
        receipt, entry = lookup.admitted.receipts[place], lookup.job.order.entries[place]
        reply = matcher.result(ranking, found, gallery.policy, receipt, partial)
        reply["warnings"][:0] = _doubts(gallery, matcher, known)
        lookup.replies.append(reply)
        if lookup.logged:
            detail = {"search": receipt["id"]} | erasure.mentioned(gallery.store, reply["matches"])
            results.append(audit.Entry(entry.actor, "results", entry.purpose, detail))
    if results:
        admission.note(gallery, *results)


def _described(gallery: Gallery, rankings: Sequence[Ranking], k: int) -> dict[int, Record]:
    """Names come from the store, so a record that was just erased cannot be returned."""

    def best(count: int | None) -> list[int]:
        return np.unique(np.concatenate([each.records[:count] for each in rankings])).tolist()

    found = records.describe(gallery, wanted := best(k))
    return found if len(found) == len(wanted) else records.describe(gallery, best(None))


class _KnownCameras:
    """Those on the map, and those that have had a record. The store is read only if need be."""

    def __init__(self, gallery: Gallery) -> None:
        self._store, self._read = gallery.store, False
        self.names = set(getattr(gallery.config.camera_map, "cameras", ()))

    def lacking(self, names: Sequence[str]) -> list[str]:
        if not (self._read or self.names.issuperset(names)):
            with self._store.read() as db:
                self.names |= cameras.read(self._store, db).keys() - {""}
            self._read = True
        return [name for name in names if name not in self.names]


def _doubts(gallery: Gallery, matcher: Matcher, known: _KnownCameras) -> Iterator[str]:
    """Why a legal search may not be the one that was meant."""
    where, own = matcher.search.where, matcher.search.sighting.camera
    unknown = known.lacking(where.cameras)
    # A field is read both as one name and as a list, and only one reading can be right.
    pieces = {piece.strip() for n in where.cameras if n not in unknown for piece in n.split(",")}
    unknown = [
        name
        for name in unknown
        if name not in pieces and not ("," in name and _is_split(name, where.cameras))
    ]
    for name in unknown[:_CAMERAS_NAMED]:
        yield f"The filter names an unknown camera, {name!r}.{nearest_name(name, known.names)}"
    if len(unknown) > _CAMERAS_NAMED:
        yield f"The filter names {len(unknown) - _CAMERAS_NAMED} more unknown cameras."
    if own and own not in matcher.models[0].encoder.network.cameras and known.lacking([own]):
        yield f"The query's camera, {own!r}, is unknown.{nearest_name(own, known.names)}"
    if where.since is not None and where.until is not None and where.since >= where.until:
        yield "No record can meet the filter, because since is not earlier than until."
    elif where.until is not None and where.until <= (cutoff := gallery.retention_cutoff):
        yield f"The gallery keeps nothing from before {format_time(cutoff)}."


def _is_split(name: str, given: Sequence[str]) -> bool:
    return set(filter(None, map(str.strip, name.split(",")))) <= set(given)
