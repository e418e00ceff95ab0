"""Private camera-to-camera counts.

The protected unit is one track, added or removed. A pair's count is the size of a maximum
matching, which one track changes by at most 1. The camera pairs and the thresholds come from the
gallery's settings and the request, never from its records.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance import audit, ledger
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.governance.releases import Release
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.records import retention_cutoff
from cityguard_ray.gallery.store.schema import records
from cityguard_ray.gallery.store.vectors import unpack, with_vectors
from cityguard_ray.privacy.accounting import Spend
from cityguard_ray.privacy.checks import require_epsilon
from cityguard_ray.privacy.counts import error_bar, noisy_counts

MAX_ROUTES = 10_000
FALSE_MATCH_RATE = 0.01
_WALKING_SPEEDS = (2.2, 0.7)  # Metres per second, fastest and slowest.
_UNMAPPED_GAP = (0.0, 600.0)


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
    gallery: Gallery, query: FlowQuery, key: Key | None = None, purpose: str = ""
) -> dict[str, Any]:
    require_epsilon(query.epsilon)
    if purpose:
        checked_text(purpose, "purpose", MAX_PURPOSE)
    if query.since >= query.until:
        raise InputError("since must be earlier than until.")
    routes, threshold = routes_for(gallery.config.camera_map, query), threshold_for(gallery, query)
    sensitivity = max(Counter(c for route in routes for c in (route.start, route.end)).values())
    accounts = [flow_account(gallery), *([key.account] if key else [])]
    digest = "flows:" + gallery.store.keyed_hash("flows", repr(query))
    release = Release(gallery, digest, accounts, Spend(pure=query.epsilon))
    with gallery.store.read() as db:
        reply = release.kept(db)
    if reply is None:
        counts = exact_counts(gallery, query, routes, threshold)
        reply = json.dumps(noisy_counts(counts, query.epsilon, sensitivity)).encode()
    drawn = reply
    asked = {"since": format_time(query.since), "until": format_time(query.until)}
    with gallery.store.write() as db:
        reply = release.settle(db, lambda: drawn)
        actor = actor_of(key)
        audit.log(gallery.store, db, actor, "flows", purpose, epsilon=query.epsilon, **asked)
    error = error_bar(query.epsilon, sensitivity)
    flows = [
        {"from": route.start, "to": route.end, "count": max(0, count), "error": error}
        for route, count in zip(routes, json.loads(reply), strict=True)
    ]
    return asked | {"epsilon": query.epsilon, "sensitivity": sensitivity, "flows": flows}


def threshold_for(gallery: Gallery, query: FlowQuery) -> float:
    if query.threshold is not None:
        if not -1 <= query.threshold <= 1:
            raise InputError(f"threshold is {query.threshold}. A cosine lies from -1 to 1.")
        return query.threshold
    if gallery.config.record_scores is None:
        raise InputError(
            "The model has no held-out scores to set a threshold by. Give `threshold`."
        )
    return gallery.config.record_scores.threshold(FALSE_MATCH_RATE)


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
    gallery: Gallery, query: FlowQuery, routes: Sequence[Route], threshold: float
) -> list[int]:
    """Not private: for `private_flows` and for measurement."""
    since = max(query.since, retention_cutoff(gallery) or query.since)
    window = with_vectors(records.c.camera, records.c.time).where(
        records.c.time >= since, records.c.time < query.until
    )
    by_camera: dict[str, list[Any]] = {c: [] for route in routes for c in (route.start, route.end)}
    with gallery.store.read() as db:
        for row in db.execute(window.order_by(records.c.time)):
            by_camera.get(row.camera, []).append(row)
    seen = {
        camera: Sightings(np.array([row.time for row in rows]), unpack(rows, gallery.config.dim))
        for camera, rows in by_camera.items()
    }
    return [crossings(seen[route.start], seen[route.end], route, threshold) for route in routes]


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
