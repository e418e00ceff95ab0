"""Private camera-to-camera counts.

The protected unit is one track, added or removed. It moves a pair's matching by 0 or 1, and the
matching of chance alike, so it moves their difference by at most 1. The pairs, the thresholds and
every refusal before the matching come from the settings and the request, never from the records.
Tracks of different models are never matched, so a count is a sum over the models.
"""

import json
import math
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import compress

import numpy as np
from scipy.special import betainc, expit

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.crossings import Route, Sightings, chance_crossings, crossings
from cityguard_ray.gallery.documents import Flow, FlowReply
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.governance.releases import Release, Standing
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text, nearest_name
from cityguard_ray.gallery.periods import within
from cityguard_ray.gallery.store import rows
from cityguard_ray.privacy.accounting import Spend
from cityguard_ray.privacy.checks import require_epsilon
from cityguard_ray.privacy.counts import error_bar, noisy_counts

MAX_ROUTES = 10_000
FALSE_MATCH_RATE = 0.01
_COUNT_SHARE = 0.75  # Of ε. The rest pays for the number of chance matches.
_WALKING_SPEEDS = (2.2, 0.7)  # Metres per second, fastest and slowest.
_UNMAPPED_GAP = (0.0, 600.0)
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class FlowQuery:
    since: float
    until: float
    epsilon: float
    pairs: tuple[tuple[str, str], ...] = ()  # By default, the map's neighbours in both directions.
    threshold: float | None = None
    max_seconds: float | None = None


def flow_account(gallery: Gallery) -> ledger.Account:
    remedy = "It is never renewed. Ask with no more than is left, or repeat a question for free."
    return ledger.Account("flows", gallery.policy.flow_budget, "The gallery's flow account", remedy)


def private_flows(
    gallery: Gallery,
    query: FlowQuery,
    key: Key | None = None,
    purpose: str = "",
    actor: str | None = None,
) -> FlowReply:
    store, actor = gallery.store, actor_of(key, actor)
    store.refresh()
    require_epsilon(query.epsilon)
    if purpose:
        checked_text(purpose, "purpose", MAX_PURPOSE)
    _require_held_period(gallery, query)
    asked = routes_for(gallery.config.camera_map, query)
    routes, thresholds = sorted(asked, key=astuple), threshold_for(gallery, query)
    sensitivity = max(Counter(c for route in routes for c in (route.start, route.end)).values())
    numbers = list(map(float, (query.since, query.until, query.epsilon)))
    digest = "flows:" + store.keyed_hash("flows", numbers, list(map(astuple, routes)), thresholds)
    accounts = [flow_account(gallery), *([key.account] if key else [])]
    release = Release(gallery, digest, accounts, Spend(pure=query.epsilon))
    with store.read() as db:
        standing = Standing(gallery, db, [release])
    standing.require_funds([release])
    drawn = standing.kept.get(digest) or _noised(
        exact_counts(gallery, query, routes, thresholds), query.epsilon, sensitivity
    )
    since, until = str(format_time(query.since)), str(format_time(query.until))
    with store.write() as db:
        repeat = digest in Standing(gallery, db, [release]).kept
        reply = release.settle(db, lambda: drawn)
        detail = {"repeat": True} if repeat else {"epsilon": query.epsilon}
        pairs = [[route.start, route.end] for route in routes]
        audit.log(
            store, db, actor, "flows", purpose, **detail, since=since, until=until, pairs=pairs
        )
    counts = dict(zip(routes, json.loads(reply), strict=True))
    error = error_bar(_COUNT_SHARE * query.epsilon, sensitivity)
    return FlowReply(
        since=since,
        until=until,
        epsilon=query.epsilon,
        sensitivity=sensitivity,
        flows=[_flow(route, error, *counts[route]) for route in asked],
        warnings=_warnings(gallery, query),
    )


def threshold_for(gallery: Gallery, query: FlowQuery) -> dict[int, float]:
    """By the number of the model."""
    return {model.number: _threshold(model, query) for model in gallery.config.models}


def routes_for(camera_map: CameraMap | None, query: FlowQuery) -> list[Route]:
    pairs = query.pairs or (_neighbours(camera_map) if camera_map else ())
    if not pairs:
        raise InputError("The gallery has no camera map, so name the camera pairs to count.")
    if len(pairs) > MAX_ROUTES or any(start == end for start, end in pairs):
        raise InputError(f"Name at most {MAX_ROUTES} pairs, each of two different cameras.")
    if query.max_seconds is not None and not 0 < query.max_seconds < np.inf:
        raise InputError(f"max_seconds is {query.max_seconds}. It must be finite and above zero.")
    routes = []
    for start, end in dict.fromkeys(pairs):
        shortest, longest = _walk(camera_map, start, end) if camera_map else _UNMAPPED_GAP
        routes.append(Route(start, end, shortest, float(query.max_seconds or longest)))
    return routes


def exact_counts(
    gallery: Gallery, query: FlowQuery, routes: Sequence[Route], thresholds: Mapping[int, float]
) -> np.ndarray:
    """For each route, its crossings and a draw of those that chance would give. Not private."""
    seen = _sightings(gallery, query, {name for r in routes for name in (r.start, r.end)})
    counts, rng = np.zeros((len(routes), 2), int), np.random.default_rng(secrets.randbits(128))
    for model in (model for model in gallery.config.models if model.number in thresholds):
        threshold = thresholds[model.number]
        rate = _chance_rate(model, threshold)
        for row, route in zip(counts, routes, strict=True):
            leaving, arriving = (seen.get((model.number, c)) for c in (route.start, route.end))
            if leaving and arriving:
                row[0] += crossings(leaving, arriving, route, threshold)
                row[1] += chance_crossings(leaving, arriving, route, rate, rng)
    return counts


def _require_held_period(gallery: Gallery, query: FlowQuery) -> None:
    if query.since >= query.until:
        raise InputError("since must be earlier than until.")
    if query.since >= time.time():
        raise InputError(
            f"The period starts in the future, at {format_time(query.since)}. Nothing was charged. "
            "Check its year and time zone."
        )
    if query.until <= gallery.retention_cutoff:
        raise InputError(
            f"The gallery keeps nothing from before {format_time(gallery.retention_cutoff)}. "
            "Nothing was charged. Ask for a later period."
        )


def _walk(camera_map: CameraMap, start: str, end: str) -> tuple[float, float]:
    for name in (name for name in (start, end) if name not in camera_map.cameras):
        raise InputError(
            f"The map has no camera {name!r}.{nearest_name(name, camera_map.cameras)} Nothing was "
            "charged. A new camera is put on the map with `cityguard gallery configure`."
        )
    metres = float(camera_map.distances([start], [end])[0, 0])
    return metres / _WALKING_SPEEDS[0], 10 + metres / _WALKING_SPEEDS[1]


def _threshold(model: GalleryModel, query: FlowQuery) -> float:
    if query.threshold is not None:
        if not -1 <= query.threshold <= 1:
            raise InputError(f"threshold is {query.threshold}. A cosine lies from -1 to 1.")
        return float(query.threshold)
    if model.record_scores is None:
        raise InputError(
            "The model has no held-out scores to set a threshold by. Give `threshold`."
        )
    return model.record_scores.threshold(FALSE_MATCH_RATE)


def _chance_rate(model: GalleryModel, threshold: float) -> float:
    """How often two strangers' records pass. Without scores, how often random directions do."""
    if model.record_scores:
        return float(expit(-model.record_scores.strangers().rarity(threshold)))
    return float(betainc((model.dim - 1) / 2, (model.dim - 1) / 2, (1 - threshold) / 2))


def _sightings(
    gallery: Gallery, query: FlowQuery, cameras: set[str]
) -> dict[tuple[int, str], Sightings]:
    """By the number of the model, and the camera."""
    cutoff, seen = gallery.retention_cutoff, {}
    groups: dict[tuple[int, str], list[rows.Record]] = defaultdict(list)
    near = rows.WITH_VECTORS.where(rows.around(max(query.since, cutoff), query.until))
    with gallery.store.read() as db:
        for page in db.execute(near.execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
            found = rows.opened(gallery.store, page)
            timely = within(np.array([r.time for r in found], float), query.since, query.until)
            for record in compress(found, timely):
                if record.age_from >= cutoff and record.camera in cameras:
                    groups[record.model, record.camera].append(record)
    for place, group in groups.items():
        order = np.argsort(times := np.array([record.time for record in group]))
        seen[place] = Sightings(times[order], rows.unpack(group)[order])
    return seen


def _noised(exact: np.ndarray, epsilon: float, sensitivity: int) -> bytes:
    (matched, chance), share = exact.T, _COUNT_SHARE * epsilon
    counts = noisy_counts((matched - chance).tolist(), share, sensitivity)
    chances = noisy_counts(chance.tolist(), epsilon - share, sensitivity)
    return json.dumps(list(zip(counts, chances, strict=True))).encode()


def _flow(route: Route, error: int, count: int, chance: int) -> Flow:
    """True crossings leave fewer tracks to chance, so all that was taken off may be real."""
    chance = max(0, chance)
    return {
        "from": route.start,
        "to": route.end,
        "count": max(0, count),
        "error": error,
        "chance": chance,
        "matching_error": math.ceil(chance + 2 * math.sqrt(chance)),
    }


def _warnings(gallery: Gallery, query: FlowQuery) -> list[str]:
    config = gallery.config
    warnings = {
        "The period has not ended. Repeating this question gives the same counts, for a day.": (
            query.until > time.time()
        ),
        "The period starts before the retention period does, and that part is not counted.": (
            query.since < gallery.retention_cutoff
        ),
        "The gallery has no camera map, so the names were not checked. A wrong one counts 0.": (
            not config.camera_map
        ),
        "The model has no held-out scores, so there may be more chance matches than stated.": (
            not all(model.record_scores for model in config.models)
        ),
        "A crossing whose two tracks were added under different models is not counted.": (
            len(config.models) > 1
        ),
    }
    return [warning for warning, holds in warnings.items() if holds]


def _neighbours(camera_map: CameraMap) -> tuple[tuple[str, str], ...]:
    """The relative neighbourhood graph: pairs with no third camera that is nearer to both."""
    names = sorted(camera_map.cameras)
    distances = camera_map.distances(names, names)
    return tuple(
        (start, names[other])
        for start, row in zip(names, distances, strict=True)
        for other in np.flatnonzero(np.maximum(row, distances).min(axis=1) >= row)
        if names[other] != start
    )
