"""Private camera-to-camera counts.

The protected unit is one track, added or removed. A pair's count is the size of a maximum
matching, which one track changes by at most 1. The camera pairs and the thresholds come from the
gallery's settings and the request, never from its records. Tracks of different models are never
matched, so a count is a sum over the models, to one of which each track belongs.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.config import GalleryModel
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.governance.releases import Release, Standing
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.store import rows
from cityguard_ray.privacy.accounting import Spend
from cityguard_ray.privacy.checks import require_epsilon
from cityguard_ray.privacy.counts import error_bar, noisy_counts

MAX_ROUTES = 10_000
FALSE_MATCH_RATE = 0.01
_WALKING_SPEEDS = (2.2, 0.7)  # Metres per second, fastest and slowest.
_UNMAPPED_GAP = (0.0, 600.0)
_UPGRADED = (
    "The gallery has had more than one model. A crossing whose two tracks were added under "
    "different models is not counted."
)


@dataclass(frozen=True)
class Route:
    """A directed camera pair, and the seconds that a crossing may take."""

    start: str
    end: str
    shortest: float
    longest: float


@dataclass(frozen=True)
class FlowQuery:
    since: float
    until: float
    epsilon: float
    pairs: tuple[tuple[str, str], ...] = ()  # By default, the map's neighbours in both directions.
    threshold: float | None = None
    max_seconds: float | None = None


@dataclass(frozen=True)
class Sightings:
    times: np.ndarray  # Ascending.
    vectors: np.ndarray


def flow_account(gallery: Gallery) -> ledger.Account:
    remedy = "Ask with a smaller epsilon."
    return ledger.Account("flows", gallery.policy.flow_budget, "The gallery's flow account", remedy)


def private_flows(
    gallery: Gallery,
    query: FlowQuery,
    key: Key | None = None,
    purpose: str = "",
    actor: str | None = None,
) -> dict[str, Any]:
    actor = actor_of(key, actor)
    gallery.store.refresh()
    require_epsilon(query.epsilon)
    if purpose:
        checked_text(purpose, "purpose", MAX_PURPOSE)
    if query.since >= query.until:
        raise InputError("since must be earlier than until.")
    routes, thresholds = routes_for(gallery.config.camera_map, query), threshold_for(gallery, query)
    sensitivity = max(Counter(c for route in routes for c in (route.start, route.end)).values())
    accounts = [flow_account(gallery), *([key.account] if key else [])]
    digest = "flows:" + gallery.store.keyed_hash("flows", repr(query))
    release = Release(gallery, digest, accounts, Spend(pure=query.epsilon))
    with gallery.store.read() as db:
        standing = Standing(gallery, db, [release])
    standing.require_funds([release])
    if (drawn := standing.kept.get(digest)) is None:
        counts = exact_counts(gallery, query, routes, thresholds)
        drawn = json.dumps(noisy_counts(counts, query.epsilon, sensitivity)).encode()
    asked = {"since": format_time(query.since), "until": format_time(query.until)}
    pairs = [[route.start, route.end] for route in routes]
    with gallery.store.write() as db:
        repeat = digest in Standing(gallery, db, [release]).kept
        reply = release.settle(db, lambda: drawn)
        cost = {"repeat": True} if repeat else {"epsilon": query.epsilon}
        audit.log(gallery.store, db, actor, "flows", purpose, **cost, **asked, pairs=pairs)
    error = error_bar(query.epsilon, sensitivity)
    flows = [
        {"from": route.start, "to": route.end, "count": max(0, count), "error": error}
        for route, count in zip(routes, json.loads(reply), strict=True)
    ]
    result = {"epsilon": query.epsilon, "sensitivity": sensitivity, "flows": flows}
    return asked | result | {"warnings": [_UPGRADED] if gallery.config.model_number or len(thresholds) > 1 else []}


def threshold_for(gallery: Gallery, query: FlowQuery) -> dict[int, float]:
    """By the number of the model."""
    return {model.number: _threshold(model, query) for model in gallery.config.models}


def _threshold(model: GalleryModel, query: FlowQuery) -> float:
    if query.threshold is not None:
        if not -1 <= query.threshold <= 1:
            raise InputError(f"threshold is {query.threshold}. A cosine lies from -1 to 1.")
        return query.threshold
    if model.record_scores is None:
        raise InputError(
            "The model has no held-out scores to set a threshold by. Give `threshold`."
        )
    return model.record_scores.threshold(FALSE_MATCH_RATE)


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
        shortest, longest = _UNMAPPED_GAP
        if camera_map and {start, end} <= camera_map.cameras.keys():
            metres = float(camera_map.distances([start], [end])[0, 0])
            shortest, longest = metres / _WALKING_SPEEDS[0], 10 + metres / _WALKING_SPEEDS[1]
        routes.append(Route(start, end, shortest, query.max_seconds or longest))
    return routes


def exact_counts(
    gallery: Gallery, query: FlowQuery, routes: Sequence[Route], thresholds: Mapping[int, float]
) -> list[int]:
    """Not private: for `private_flows` and for measurement."""
    since, cameras = max(query.since, gallery.retention_cutoff), {r.start for r in routes}
    cameras |= {route.end for route in routes}
    with gallery.store.read() as db:
        near = db.execute(rows.WITH_VECTORS.where(rows.around(since, query.until))).all()
    groups: dict[tuple[int, str], list[rows.Record]] = defaultdict(list)
    for record in rows.opened(gallery.store, near):
        timely = record.time is not None and since <= record.time < query.until
        if timely and record.camera in cameras:
            groups[record.model, record.camera].append(record)
    seen = {}
    for place, group in groups.items():
        order = np.argsort(times := np.array([record.time for record in group]))
        seen[place] = Sightings(times[order], rows.unpack(group)[order])
    return [
        sum(
            crossings(seen[model, route.start], seen[model, route.end], route, threshold)
            for model, threshold in thresholds.items()
            if (model, route.start) in seen and (model, route.end) in seen
        )
        for route in routes
    ]


def crossings(leaving: Sightings, arriving: Sightings, route: Route, threshold: float) -> int:
    """The size of a maximum matching. A greedy one could change by any amount with one track."""
    if not len(leaving.times) or not len(arriving.times):
        return 0
    first = np.searchsorted(arriving.times, leaving.times + route.shortest)
    last = np.searchsorted(arriving.times, leaving.times + route.longest, side="right")
    # Products of float16 values add up exactly in float64, so an edge depends on its ends alone.
    edges = [
        start + np.flatnonzero(arriving.vectors[start:stop] @ vector >= threshold)
        for vector, start, stop in zip(leaving.vectors.astype(float), first, last, strict=True)
    ]
    ends = np.concatenate(edges)
    graph = sparse.csr_array(
        (np.ones(len(ends), bool), ends, np.cumsum([0, *map(len, edges)])),
        (len(leaving.times), len(arriving.times)),
    )
    return int((maximum_bipartite_matching(graph) >= 0).sum())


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
