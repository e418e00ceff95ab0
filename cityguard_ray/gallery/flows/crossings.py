"""Count the crossings between two cameras, as a maximum matching of their tracks.

One track changes the size of a maximum matching by at most 1. It could change a greedy one by any
amount.
"""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

from cityguard_ray.errors import TooLargeError

MAX_EDGES = 10_000_000


@dataclass(frozen=True)
class Route:
    """A route is a directed camera pair, with the seconds that a crossing may take."""

    start: str
    end: str
    shortest: float
    longest: float


@dataclass(frozen=True)
class Sightings:
    times: np.ndarray  # Ascending.
    vectors: np.ndarray


def crossings(leaving: Sightings, arriving: Sightings, route: Route, threshold: float) -> int:
    # Products of float16 values add up exactly in float64, so an edge depends on its ends alone.
    starts, ends = leaving.vectors.astype(float), arriving.vectors.astype(float)
    edges = (
        first + np.flatnonzero(ends[first:last] @ vector >= threshold)
        for vector, (first, last) in zip(starts, _in_reach(leaving, arriving, route), strict=True)
    )
    return _matched(edges, len(arriving.times))


def chance_crossings(
    leaving: Sightings, arriving: Sightings, route: Route, rate: float, rng: np.random.Generator
) -> int:
    """Count the crossings of impostors at these times, if each pair passed with this chance."""
    edges = (
        first + np.flatnonzero(rng.random(last - first) < rate)
        for first, last in _in_reach(leaving, arriving, route)
    )
    return _matched(edges, len(arriving.times))


def _in_reach(leaving: Sightings, arriving: Sightings, route: Route) -> Iterator[tuple[int, int]]:
    """Return the range of the arrivals whose times fit each leaving track."""
    first = np.searchsorted(arriving.times, leaving.times + route.shortest)
    last = np.searchsorted(arriving.times, leaving.times + route.longest, side="right")
    return zip(first, np.maximum(first, last), strict=True)


def _matched(edges: Iterable[np.ndarray], arrivals: int) -> int:
    """Solve it as a flow, since SciPy's own matching takes minutes on dense bands such as these."""
    # A refusal is free, so a sharp limit would let repeated questions find single tracks.
    room, rows = MAX_EDGES + secrets.randbelow(MAX_EDGES), []
    for ends in edges:
        rows.append(ends.astype(np.int32))
        if (room := room - len(ends)) < 0:
            raise TooLargeError(
                f"Two of the cameras have over {MAX_EDGES:,} possible crossings. Nothing was "
                "charged. Ask for a shorter period, a higher threshold or fewer max_seconds."
            )
    # The nodes are the arrivals, the sink, the leaving tracks and the source, in that order.
    sink, source = arrivals, arrivals + 1 + len(rows)
    degrees = [*[1] * arrivals, 0, *map(len, rows), len(rows)]
    heads = [np.full(arrivals, sink), *rows, np.arange(sink + 1, source)]
    targets = np.concatenate(heads, dtype=np.int32)
    graph = sparse.csr_array(
        (np.ones_like(targets), targets, np.cumsum([0, *degrees], dtype=np.int32)),
        (source + 1, source + 1),
    )
    return int(maximum_flow(graph, source, sink, method="dinic").flow_value)
