"""Every search is admitted, encoded, looked up, scored and described by this pipeline.

It takes requests in groups, which share a transaction, a pass through the network and a call of
each shard. Each step returns a result or a refusal for every request, so one fails alone.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from cityguard_ray.data.imaging.images import Size
from cityguard_ray.errors import CityGuardError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import admission, audit, erasure, subjects
from cityguard_ray.gallery.governance.admission import Admission
from cityguard_ray.gallery.governance.keys import Key, RoleError, actor_of
from cityguard_ray.gallery.search.shard import Answer, Query, merge
from cityguard_ray.gallery.store.tables.rows import Record
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.library import accountant, requests
from cityguard_ray.library.accountant import Vectors
from cityguard_ray.library.matcher import Matcher
from cityguard_ray.library.models import LoadedModel, Models, NotReadyError
from cityguard_ray.library.query_warnings import QueryWarnings
from cityguard_ray.library.replies import EmbedReply, RecordReply, SearchReply, SubjectReply
from cityguard_ray.library.requests import Request, Search, Sighting
from cityguard_ray.scoring.cohort import Cohort
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.ranking import Ranking

T = TypeVar("T")
Outcomes = Sequence[T | CityGuardError]
Pixels = Mapping[Size, Sequence[np.ndarray]]  # Each sighting's frames, at the models' sizes.
# Asks every shard, as of a sequence number or later. One that does not answer gives None.
AskShards = Callable[[list[Query], int], Sequence[Answer | None]]


class Nearest(NamedTuple):
    """The shards answer one request with hits for each of its searches and models."""

    hits: list[list[Hits]]
    cohorts: Mapping[int | None, Cohort]
    partial: bool


class Pipeline:
    """It may be called from several threads. A `key` of None stands for the operator."""

    def __init__(self, gallery: StoredGallery, encoder: Encoder, ask_shards: AskShards) -> None:
        self.gallery, self.models, self._ask_shards = gallery, Models(gallery, encoder), ask_shards
        self._encoding = threading.Lock()

    def search(self, group: Sequence[Request]) -> Outcomes[list[SearchReply]]:
        """Answer each request's searches, all of them or none."""
        pixels = _each(self._decode, group)
        admitted = _together(self._admit, group, pixels)
        given = _each(self._given_records, group, admitted)
        clean = _together(self._encode, group, pixels, admitted, given)
        vectors = _together(self._release, admitted, clean)
        matchers = _each(self._matchers, group, admitted, vectors, given)
        nearest = _together(self._search, matchers, admitted)
        rankings = _each(self._score, matchers, nearest)
        return _together(self._describe, group, admitted, matchers, nearest, rankings)

    def search_alone(
        self, key: Key | None, search: Search, actor: str | None, action: str = "search"
    ) -> SearchReply:
        """Answer one search in a group of its own, or raise its refusal."""
        request = Request.to_search(self.gallery, key, [search], actor, action)
        (reply,) = unless_refused(self.search([request])[0])
        return reply

    def find_subject(self, key: Key | None, search: Search, actor: str | None) -> SubjectReply:
        """List candidates for somebody who asks what is held about them, with what each spent."""
        reply = self.search_alone(key, search, actor, "subject-search")
        spent = subjects.spending_by_id(self.gallery, [match["id"] for match in reply["matches"]])
        held = [match for match in reply["matches"] if match["id"] in spent]
        listed = [m["id"] for m in reply["matches"][: reply["shortlist"]] if m["id"] in spent]
        epsilons = [subjects.epsilon_of(self.gallery, [spent[match["id"]]]) for match in held]
        found = {
            "matches": [m | {"epsilon": e} for m, e in zip(held, epsilons, strict=True)],
            "shortlist": len(listed),
            "epsilon_total": subjects.epsilon_of(self.gallery, (spent[each] for each in listed)),
        }
        return cast(SubjectReply, {**reply, **found})

    def embed(self, key: Key, seen: Sighting, purpose: str) -> EmbedReply:
        """Release one noised vector."""
        if (epsilon := self.gallery.policy.release_epsilon) is None:
            raise RoleError(
                "This gallery adds no noise, and the service hands out no clean vector."
            )
        group = [Request.to_embed(self.gallery, key, seen, purpose)]
        pixels = _each(self._decode, group)
        admitted = _together(self._admit, group, pixels)
        clean = _together(self._encode, group, pixels, admitted, [None])
        (vector,) = unless_refused(_together(self._release, admitted, clean)[0]).values()
        model = unless_refused(admitted[0]).models[0].fingerprint
        return {"embedding": vector.tolist(), "epsilon": epsilon, "model": model}

    def add(
        self, key: Key | None, names: Sequence[str], seen: Sequence[Sighting], actor: str | None
    ) -> list[RecordReply]:
        """Noise and store tracks. One refusal stops them all before any work."""
        requests.require_pictures(seen)
        gallery, pairs = self.gallery, zip(names, seen, strict=True)
        tracks = [records.Track(name, each.camera, each.time, each.content) for name, each in pairs]
        outcomes = list(map(unless_refused, records.review(gallery, tracks)))
        new = [number for number, outcome in enumerate(outcomes) if outcome == "new"]
        while new:
            (model,) = self.models.ready(gallery.config.models[:1])
            frames = requests.decoded([seen[number] for number in new], model.encoder.size)
            clean = model.encode(
                [(f, seen[n].camera or "") for f, n in zip(frames, new, strict=True)]
            )
            adding = [tracks[n] for n in new], clean, actor_of(key, actor), model.stored.fingerprint
            try:
                stored = records.add(gallery, *adding)
            except records.ModelChangedError:
                continue
            for number, outcome in zip(new, stored, strict=True):
                outcomes[number] = unless_refused(outcome)
            break
        return [
            {"track": name, "epsilon": gallery.policy.epsilon, "duplicate": outcome == "duplicate"}
            for name, outcome in zip(names, outcomes, strict=True)
        ]

    def _decode(self, request: Request) -> Pixels:
        """Decode first, so that a bad picture is neither counted nor logged."""
        models = self.models.ready(self.gallery.config.models[: None if request.every_model else 1])
        sizes = {model.encoder.size for model in models}
        return {size: requests.decoded(request.sightings, size) for size in sizes}

    def _admit(self, group: list[Request], _: list[Pixels]) -> Outcomes[Admission]:
        return admission.admit(self.gallery, group)

    def _given_records(self, request: Request, _: Admission) -> list[Record]:
        stored = request.searches[0].stored
        return records.named(self.gallery, stored.tracks, stored.ids) if stored else []

    def _encode(
        self, group: list[Request], pixels: list[Pixels], admitted: list[Admission], _: object
    ) -> Outcomes[Vectors]:
        """Pass the pictures once through each model, except those whose release is kept."""
        waiting = defaultdict[LoadedModel, list[tuple[int, int, np.ndarray, str]]](list)
        for number, (request, own, each) in enumerate(zip(group, pixels, admitted, strict=True)):
            for model in self.models.ready(each.models):  # They may have changed just now.
                size = model.encoder.size
                frames = own[size] if size in own else requests.decoded(request.sightings, size)
                for place, seen in enumerate(request.sightings):
                    if seen.frames and (place, model.stored.number) not in each.kept:
                        waiting[model].append((number, place, frames[place], seen.camera or ""))
        vectors: list[dict[tuple[int, int], np.ndarray]] = [{} for _ in group]
        # Small groups take turns on the replica's cores, and never wait for a large request.
        with self._encoding if all(request.is_small for request in group) else nullcontext():
            for model, queries in waiting.items():
                encoded = model.encode([query[2:] for query in queries])
                for query, vector in zip(queries, encoded, strict=True):
                    vectors[query[0]][query[1], model.stored.number] = vector
        return vectors

    def _release(self, admitted: list[Admission], clean: list[Vectors]) -> Outcomes[Vectors]:
        return accountant.release(self.gallery, admitted, clean)

    def _matchers(
        self, request: Request, admitted: Admission, vectors: Vectors, given: list[Record]
    ) -> list[Matcher]:
        models = self.models.ready(admitted.models)
        return [
            Matcher(search, models, [vectors.get((place, m.stored.number)) for m in models], given)
            for place, search in enumerate(request.searches)
        ]

    def _search(self, matchers: list[list[Matcher]], admitted: list[Admission]) -> list[Nearest]:
        queries = [query for own in matchers for matcher in own for query in matcher.queries()]
        answers = self._ask_shards(queries, max(each.sequence for each in admitted))
        if not (given := [answer for answer in answers if answer]):
            raise NotReadyError("No shard is answering. Try again shortly.")
        hits = (merge([each.hits[n] for each in given], query.k) for n, query in enumerate(queries))
        cohorts = {m: Cohort.merged([each.cohorts[m] for each in given]) for m in given[0].cohorts}
        partial = len(given) < len(answers)
        return [
            Nearest([[next(hits) for _ in matcher.vectors] for matcher in own], cohorts, partial)
            for own in matchers
        ]

    def _score(self, matchers: list[Matcher], nearest: Nearest) -> list[Ranking]:
        pairs = zip(matchers, nearest.hits, strict=True)
        return [matcher.rank(hits, nearest.cohorts) for matcher, hits in pairs]

    def _describe(
        self,
        group: list[Request],
        admitted: list[Admission],
        matchers: list[list[Matcher]],
        nearest: list[Nearest],
        rankings: list[list[Ranking]],
    ) -> list[list[SearchReply]]:
        gallery, query_warnings, replies, results = (
            self.gallery,
            QueryWarnings(self.gallery),
            [],
            [],
        )
        most = max(search.k for request in group for search in request.searches)
        found = self._stored([ranking for own in rankings for ranking in own], most)
        for number, request in enumerate(group):
            replies.append(own := list[SearchReply]())
            columns = matchers[number], rankings[number], admitted[number].receipts, request.entries
            for matcher, ranking, receipt, entry in zip(*columns, strict=True):
                partial = nearest[number].partial
                own.append(
                    reply := matcher.result(ranking, found, gallery.policy, receipt, partial)
                )
                reply["warnings"][:0] = query_warnings.of(matcher)
                if gallery.policy.log_results or entry.action != "search":
                    shown = erasure.mentioned(gallery.store, reply["matches"])
                    detail = {"search": receipt["id"], **shown}
                    results.append(audit.Entry(entry.actor, "results", entry.purpose, detail))
        if results:
            admission.note(gallery, *results)
        return replies

    def _stored(self, rankings: Sequence[Ranking], k: int) -> dict[int, Record]:
        """Read names from the store, so that a record that was just erased cannot be returned."""

        def best(count: int | None) -> list[int]:
            return np.unique(np.concatenate([each.records[:count] for each in rankings])).tolist()

        found = records.describe(self.gallery, wanted := best(k))
        return found if len(found) == len(wanted) else records.describe(self.gallery, best(None))


def unless_refused(outcome: T | CityGuardError) -> T:
    if isinstance(outcome, CityGuardError):
        raise outcome
    return outcome


def _together(step: Callable[..., Outcomes[T]], *columns: Sequence[Any]) -> Outcomes[T]:
    """Run a step on the requests that no column has refused. What it raises refuses them all."""
    rows = list(zip(*columns, strict=True))
    refusals = [next((c for c in row if isinstance(c, CityGuardError)), None) for row in rows]
    if not (going := [row for row, refusal in zip(rows, refusals, strict=True) if not refusal]):
        return cast(list[CityGuardError], refusals)
    try:
        results = iter(step(*map(list, zip(*going, strict=True))))
    except CityGuardError as error:
        results = iter([error] * len(going))
    return [refusal or next(results) for refusal in refusals]


def _each(step: Callable[..., T], *columns: Sequence[Any]) -> Outcomes[T]:
    """Run a step on one request at a time."""

    def alone(*cells: list[Any]) -> list[T]:
        return [step(*(cell[0] for cell in cells))]

    rows = zip(*columns, strict=True)
    return [_together(alone, *([cell] for cell in row))[0] for row in rows]
