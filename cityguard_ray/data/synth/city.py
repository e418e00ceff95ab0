"""Lay out streets and walks, and write the files that describe them."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field
from scipy.spatial.distance import cdist

from cityguard_ray.data.manifest import Record
from cityguard_ray.data.parsing.times import format_time, parse_time
from cityguard_ray.data.synth.people import Person, look_alike, random_person
from cityguard_ray.data.synth.recordings import Visit, record_camera
from cityguard_ray.data.synth.scenes import Scene, film_track, make_scene, with_cast
from cityguard_ray.files import atomic, require_free
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.settings import Settings

_BLOCK_METRES = 90.0
_FRAME_SECONDS = 0.5
_OPENING = parse_time("2026-05-04T08:00:00Z")
_ERRAND = 0.1  # The share of legs on which somebody stops for some minutes.


class CityConfig(Settings):
    people: int = Field(400, ge=4, le=100_000)
    cameras: int = Field(8, ge=2, le=1000)
    visits: int = Field(4, ge=2, le=50, description="Cameras that each person passes")
    frames: int = Field(3, ge=1, le=64, description="Per track")
    look_alikes: float = Field(0.25, ge=0, le=1, description="Share dressed like somebody else")
    test_share: float = Field(0.4, ge=0, le=1)
    hours: float = Field(2.0, gt=0, le=8760)
    colour_cast: float = Field(0, ge=0, le=2, description="Of each camera; 0.5 is strong")
    recordings: bool = Field(False, description="Draw a video for each camera, and no crops")
    seed: int = Field(0, ge=0)
    crowd: int = Field(0, ge=0, description="Another number puts other people on the same streets")


def synthesize(folder: str | Path, config: CityConfig, on_progress: OnProgress = silent) -> int:
    """Write images or recordings, `manifest.csv` and `cameras.csv`. Returns the manifest's rows."""
    folder = Path(folder)
    require_free(folder)
    rng = np.random.default_rng(config.seed)
    columns = math.ceil(math.sqrt(config.cameras))
    corners = np.stack(np.divmod(np.arange(config.cameras), columns)[::-1], axis=1)
    positions = ((corners + rng.uniform(-0.25, 0.25, corners.shape)) * _BLOCK_METRES).round(1)
    headings = rng.integers(0, 360, config.cameras)
    names = [f"cam{number + 1:02d}" for number in range(config.cameras)]
    lighting = rng.normal(0, 0.3, (3, 2))
    scenes = [make_scene(p / (columns * _BLOCK_METRES), lighting, rng) for p in positions]
    casts = np.random.default_rng([config.seed, 0, 2])  # Apart, so that nothing else changes.
    scenes = [with_cast(scene, config.colour_cast, casts) for scene in scenes]
    streets = cdist(corners, corners, "cityblock") == 1
    rng = np.random.default_rng([config.seed, config.crowd, 1])
    people = _population(config, rng)
    first_test = round(config.people * (1 - config.test_share))

    rows: list[Record] = []
    visits: dict[int, list[Visit]] = defaultdict(list)
    with atomic(folder, durable=False) as scratch:
        scratch.mkdir()
        track_numbers = iter(rng.permutation(config.people * config.visits))
        for number, person in enumerate(people):
            query_leg = rng.integers(config.visits)
            walk = _walk(positions, streets, person.speed, config, rng)
            for leg, (camera, time, bearing) in enumerate(walk):
                test_split = "query" if leg == query_leg else "gallery"
                cells = {
                    "identity": f"p{number:05d}",
                    "camera": names[camera],
                    "split": "train" if number < first_test else test_split,
                    "track": f"t{next(track_numbers):06d}",
                    "time": None,
                    "carries": person.carries,
                }
                facing = math.pi + bearing - math.radians(headings[camera])
                visits[camera].append(visit := Visit(person, time, facing, cells))
                if not config.recordings:
                    rows += _photograph(scratch, scenes[camera], visit, config.frames, rng)
            on_progress(Progress("Drawing the city", number + 1, config.people))
        if config.recordings:
            table: list[Record] = []
            for camera, seen in sorted(visits.items()):
                name, scene = names[camera], scenes[camera]
                recording, filmed = record_camera(scratch, name, scene, seen, config.frames, rng)
                table, rows = [*table, recording], rows + filmed
                on_progress(Progress("Recording the city", len(table), len(visits)))
            _write_csv(scratch / "recordings.csv", table)
        _write_csv(scratch / "manifest.csv", rows)
        cameras = zip(names, positions, headings, strict=True)
        _write_csv(
            scratch / "cameras.csv",
            [{"camera": name, "x": x, "y": y, "heading": turn} for name, (x, y), turn in cameras],
        )
    return len(rows)


def _photograph(
    folder: Path, scene: Scene, visit: Visit, frames: int, rng: np.random.Generator
) -> Iterator[Record]:
    crops = film_track(scene, visit.person, random_person(rng), visit.facing, frames, rng)
    for frame, crop in enumerate(crops):
        path = "images/{camera}/{track}_{}.jpg".format(frame, **visit.cells)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        crop.save(folder / path, quality=85)
        time = format_time(round(visit.time, 1) + frame * _FRAME_SECONDS)
        yield {"path": path, **visit.cells, "time": time}


def _population(config: CityConfig, rng: np.random.Generator) -> list[Person]:
    """A look-alike follows its model in the list, so the two land in the same split."""
    people = [random_person(rng)]
    while len(people) < config.people:
        alike = rng.random() < config.look_alikes
        people.append(look_alike(people[-1], rng) if alike else random_person(rng))
    return people


def _walk(
    positions: np.ndarray,
    streets: np.ndarray,
    speed: float,
    config: CityConfig,
    rng: np.random.Generator,
) -> Iterator[tuple[int, float, float]]:
    """Yield (camera, time, bearing), turning back only at a dead end."""
    route = [int(rng.integers(len(positions)))]
    time = _OPENING + rng.uniform(0, config.hours * 3600)
    for _ in range(config.visits):
        neighbours = np.flatnonzero(streets[route[-1]]).tolist()
        route.append(int(rng.choice([n for n in neighbours if n not in route] or neighbours)))
        east, north = positions[route[-1]] - positions[route[-2]]
        yield route[-2], time, math.atan2(east, north)
        time += math.hypot(east, north) / speed * rng.lognormal(0.1, 0.15)
        time += rng.exponential(400) if rng.random() < _ERRAND else 0


def _write_csv(path: Path, rows: Sequence[Record]) -> None:
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
