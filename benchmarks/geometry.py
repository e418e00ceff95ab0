"""Geometry, the temporal graph and the transit prior, on the synthetic city."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import typer

from benchmarks.study import Study, gain, print_table, with_interval
from cityguard_ray.data.cameras import CameraMap, read_camera_map
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.training.config import load_config

CITY = CityConfig(people=400, cameras=16, test_share=0.5, hours=1)
SCHEDULE = {
    "epochs": 3,
    "model.fusion": False,
    "sampler": {"identities": 16, "images": 4, "clip": 2},
    "calibration": {"images": 300, "release_dims": [], "per_camera": False},
    "validate_every": 9,
}
NO_ATTENTION = {"model.camera_attention.enabled": False}
TEMPORAL = {"model.temporal.enabled": True}


def main(out: Path) -> None:
    study, city = Study(out), out / "city"
    if not city.exists():
        synthesize(city, CITY)
    true_map = read_camera_map(city / "cameras.csv")
    rows = {
        "appearance alone": (NO_ATTENTION, None),
        "temporal graph": (NO_ATTENTION | TEMPORAL, None),
        "attention without geometry": ({"model.camera_attention.geometry": False}, None),
        "geometry": ({}, None),
        "geometry, 5 m of map error": ({}, _write_map(true_map, out / "5m.csv", error=5)),
        "geometry, 20 m of map error": ({}, _write_map(true_map, out / "20m.csv", error=20)),
        "geometry, shuffled map": ({}, _write_map(true_map, out / "shuffled.csv", shuffle=True)),
        "geometry and temporal graph": (TEMPORAL, None),
    }

    def measured() -> Iterator[list[str]]:
        baseline = None
        for name, (change, cameras) in rows.items():
            model = study.model(
                name, city, load_config("demo", overrides=SCHEDULE | change), cameras
            )
            timed = study.score(name, model, city, tracks=True)
            alone = timed["appearance_only"]
            baseline = baseline or alone
            yield [
                name,
                with_interval(alone, "mAP"),
                gain(alone, baseline),
                with_interval(timed, "mAP"),
                gain(timed, baseline),
            ]

    print_table(
        [
            "model",
            "mAP",
            "over the first row",
            "with the transit prior",
            "over the first row without",
        ],
        measured(),
    )


def _write_map(true_map: CameraMap, path: Path, error: float = 0, shuffle: bool = False) -> Path:
    rng = np.random.default_rng(0)
    poses = np.array([(c.x, c.y, c.heading) for c in true_map.cameras.values()])
    poses[:, :2] += rng.normal(0, error, (len(poses), 2))
    placed = zip(true_map.cameras, rng.permutation(poses) if shuffle else poses, strict=True)
    lines = [f"{name},{x},{y},{heading}" for name, (x, y, heading) in placed]
    path.write_text("\n".join(["camera,x,y,heading", *lines]))
    return path


if __name__ == "__main__":
    typer.run(main)
