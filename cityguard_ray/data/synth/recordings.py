"""Film the synthetic city.

Like a recorder that motion sets off, it keeps only frames with people.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cityguard_ray.data.manifest import Record
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.data.synth.people import Person, draw_person
from cityguard_ray.data.synth.scenes import Scene

WIDTH, HEIGHT, RATE = 256, 208, 5
_BODY_METRES = 1.7
_MARGIN = 8  # Pixels from the edge, at which a walker's middle appears and vanishes.


@dataclass(frozen=True)
class Visit:
    """One person passes one camera. `cells` are what the manifest says of it."""

    person: Person
    time: float
    facing: float
    cells: Record


@dataclass(frozen=True)
class _Pose:
    visit: int
    centre: tuple[float, float]
    height: float
    stride: float

    @property
    def box(self) -> np.ndarray:
        """Return a box that is as loose as the city's crops, and is cut by the frame's edge."""
        half = np.array([0.28, 0.56]) * self.height
        low, high = (np.clip(self.centre + side * half, 0, (WIDTH, HEIGHT)) for side in (-1, 1))
        return np.concatenate([low, high - low]).round(1)


def record_camera(
    folder: Path,
    camera: str,
    scene: Scene,
    visits: Sequence[Visit],
    frames: int,
    rng: np.random.Generator,
) -> tuple[Record, list[Record]]:
    """Write one camera's video, its true tracks and its detections, both as MOTChallenge does.

    Returns its row in the table of recordings, and `frames` rows of the manifest for each visit.
    """
    poses: dict[int, list[_Pose]] = defaultdict(list)
    for number, visit in enumerate(sorted_visits := sorted(visits, key=lambda visit: visit.time)):
        for step, pose in enumerate(_cross(number, visit, rng)):
            poses[round(visit.time * RATE) + step].append(pose)
    ticks = sorted(poses)
    video, truth, detections = (
        f"{kind}/{camera}.{suffix}"
        for kind, suffix in (("videos", "mp4"), ("tracks", "txt"), ("detections", "txt"))
    )
    for name in (video, truth, detections):
        (folder / name).parent.mkdir(exist_ok=True)
    _film(folder / video, scene, sorted_visits, {tick - ticks[0]: poses[tick] for tick in ticks})

    seen = np.array([(n, p.visit + 1, *p.box) for n, t in enumerate(ticks, 1) for p in poses[t]])
    detected = seen + np.pad(rng.normal(0, 1, (len(seen), 4)), ((0, 0), (2, 0)))
    detected[:, 1] = -1
    np.savetxt(folder / truth, seen, "%d,%d,%.1f,%.1f,%.1f,%.1f,1,-1,-1,-1")
    np.savetxt(folder / detections, detected, "%d,%d,%.1f,%.1f,%.1f,%.1f,0.9,-1,-1,-1")
    rows = []
    for number, visit in enumerate(sorted_visits, start=1):
        own = seen[seen[:, 1] == number]
        for frame, _, *box in own[np.unique(np.linspace(0, len(own), frames + 2, dtype=int)[1:-1])]:
            place = {"path": video, "frame": int(frame), **dict(zip("xywh", box, strict=True))}
            rows.append(place | visit.cells | {"time": format_time(ticks[int(frame) - 1] / RATE)})
    start = format_time(ticks[0] / RATE)
    return {"path": video, "camera": camera, "start": start, "boxes": detections}, rows


def _cross(number: int, visit: Visit, rng: np.random.Generator) -> list[_Pose]:
    nearness, stride = rng.uniform(-1, 1), rng.uniform(0, 6.3)
    height = 100 + 6 * nearness
    places = np.arange(_MARGIN, WIDTH - _MARGIN, visit.person.speed * height / _BODY_METRES / RATE)
    places = places if math.sin(visit.facing) > 0 else WIDTH - places
    level = HEIGHT / 2 + 14 * nearness
    return [_Pose(number, (x, level), height, stride + 1.2 * n) for n, x in enumerate(places)]


def _film(path: Path, scene: Scene, visits: Sequence[Visit], poses: dict[int, list[_Pose]]) -> None:
    import av

    backdrop = scene.backdrop.resize((WIDTH, HEIGHT))
    light = np.linspace(0, 1, 256) ** scene.gamma * scene.gain[:, None]
    response = (light.clip(0, 1) * 255).round().astype(int).ravel().tolist()
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "ultrafast", "g": "50"})
        stream.width, stream.height, stream.thread_count = WIDTH, HEIGHT, 1
        colours = av.video.reformatter.VideoReformatter()
        for tick, present in poses.items():
            image: Image.Image = backdrop.copy()
            canvas = ImageDraw.Draw(image)
            for pose in sorted(present, key=lambda pose: pose.height):  # The nearest is on top.
                person, facing = visits[pose.visit].person, visits[pose.visit].facing
                draw_person(canvas, person, pose.centre, pose.height, facing, pose.stride)
            picture = av.VideoFrame.from_ndarray(np.asarray(image.point(response)))
            picture = colours.reformat(picture, format="yuv420p")
            picture.pts = tick
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
