"""What the shards are asked for a search, and the result that their hits make.

Cosines of two models cannot be compared. Each becomes the score that is as rare among strangers
under one leading model: the newest that has a threshold, or else the newest that has records.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cityguard_ray.gallery import links
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.documents import Receipt
from cityguard_ray.gallery.governance.erasure import described
from cityguard_ray.gallery.search.memory import Hits
from cityguard_ray.gallery.search.shard import Query, merge
from cityguard_ray.gallery.store.rows import Record
from cityguard_ray.privacy.strangers import StrangerScores
from cityguard_ray.scoring.shortlist import USEFUL_LENGTH, needed_length
from cityguard_ray.scoring.verdict import NO_THRESHOLD, decide, with_prior
from cityguard_ray.scoring.weights import TransitWeights
from cityguard_ray.serving import wording
from cityguard_ray.serving.models import LoadedModel
from cityguard_ray.serving.replies import Match, SearchReply
from cityguard_ray.serving.requests import Search

_TRANSIT_CANDIDATES = 500  # Best by appearance, which the transit prior then puts in order.
_SOME_UNJUDGED = "One of the gallery's models has no threshold, so its records get no verdict."
_SOME_LEFT_OUT = "Only the records of these tracks' model were searched. Add a picture for all."


@dataclass(frozen=True)
class Matcher:
    """For one search. `vectors` has its query under each of the `models` that it can use."""

    policy: Policy
    search: Search
    models: Sequence[LoadedModel]
    vectors: Mapping[LoadedModel, np.ndarray]

    def queries(self) -> list[Query]:
        weights, where = self._weights(), self.search.where
        k = max(self.search.k, _TRANSIT_CANDIDATES)
        several = len(self.vectors) > 1
        return [
            Query(vector, k, where, weights, model.stored.number, several and not model.strangers)
            for model, vector in self.vectors.items()
        ]

    def result(
        self, hits: Sequence[Hits], found: Mapping[int, Record], receipt: Receipt, partial: bool
    ) -> SearchReply:
        """`hits` answer the `queries`, and `found` describes those that are still in the store."""
        by_model = dict(zip(self.vectors, hits, strict=True))
        leader = min(by_model, key=lambda m: (not m.strangers, not len(by_model[m].records)))
        merged = _on_one_scale(by_model, leader)
        live = [number in found for number in merged.records.tolist()]
        rows = [found[number] for number in merged.records[live].tolist()]
        scores, searched = merged.scores[live].astype(float), merged.searched.records
        cosines = {
            n: s for h in hits for n, s in zip(h.records.tolist(), h.scores.tolist(), strict=True)
        }
        result = SearchReply(
            summary="",
            shortlist=0,
            shortlist_needed=0,
            shortlist_status="complete",
            advice=[],
            matches=[],
            partial=partial,
            searched=searched,
            threshold=None,
            false_match_rate=None,
            false_alarm_rate=None,
            models=[model.stored.fingerprint for model in by_model],
            audit=receipt,
            warnings=self._warnings(leader),
        )
        if not leader.strangers:
            best = zip(rows[: self.search.k], scores.tolist(), strict=False)
            result["matches"] = [self._unjudged(row, s, cosines[row.sequence]) for row, s in best]
            return self._listed(result, needed_length(20 * scores, 0))

        rate = self.search.rate
        result["false_match_rate"] = each = rate.for_each(searched)
        result["false_alarm_rate"] = rate.for_all(searched)
        result["threshold"] = threshold = leader.strangers.threshold(each)
        if prior := self._weights():
            cameras, times = [row.camera for row in rows], [row.time for row in rows]
            weights = prior.of(cameras, np.array(times, float), merged.searched)
            returns = np.array([camera == prior.camera for camera in cameras], bool)
            scores = with_prior(leader.strangers, scores, weights, returns, searched)
        verdict = decide(leader.strangers, scores, threshold, searched)
        judged = {model.stored.number for model in by_model if model.strangers}
        for n in np.argsort(-scores, kind="stable")[: self.search.k]:
            match = self._unjudged(rows[n], scores[n].item(), cosines[rows[n].sequence])
            if rows[n].model in judged:
                match["match"] = verdict.matches[n].item()
                match["confidence"] = verdict.confidences[n].item()
            result["matches"].append(match)
        rarities = np.sort(leader.strangers.rarity(scores))[::-1]
        return self._listed(result, needed_length(rarities, int(verdict.matches.sum())))

    def _listed(self, result: SearchReply, needed: int | None) -> SearchReply:
        shown, matches = len(result["matches"]), sum(bool(m["match"]) for m in result["matches"])
        result["shortlist"] = min(shown, matches + USEFUL_LENGTH if needed is None else needed)
        result["shortlist_needed"] = needed
        result["shortlist_status"] = (
            "too_long" if needed is None else "cut" if needed > shown else "complete"
        )
        result["summary"] = wording.summary(matches, result["shortlist"])
        result["advice"] = wording.advice(self.search, result["shortlist_status"], needed)
        return result

    def _weights(self) -> TransitWeights | None:
        seen = self.search.sighting
        if seen.time is None or not seen.camera:
            return None
        for model in self.vectors:
            transit = model.encoder.model.card.transit
            if model.strangers and transit and seen.camera in transit.pairs:
                return TransitWeights(seen.camera, seen.time, transit.pairs[seen.camera])
        return None

    def _warnings(self, leader: LoadedModel) -> list[str]:
        seen, found = (
            self.search.sighting,
            [_SOME_LEFT_OUT] * (len(self.vectors) < len(self.models)),
        )
        if not leader.strangers:
            return [NO_THRESHOLD, *found]
        if not all(model.strangers for model in self.vectors):
            found.append(_SOME_UNJUDGED)
        if seen.time is not None and not seen.camera:
            found.append("The query's time was not used, because it came without a camera.")
        elif seen.time is not None and not self._weights():
            found.append(
                f"The query's time was not used: the model has no transit times for {seen.camera}."
            )
        return found

    def _unjudged(self, row: Record, score: float, similarity: float) -> Match:
        return Match(
            **described(row),
            score=score,
            similarity=similarity,
            confidence=None,
            match=None,
            link=links.link(self.policy.video_url, row.track, row.camera, row.time),
        )


def _on_one_scale(by_model: Mapping[LoadedModel, Hits], leader: LoadedModel) -> Hits:
    def strangers(model: LoadedModel) -> StrangerScores:
        return model.strangers or StrangerScores.normal(by_model[model].cohort, model.stored.dim)

    parts = [
        hits
        if model is leader or not len(hits.records)
        else Hits(
            hits.records,
            strangers(leader).score(strangers(model).rarity(hits.scores)),
            hits.searched,
        )
        for model, hits in by_model.items()
    ]
    return merge(parts, sum(len(part.records) for part in parts))
