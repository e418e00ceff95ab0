"""A camera map places the cameras, and induces a graph between them (CityGuard Eq. 2)."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

from cityguard_ray.data.parsing.tables import Row, read_rows
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.settings import Settings

EARTH_RADIUS = 6_371_008.8
LOG_AFFINITY_FLOOR = -8.0
_LIMITS = {"lat": 90.0, "lon": 180.0, "x": 4e7, "y": 4e7, "z": 1e4, "heading": 360.0}


class Camera(Settings):
    """A camera lies x, y and z metres east, north and up, and faces degrees from north."""

    x: float
    y: float
    z: float = 0.0
    heading: float | None = None


class CameraMap(Settings):
    """A camera map gives each camera's position, by its name."""

    cameras: dict[str, Camera]

    def require(self, names: Iterable[str], source: Path | str) -> None:
        if missing := sorted(set(names) - set(self.cameras)):
            raise InputError(
                f"{source} lacks cameras that the data has: {some_of(missing)}. Add a row for each."
            )

    def distances(self, names: Sequence[str], others: Sequence[str]) -> np.ndarray:
        def positions(group: Sequence[str]) -> np.ndarray:
            cameras = [self.cameras[name] for name in group]
            return np.array([(c.x, c.y, c.z) for c in cameras]).reshape(-1, 3)

        return cdist(positions(names), positions(others))

    def bandwidth(self, names: Sequence[str]) -> float:
        """Return σ: the median distance from a camera to the nearest one that stands elsewhere."""
        distances = self.distances(names, names)
        nearest = np.where(distances > 1e-6, distances, np.inf).min(axis=1, initial=np.inf)
        return float(np.median(nearest)) if len(names) and np.isfinite(nearest).all() else 1.0

    def log_affinity(
        self, names: Sequence[str], others: Sequence[str], heading_weight: float = 0.5
    ) -> np.ndarray:
        """Return log A = -d²/2σ² - κ(1 - cos Δheading), floored, with σ taken from `others`.

        Only distances and differences of heading enter, so moving or turning the map changes
        nothing. A pair with an unknown heading has no heading term.
        """

        def headings(group: Sequence[str]) -> np.ndarray:
            return np.radians(np.array([self.cameras[name].heading for name in group], float))

        turn = np.nan_to_num(1 - np.cos(headings(names)[:, None] - headings(others)))
        scaled = self.distances(names, others) / self.bandwidth(others)
        return np.maximum(-(scaled**2) / 2 - heading_weight * turn, LOG_AFFINITY_FLOOR)


def read_camera_map(path: Path | str) -> CameraMap:
    rows = read_rows(Path(path), "camera")
    if not rows:
        raise InputError(f"{path} lists no cameras. Add a row for each, or remove the file.")
    names = [row.text("camera") or row.fail("camera", "it is empty. Name it.") for row in rows]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} repeats cameras: {some_of(repeated)}. Keep one row for each.")
    in_metres = any(row.text("x") for row in rows)
    columns = ("x", "y") if in_metres else ("lat", "lon")
    points = np.array([[_required(row, column) for column in columns] for row in rows])
    if not in_metres:
        points = _local_metres(*np.radians(points).T)
    return CameraMap(
        cameras={
            name: Camera(x=x, y=y, z=_bounded(row, "z") or 0.0, heading=_bounded(row, "heading"))
            for name, row, (x, y) in zip(names, rows, points.tolist(), strict=True)
        }
    )


def _bounded(row: Row, column: str) -> float | None:
    value = row.real(column) if column in ("x", "y", "z") else row.degrees(column)
    limit = _LIMITS[column]
    if value is not None and abs(value) > limit:
        camera = row.text("camera")
        row.fail(column, f"{value:g} is impossible for camera {camera!r}. Keep within ±{limit:g}.")
    return value


def _required(row: Row, column: str) -> float:
    if (value := _bounded(row, column)) is None:
        camera = row.text("camera")
        row.fail(column, f"camera {camera!r} has none. Give every camera x and y, or lat and lon.")
    return value


def _local_metres(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Project onto the plane that touches the Earth at the first camera."""
    origin, east = latitudes[0], longitudes - longitudes[0]
    x = np.cos(latitudes) * np.sin(east)
    y = math.cos(origin) * np.sin(latitudes) - math.sin(origin) * np.cos(latitudes) * np.cos(east)
    return EARTH_RADIUS * np.stack([x, y], axis=1)
