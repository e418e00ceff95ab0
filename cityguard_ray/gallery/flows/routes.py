"""Choose the camera pairs to count, and what to expect, by the map and the transit prior.

Nothing here reads a record.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.flows.crossings import Route
from cityguard_ray.gallery.flows.query import FlowQuery
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.names import nearest_name
from cityguard_ray.model.transit import Pair, TransitPrior

MAX_LEFT_OUT = 200
_FASTEST, _SLOWEST = 2.2, 0.7  # Metres per second.
_UNMAPPED_GAP = (0.0, 600.0)
_LEEWAY = 1.5  # A crossing may take this many times as long as is usual, or as short.
_SAME_PLACE = 1.0  # Metres.


@dataclass(frozen=True)
class Streets:
    """Streets join a gallery's map with what its model has learned of the cameras there."""

    camera_map: CameraMap | None
    prior: TransitPrior
    learned_on: CameraMap | None = None

    @classmethod
    def of(cls, gallery: StoredGallery) -> Self:
        card = gallery.home.card(gallery.config.models[0].folder)
        return cls(
            gallery.config.camera_map,
            TransitPrior.checked(**card.get("transit") or {"pairs": {}}),
            CameraMap.checked(**card["camera_map"]) if card.get("camera_map") else None,
        )

    def routes(self, query: FlowQuery) -> list[Route]:
        """Return the query's pairs in its order, or else the default ones by name."""
        pairs = query.pairs or sorted({*self._neighbours(), *self._walked})
        if not pairs:
            lacking = "only one camera on its map" if self.camera_map else "no camera map"
            raise InputError(f"The gallery has {lacking}, so name the camera pairs to count.")
        return [self._route(pair, query.max_seconds) for pair in dict.fromkeys(pairs)]

    def left_out(self, counted: Collection[Pair]) -> tuple[list[Pair], int]:
        """Return the nearest of the pairs that are not counted, and how many there are in all."""
        names = sorted(self.camera_map.cameras if self.camera_map else self.prior.pairs)
        distances = np.zeros((len(names), len(names)))
        if self.camera_map:
            distances = self.camera_map.distances(names, names)
        order = zip(
            *np.divmod(distances.argsort(axis=None, kind="stable"), len(names)), strict=True
        )
        pairs = ((names[a], names[b]) for a, b in order if a != b)
        others = [pair for pair in pairs if pair not in counted]
        return others[:MAX_LEFT_OUT], len(others)

    def share_in_time(self, route: Route, seconds: float, max_seconds: float | None) -> float:
        """Estimate the share of crossings that fit the route's times and end within their period.

        Args:
            route: The pair, and the times that a crossing may take.
            seconds: The length of the period.
            max_seconds: The longest that is wanted as a crossing, if there is a limit.
        """
        if (usual := self._usual_gap((route.start, route.end))) is None:
            return 1.0
        gaps = np.expm1(math.log1p(usual) + np.array(self.prior.delays or [0.0]))
        gaps = gaps[gaps <= (max_seconds or math.inf)]
        fitting = (route.shortest <= gaps) & (gaps <= route.longest)
        return float((fitting * (1 - gaps / seconds).clip(0)).mean()) if len(gaps) else 1.0

    def share_unpaired(self, route: Route, found: float) -> float:
        """Estimate the share of pairs of tracks of which neither has its true match.

        Only those are left for chance. `found` is the share of true crossings that are matched.
        """
        if (route.start, route.end) not in self._walked:
            return 1.0
        leaving, arriving = self.prior.onward.get(route.start, {}).get(route.end, (0.0, 0.0))
        return (1 - found * leaving) * (1 - found * arriving)

    @cached_property
    def _walked(self) -> set[Pair]:
        return {pair for pair in self.prior.routes() if self._as_learned(pair)}

    def _as_learned(self, pair: Pair) -> bool:
        """Tell whether the prior is of these cameras, and not of another site's namesakes."""
        maps = [each for each in (self.camera_map, self.learned_on) if each]
        if not all(name in each.cameras for each in maps for name in pair):
            return False
        metres = [each.distances(pair[:1], pair[1:])[0, 0] for each in maps]
        return len(maps) < 2 or abs(metres[0] - metres[1]) < _SAME_PLACE

    def _usual_gap(self, pair: Pair) -> float | None:
        return self.prior.usual_gap(*pair) if pair in self._walked else None

    def _route(self, pair: Pair, max_seconds: float | None) -> Route:
        shortest, longest = _UNMAPPED_GAP
        if self.camera_map:
            _require_mapped(self.camera_map, pair)
            metres = float(self.camera_map.distances(pair[:1], pair[1:])[0, 0])
            shortest, longest = metres / _FASTEST, 10 + metres / _SLOWEST
        if (usual := self._usual_gap(pair)) is not None:
            shortest, longest = min(shortest, usual / _LEEWAY), max(longest, usual * _LEEWAY)
        return Route(*pair, shortest, float(max_seconds or longest))

    def _neighbours(self) -> Iterable[Pair]:
        """Return the pairs with no third camera that is nearer to both."""
        if not self.camera_map:
            return ()
        names = sorted(self.camera_map.cameras)
        distances = self.camera_map.distances(names, names)
        return (
            (start, names[other])
            for start, row in zip(names, distances, strict=True)
            for other in np.flatnonzero(np.maximum(row, distances).min(axis=1) >= row)
            if names[other] != start
        )


def _require_mapped(camera_map: CameraMap, names: Iterable[str]) -> None:
    for name in (name for name in names if name not in camera_map.cameras):
        raise InputError(
            f"The map has no camera {name!r}.{nearest_name(name, camera_map.cameras)} Nothing was "
            "charged. A new camera is put on the map with `cityguard gallery configure`."
        )
