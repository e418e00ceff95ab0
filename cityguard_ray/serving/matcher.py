"""What the shards are asked for a search, and the result that their hits make."""

from collections.abc import Mapping

import numpy as np
from sqlalchemy import Row

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.gallery import links
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.search.memory import Hits
from cityguard_ray.gallery.search.shard import Query
from cityguard_ray.gallery.search.verdict import NO_THRESHOLD, Rate, decide, with_prior
from cityguard_ray.gallery.search.weights import TransitWeights
from cityguard_ray.model.card import ModelCard
from cityguard_ray.privacy.strangers import StrangerScores
from cityguard_ray.serving.replies import Match, SearchReply
from cityguard_ray.serving.requests import Search, Sighting

_TRANSIT_CANDIDATES = 500  # Best by appearance, which the transit prior then puts in order.


class Matcher:
    """Its tables come from the model's card and the gallery's policy, never from the records."""

    def __init__(self, gallery: Gallery, card: ModelCard) -> None:
        self.policy, self.calibration = gallery.policy, gallery.config.search_scores
        self.strangers, self.transit = None, {}
        if self.calibration:
            noises = [noise for noise in (gallery.mechanism, gallery.query_mechanism) if noise]
            self.strangers = StrangerScores.fit(card.scores[gallery.config.dim].different, noises)
            self.transit = card.transit.pairs if card.transit else {}

    def query(self, search: Search, vector: np.ndarray) -> Query:
        weights = self._weights(search.sighting)
        k = max(search.k, _TRANSIT_CANDIDATES) if weights else search.k
        return Query(vector, k, search.where, weights)

    def result(
        self, search: Search, hits: Hits, found: Mapping[int, Row], partial: bool
    ) -> SearchReply:
        """`found` describes those of the hits that are still in the store."""
        live = [number in found for number in hits.records.tolist()]
        rows = [found[number] for number in hits.records[live].tolist()]
        similarities, searched = hits.scores[live].astype(float), hits.searched.records
        result = SearchReply(
            matches=[],
            partial=partial,
            searched=searched,
            threshold=None,
            false_match_rate=None,
            false_alarm_rate=None,
            warnings=self._warnings(search.sighting),
        )
        if not (self.strangers and self.calibration):
            result["matches"] = list(map(self._unjudged, rows, similarities.tolist()))
            return result

        rate = search.rate or Rate(self.policy.false_match_rate, per_search=False)
        result["false_match_rate"] = each = rate.for_each(searched)
        result["false_alarm_rate"] = rate.for_all(searched)
        # A gallery keeps the thresholds per comparison that it was created with.
        table = self.strangers if rate.per_search else self.calibration
        result["threshold"] = threshold = table.threshold(each)
        scores = similarities
        if prior := self._weights(search.sighting):
            cameras, times = [row.camera for row in rows], [row.time for row in rows]
            weights = prior.of(cameras, np.array(times, float), hits.searched)
            returns = np.array([camera == prior.camera for camera in cameras], bool)
            scores = with_prior(self.strangers, similarities, weights, returns, searched)
        verdict = decide(self.strangers, scores, threshold, searched)
        probabilities = self.calibration.probability(scores)
        for n in np.argsort(-scores, kind="stable")[: search.k]:
            match = self._unjudged(rows[n], similarities[n].item())
            match["score"], match["match"] = scores[n].item(), verdict.matches[n].item()
            match["probability"] = probabilities[n].item()
            match["confidence"] = verdict.confidences[n].item()
            result["matches"].append(match)
        return result

    def _weights(self, seen: Sighting) -> TransitWeights | None:
        if seen.time is None or not seen.camera or seen.camera not in self.transit:
            return None
        return TransitWeights(seen.camera, seen.time, self.transit[seen.camera])

    def _warnings(self, seen: Sighting) -> list[str]:
        if not self.calibration:
            return [NO_THRESHOLD]
        if seen.time is None or self._weights(seen):
            return []
        if not seen.camera:
            return ["The query's time was not used, because it came without a camera."]
        return [f"The query's time was not used: the model has no transit times for {seen.camera}."]

    def _unjudged(self, row: Row, similarity: float) -> Match:
        return Match(
            track=row.track,
            camera=row.camera,
            time=format_time(row.time),
            score=similarity,
            similarity=similarity,
            probability=None,
            confidence=None,
            match=None,
            link=links.link(self.policy.video_url, row.track, row.camera, row.time),
        )
