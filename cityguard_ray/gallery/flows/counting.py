"""One period's table of counts: matched, corrected from public facts, and noised.

The protected unit is one track, added or removed. It moves a pair's matching by 0 or 1. With the
same random edges, it moves the matching of chance by 0 or 1 too, and so any rounded share of that.
Their difference moves by at most 1. The pairs, the thresholds and the corrections come from the
settings, the model and the question, never from the records. Tracks of different models are never
matched, so a count is a sum over the models.
"""

import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.special import betainc, expit
from sqlalchemy import or_

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.documents import Flow
from cityguard_ray.gallery.flows.crossings import Route, Sightings, chance_crossings, crossings
from cityguard_ray.gallery.flows.query import FlowQuery
from cityguard_ray.gallery.flows.routes import Streets
from cityguard_ray.gallery.folder import DAY, StoredGallery
from cityguard_ray.gallery.governance.flow_budget import Window
from cityguard_ray.gallery.periods import within
from cityguard_ray.gallery.store import schema
from cityguard_ray.gallery.store.tables import rows
from cityguard_ray.privacy.counts import error_bar, noisy_counts

FALSE_MATCH_RATE = 0.01
LEAST_FOUND = 0.25  # A larger correction would mostly enlarge the errors of the facts behind it.
_COUNT_SHARE = 0.75  # Of ε. The rest pays for the number of chance matches.
_ROWS_AT_ONCE = 20_000


class Tally:
    """This counts the routes of one question, in any period."""

    def __init__(self, gallery: StoredGallery, query: FlowQuery) -> None:
        self.streets = Streets.of(gallery)
        self.routes = self.streets.routes(query)
        self._gallery, self._epsilon, self._longest = gallery, query.epsilon, query.max_seconds
        self._thresholds = [(model, _threshold(model, query)) for model in gallery.config.models]
        self._recall = max(_recall(*each) for each in self._thresholds)
        ends = Counter(camera for route in self.routes for camera in (route.start, route.end))
        self.cameras, self.sensitivity = set(ends), max(ends.values())

    def noised(self, window: Window) -> list[Flow]:
        """Return the period's counts, which are ε-private for each track in it."""
        found, unpaired = self.expected(window)
        (matched, chance), share = self.exact(window).T, _COUNT_SHARE * self._epsilon
        beyond_chance = matched - np.rint(unpaired * chance).astype(int)
        counts = noisy_counts(beyond_chance.tolist(), share, self.sensitivity)
        chances = noisy_counts(chance.tolist(), self._epsilon - share, self.sensitivity)
        error = error_bar(share, self.sensitivity)
        columns = self.routes, counts, chances, found.tolist(), unpaired.tolist()
        return [_flow(error, *row) for row in zip(*columns, strict=True)]

    def expected(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return for each route the share of crossings that match, and the share left to chance."""
        seconds, streets = window.until - window.since, self.streets
        timely = (streets.share_in_time(route, seconds, self._longest) for route in self.routes)
        found = [self._recall * share for share in timely]
        unpaired = [streets.share_unpaired(*each) for each in zip(self.routes, found, strict=True)]
        return np.clip(found, LEAST_FOUND, 1), np.clip(unpaired, 0, 1)

    def exact(self, window: Window) -> np.ndarray:
        """Return each route's matches, and a draw of those that impostors give. Not private."""
        seen, counts = self._sightings(window), np.zeros((len(self.routes), 2), int)
        rng = np.random.default_rng(secrets.randbits(128))
        for model, threshold in self._thresholds:
            rate = _chance_rate(model, threshold)
            for row, route in zip(counts, self.routes, strict=True):
                leaving, arriving = (seen.get((model.number, c)) for c in (route.start, route.end))
                if leaving and arriving:
                    row[0] += crossings(leaving, arriving, route, threshold)
                    row[1] += chance_crossings(leaving, arriving, route, rate, rng)
        return counts

    def _sightings(self, window: Window) -> dict[tuple[int, str], Sightings]:
        """Return the period's records, by the number of their model and their camera.

        Older formats let a record be dated any time ahead. The budget's horizon would not cover one
        that is over a day ahead of its adding, so that is never counted.
        """
        store, cutoff = self._gallery.store, self._gallery.retention_cutoff
        hour, ahead = schema.records.c.hour, schema.records.c.aged_from_adding
        near = rows.WITH_VECTORS.where(
            hour.between(rows.hour(window.since - DAY), rows.hour(window.until)),
            or_(hour >= rows.hour(window.since), ahead),
        )
        groups: dict[tuple[int, str], list[rows.Record]] = defaultdict(list)
        with store.read() as db:
            for page in db.execute(near.execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
                found = rows.opened(store, page)
                times, ages = np.array([(r.time, r.age_from) for r in found], float).T
                timely = within(times, *window) & (ages >= cutoff) & (times <= ages + DAY)
                for record in compress(found, timely):
                    if record.camera in self.cameras:
                        groups[record.model, record.camera].append(record)
        return {place: _in_order(group) for place, group in groups.items()}


def _in_order(group: Sequence[rows.Record]) -> Sightings:
    order = np.argsort(times := np.array([record.time for record in group]))
    return Sightings(times[order], rows.unpack(group)[order])


def _threshold(model: GalleryModel, query: FlowQuery) -> float:
    if query.threshold is not None:
        return float(query.threshold)
    if model.record_scores is None:
        raise InputError(
            "The model has no held-out scores to set a threshold by. Give `threshold`."
        )
    return model.record_scores.threshold(FALSE_MATCH_RATE)


def _recall(model: GalleryModel, threshold: float) -> float:
    return model.record_scores.recall(threshold) if model.record_scores else 1.0


def _chance_rate(model: GalleryModel, threshold: float) -> float:
    """Return how often two impostors' records pass, or without scores two random directions."""
    if model.record_scores:
        return float(expit(-model.record_scores.impostors().log_odds_of(threshold)))
    return float(betainc((model.dim - 1) / 2, (model.dim - 1) / 2, (1 - threshold) / 2))


def _flow(error: int, route: Route, count: int, chance: int, found: float, unpaired: float) -> Flow:
    """The matching's error is a rule of thumb: chance may give none or all of its matches."""
    count, chance = max(0, count), max(0, chance)
    doubt = max(unpaired, 1 - unpaired) * chance + 2 * math.sqrt(chance) + (1 - found) * count / 2
    return {
        "from": route.start,
        "to": route.end,
        "count": round(count / found),
        "error": math.ceil(error / found),
        "chance": round(unpaired * chance),
        "matching_error": math.ceil(doubt / found),
        "found": round(found, 3),
    }
