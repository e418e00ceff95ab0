"""Turn a search into a query for the shards, and their hits into a reply."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery import links
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.documents import Receipt
from cityguard_ray.gallery.governance.erasure import described
from cityguard_ray.gallery.search.shard import Query
from cityguard_ray.gallery.store.tables.rows import Record, unpack
from cityguard_ray.library import wording
from cityguard_ray.library.models import LoadedModel
from cityguard_ray.library.replies import Match, SearchReply, ShortlistStatus
from cityguard_ray.library.requests import Search
from cityguard_ray.scoring.cohort import Cohort
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.ranking import Found, Ranking, candidates, rank
from cityguard_ray.scoring.verdict import NO_THRESHOLD
from cityguard_ray.scoring.weights import TransitWeights

_SOME_UNJUDGED = "One of the gallery's models has no threshold, so its records get no verdict."
_SOME_LEFT_OUT = "Only the records of these tracks' model were searched. Add a picture for all."


@dataclass(frozen=True)
class Matcher:
    """This serves one search.

    `pictured` has its pictures' vector under each of the `models`, if any.
    """

    search: Search
    models: Sequence[LoadedModel]
    pictured: Sequence[np.ndarray | None]
    given: Sequence[Record]  # The stored records that are part of the query.

    @cached_property
    def vectors(self) -> dict[LoadedModel, np.ndarray]:
        """Return the query under each model that has one. Noisier records count for less in it."""
        found = {}
        for model, vector in zip(self.models, self.pictured, strict=True):
            if own := [record for record in self.given if record.model == model.stored.number]:
                total = model.fidelity * unpack(own).sum(axis=0)
                vector = unit(total if vector is None else total + vector)
            if vector is not None:
                found[model] = vector
        return found

    def queries(self) -> list[Query]:
        k, where = candidates(self.search.k, self._prior), self.search.where
        return [
            Query(vector, k, where, self._prior, model.stored.number)
            for model, vector in self.vectors.items()
        ]

    def rank(self, hits: Sequence[Hits], cohorts: Mapping[int | None, Cohort]) -> Ranking:
        """Score the `hits`, which answer the `queries`."""
        found = [
            Found(vector, own, cohorts[model.stored.number], model.tables, self._fidelity(model))
            for (model, vector), own in zip(self.vectors.items(), hits, strict=True)
        ]
        return rank(found, self.search.rate, self._prior, [row.sequence for row in self.given])

    def result(
        self,
        ranking: Ranking,
        found: Mapping[int, Record],
        policy: Policy,
        receipt: Receipt,
        partial: bool,
    ) -> SearchReply:
        """Make the reply. `found` describes those of the best that are still in the store."""
        numbers, rate = ranking.records.tolist(), self.search.rate
        shown = [place for place, number in enumerate(numbers) if number in found][: self.search.k]
        matches = [_match(ranking, place, found[numbers[place]], policy) for place in shown]
        listed = sum(place < ranking.shortlist for place in shown)
        # A record that was erased during the search is skipped, and cuts no list short.
        skipped = (shown[-1] + 1 if len(shown) == self.search.k else len(numbers)) - len(shown)
        cut = ranking.shortlist > len(shown) + skipped
        needed = None if ranking.needed is None else ranking.needed - skipped if cut else listed
        status: ShortlistStatus = "too_long" if needed is None else "cut" if cut else "complete"
        judged = ranking.threshold is not None
        return SearchReply(
            summary=wording.summary(sum(bool(match["match"]) for match in matches), listed),
            shortlist=listed,
            shortlist_needed=needed,
            shortlist_status=status,
            advice=wording.advice(self.search, status, needed),
            matches=matches,
            partial=partial,
            searched=ranking.searched,
            threshold=ranking.threshold,
            false_match_rate=rate.for_each(ranking.searched) if judged else None,
            false_alarm_rate=rate.for_all(ranking.searched) if judged else None,
            models=[model.stored.fingerprint for model in self.vectors],
            audit=receipt,
            warnings=self._warnings(),
        )

    @cached_property
    def _prior(self) -> TransitWeights | None:
        seen = self.search.sighting
        cards = (model.encoder.model.card for model in self.vectors if model.tables)
        priors = (TransitWeights.for_query(card.transit, seen.camera, seen.time) for card in cards)
        return next(filter(None, priors), None)

    def _fidelity(self, model: LoadedModel) -> float:
        """Return the expected cosine between the query and its clean self."""
        if self.search.sighting.frames:
            return 1.0
        count = sum(row.model == model.stored.number for row in self.given)
        return model.fidelity * math.sqrt(count / (1 + (count - 1) * model.fidelity**2))

    def _warnings(self) -> list[str]:
        seen = self.search.sighting
        found = [_SOME_LEFT_OUT] if len(self.vectors) < len(self.models) else []
        if not any(model.tables for model in self.vectors):
            return [NO_THRESHOLD, *found]
        if not all(model.tables for model in self.vectors):
            found.append(_SOME_UNJUDGED)
        if seen.time is not None and not seen.camera:
            found.append("The query's time was not used, because it came without a camera.")
        elif seen.time is not None and not self._prior:
            found.append(
                f"The query's time was not used: the model has no transit times for {seen.camera}."
            )
        return found


def _match(ranking: Ranking, place: int, row: Record, policy: Policy) -> Match:
    verdict, judged = ranking.verdict, ranking.judged[place]
    return Match(
        **described(row),
        score=ranking.scores[place].item(),
        similarity=ranking.similarities[place].item(),
        confidence=verdict.confidences[place].item() if judged else None,
        match=verdict.matches[place].item() if judged else None,
        link=links.link(policy.video_url, row),
    )
