"""The service and `evaluate` share this one scoring function.

Cosines of two models cannot be compared. Each score becomes the one that is as rare among
impostors under a leading model: the first that has a threshold, or else the first with records.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cityguard_ray.scoring.cohort import Cohort, normalised
from cityguard_ray.scoring.hits import Hits
from cityguard_ray.scoring.shortlist import USEFUL_LENGTH, needed_length
from cityguard_ray.scoring.tables import ScoreTables
from cityguard_ray.scoring.verdict import Rate, Verdict, decide, with_prior
from cityguard_ray.scoring.weights import Tally, TransitWeights

_SPARE_CANDIDATES = USEFUL_LENGTH + 20
_TRANSIT_CANDIDATES = 500


@dataclass(frozen=True)
class Found:
    """A search gives one such result for the records of each model."""

    query: np.ndarray
    hits: Hits
    cohort: Cohort
    tables: ScoreTables | None
    fidelity: float = 1.0  # Below 1 for a query that is made of noised records alone.


@dataclass(frozen=True)
class Ranking:
    """Each array has a row for each hit, best first."""

    records: np.ndarray
    scores: np.ndarray
    similarities: np.ndarray
    log_odds: np.ndarray  # The log odds against an impostor's scoring higher.
    judged: np.ndarray  # Whether the record's model has a threshold.
    verdict: Verdict
    threshold: float | None
    searched: int
    needed: int | None  # The length of the shortlist, or None if no useful length would do.

    @property
    def shortlist(self) -> int:
        """Say how many to check: as many as are needed, or else as many as are of use."""
        useful = min(len(self.records), int(self.verdict.matches.sum()) + USEFUL_LENGTH)
        return useful if self.needed is None else self.needed


def candidates(k: int, prior: TransitWeights | None) -> int:
    """Return how many of the nearest records must be scored to show the best k."""
    return max(k + _SPARE_CANDIDATES, _TRANSIT_CANDIDATES if prior else 0)


def rank(
    found: Sequence[Found],
    rate: Rate,
    prior: TransitWeights | None = None,
    given: Sequence[int] = (),
) -> Ranking:
    """Normalise the hits, weigh them by the transit prior, and judge them.

    Args:
        found: One for each model that was searched, the newest first.
        rate: The false alarms or false matches to accept.
        prior: For the query's camera and time. The hits must have been tallied with it.
        given: The records that are part of the query. Finding them again says nothing.
    """
    known = np.array(given, np.int64)
    cohorts = [each.cohort.without(known) for each in found]
    tables = [
        each.tables or ScoreTables.estimated(each.query, cohort.vectors)
        for each, cohort in zip(found, cohorts, strict=True)
    ]
    sizes = [len(each.hits.records) for each in found]
    leading = min(range(len(found)), key=lambda n: (not tables[n].calibrated, not sizes[n]))
    leader, parts = tables[leading], []
    impostors = leader.impostors
    for each, cohort, own in zip(found, cohorts, tables, strict=True):
        scores = normalised(each.hits, each.query, cohort, own)
        parts.append(
            scores if own is leader else impostors.score(own.impostors.log_odds_of(scores))
        )

    def joined(column: str) -> np.ndarray:
        return np.concatenate([getattr(each.hits, column) for each in found])

    scores, records = np.concatenate(parts), joined("records")
    tally = sum((each.hits.searched for each in found), Tally())
    order = np.lexsort((records, -scores))
    if prior:
        cameras = joined("cameras")[order]
        weights = prior.of(cameras.tolist(), joined("times")[order], tally)
        returns = cameras == prior.camera
        scores[order] = with_prior(impostors, scores[order], weights, returns, tally.records)
        order = order[np.argsort(-scores[order], kind="stable")]
    scores, records = scores[order], records[order]
    judged = np.repeat([own.calibrated for own in tables], sizes)[order]
    threshold = impostors.threshold(rate.for_each(tally.records))
    verdict = decide(impostors, scores, threshold, tally.records)
    verdict = Verdict(verdict.matches & judged, verdict.confidences)
    separation = leader.separation * found[leading].fidelity
    new = ~np.isin(records, known)
    needed = _needed(impostors.deviates(scores), verdict.matches, new, separation, tally.records)
    return Ranking(
        records=records,
        scores=scores,
        similarities=joined("scores")[order],
        log_odds=impostors.log_odds_of(scores),
        judged=judged,
        verdict=verdict,
        threshold=threshold if leader.calibrated else None,
        searched=tally.records,
        needed=needed,
    )


def _needed(
    deviates: np.ndarray, matches: np.ndarray, new: np.ndarray, separation: float, searched: int
) -> int | None:
    """Judge the shortlist on the `new` records, and count its length among all of them."""
    places = np.flatnonzero(new)
    others = searched - (len(new) - len(places))
    needed = needed_length(deviates[places], separation, others, int(matches[places].sum()))
    if needed is None:
        return None
    last = np.r_[places[:needed], np.flatnonzero(matches)]
    return int(last.max()) + 1 if len(last) else len(new)
