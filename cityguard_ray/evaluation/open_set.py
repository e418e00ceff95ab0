"""Measure the job itself: searches for people who are present, and for people who are not.

Every track is a noised record. A picture searches them twice, as the service would: once with its
person's tracks from other cameras, and once with none of that person's tracks.
"""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.manifest import JUNK, Manifest
from cityguard_ray.evaluation.metrics import cosine_rows
from cityguard_ray.evaluation.simulated_gallery import SimulatedGallery
from cityguard_ray.model.folder import Model
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.privacy.mechanisms import MechanismName, make_mechanism
from cityguard_ray.scoring.ranking import Ranking
from cityguard_ray.scoring.tables import ScoreTables, best_dim
from cityguard_ray.scoring.verdict import FALSE_ALARM_RATE, any_of

EPSILON = 50.0
RATES = (0.01, 0.02, FALSE_ALARM_RATE, 0.1, 0.2, 0.5)
MAX_QUERIES = 1000


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """An operating point belongs to one rate of false alarms per search. Shares run from 0 to 1."""

    false_alarm_rate: float
    matched: float  # At the threshold that this share of the absent people really passes.
    matched_as_stated: float | None  # At the model's own threshold for the rate, if it has one.
    false_alarms_as_stated: float | None


@dataclass(frozen=True, kw_only=True)
class OpenSetScores(OperatingPoint):
    """These scores are the point at the default rate, the whole `curve`, and the shortlist's."""

    curve: list[OperatingPoint]
    rank1: float
    transit: bool  # Whether the queries' times were used.
    shortlist_coverage: float  # The share of present people who are on it.
    shortlist_median: float
    shortlist_mean: float
    shortlist_too_long: float  # The share of searches that no useful length would do for.
    searches: int
    records: int
    mechanism: MechanismName
    epsilon: float | None
    dim: int

    @classmethod
    def of(cls, summary: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {"curve": [OperatingPoint(**each) for each in summary["curve"]]}
        return cls(**summary | typed)


@dataclass(frozen=True)
class OpenSet:
    """An open set has labelled `queries` and `records`. `own_tracks` names each query's record."""

    queries: Embeddings
    records: Embeddings
    own_tracks: np.ndarray

    @classmethod
    def of(cls, embeddings: Embeddings, max_queries: int = MAX_QUERIES) -> Self:
        """Pool the rows' tracks, and take an even sample of the rows that have a true match."""
        embeddings = embeddings.take(embeddings.manifest.text("identity") != JUNK)
        rows = Embeddings(_with_tracks(embeddings.manifest), embeddings.vectors)
        everyone = cls(rows, rows.mean_of_tracks(), rows.manifest.track_codes())
        _, first, codes = np.unique(everyone.own_tracks, return_index=True, return_inverse=True)
        asking = np.flatnonzero(np.array([len(everyone.tracks_of(n)[1]) for n in first])[codes])
        chosen = asking[np.linspace(0, len(asking) - 1, min(max_queries, len(asking))).astype(int)]
        return cls(rows.take(chosen), everyone.records, everyone.own_tracks[chosen])

    def __len__(self) -> int:
        return len(self.own_tracks)

    def tracks_of(self, query: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the records of a query's person: those too easy to count, and the true matches."""
        people, cameras = self._labels
        track = self.own_tracks[query]
        own = np.flatnonzero((people == people[track]) & (people >= 0))
        easy = cameras[own] == cameras[track] if cameras.max() > 0 else own == track
        return own[easy], own[~easy]

    def scores(
        self,
        model: Model | None,
        mechanism: MechanismName = "privunit",
        epsilon: float | None = EPSILON,
        dim: int | None = None,
        draws: int = 1,
        transit: bool = False,
    ) -> OpenSetScores:
        """Search under this noise, `draws` times over. By default `dim` is what a gallery takes."""
        noise_at = partial(make_mechanism, mechanism, epsilon)
        queries, clean = self.queries.vectors, self.records.vectors
        if model:
            dim = dim or best_dim(model, epsilon, noise_at)
            queries, clean = model.project(queries, dim), model.project(clean, dim)
        noise = noise_at(dim := clean.shape[1])
        tables = ScoreTables.of(model.card, dim, noise) if model else None
        prior = model.card.transit if model and transit else None
        stored = (
            noise.release(clean, np.random.default_rng(draw))
            for draw in range(1 if mechanism == "none" else draws)
        )
        outcomes = np.concatenate([self.search(queries, each, tables, prior) for each in stored])
        setting: dict[str, Any] = {
            "records": len(clean),
            "mechanism": mechanism,
            "epsilon": epsilon,
            "dim": dim,
        }
        setting["transit"] = bool(
            prior and tables and np.isfinite(self.queries.manifest.times).any()
        )
        return OpenSetScores(**summarised(outcomes, tables is not None), **setting)

    def search(
        self,
        queries: np.ndarray,
        stored: np.ndarray,
        tables: ScoreTables | None,
        transit: TransitPrior | None = None,
    ) -> np.ndarray:
        """Return each query's row for `summarised`. `stored` may end in added impostors."""
        records, asked = self.records.manifest, self.queries.manifest
        added = len(stored) - len(records)
        cameras = np.r_[records.text("camera"), np.full(added, "", object)]
        times = np.r_[records.times, np.full(added, np.nan)]
        gallery, outcomes = SimulatedGallery(stored, cameras, times, tables, transit), []
        seen = zip(
            queries, cosine_rows(queries, stored), asked.text("camera"), asked.times, strict=True
        )
        for number, sighting in enumerate(seen):
            easy, true = self.tracks_of(number)
            present, absent = (
                gallery.search(*sighting, gone) for gone in (easy, np.r_[easy, true])
            )
            place = min(np.flatnonzero(np.isin(present.records, true)).tolist(), default=np.inf)
            rates = _rate_to_match(present, place), _rate_to_match(absent, 0)
            outcomes.append((*rates, place, present.shortlist, present.needed is None))
        return np.array(outcomes, float)

    @cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the records' people and cameras as numbers. Somebody without a label is -1."""
        records = self.records.manifest
        people, cameras = (
            np.unique(records.text(column).astype(str), return_inverse=True)[1]
            for column in ("identity", "camera")
        )
        return np.where(records.text("identity") == "", -1, people), cameras


def summarised(outcomes: np.ndarray, calibrated: bool) -> dict[str, Any]:
    """Return the measured fields of `OpenSetScores`."""
    present, absent, places, lengths, too_long = outcomes.T

    def point(rate: float) -> OperatingPoint:
        return OperatingPoint(
            false_alarm_rate=rate,
            matched=float((present < np.quantile(absent, rate)).mean()),
            matched_as_stated=float((present <= rate).mean()) if calibrated else None,
            false_alarms_as_stated=float((absent <= rate).mean()) if calibrated else None,
        )

    return asdict(point(FALSE_ALARM_RATE)) | {
        "curve": list(map(point, RATES)),
        "rank1": float((places == 0).mean()),
        "shortlist_coverage": float((places < lengths).mean()),
        "shortlist_median": float(np.median(lengths)),
        "shortlist_mean": float(lengths.mean()),
        "shortlist_too_long": float(too_long.mean()),
        "searches": len(outcomes),
    }


def _rate_to_match(ranking: Ranking, place: float) -> float:
    """Return the least stated rate of false alarms at which the record in this place matches."""
    if place >= len(ranking.records):
        return 1.0
    return float(any_of(ranking.searched, ranking.log_odds[int(place)]))


def _with_tracks(manifest: Manifest) -> Manifest:
    """Among several cameras, one person in one camera stands in for a missing track."""
    names, people = manifest.text("track"), manifest.text("identity")
    if len(manifest.distinct("camera")) < 2:
        return manifest
    stand_ins = np.where(people == "", "", "identity " + people)
    return manifest.with_text("track", np.where(names == "", stand_ins, "track " + names))
