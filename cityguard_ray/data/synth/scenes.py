"""Give a pedestrian one camera's backdrop, light, blur and obstacles."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from cityguard_ray.data.synth.people import Person, draw_person, random_person

WIDTH, HEIGHT = 64, 128
_OCCLUSION = 0.2


@dataclass(frozen=True)
class Scene:
    backdrop: Image.Image
    gain: np.ndarray
    gamma: float
    sharpness: float


def make_scene(where: np.ndarray, lighting: np.ndarray, rng: np.random.Generator) -> Scene:
    """Make a scene at `where` in [0, 1]². Light drifts along `lighting`, so neighbours agree."""
    backdrop = Image.new("RGB", (WIDTH * 8, HEIGHT * 2), _dull(rng))
    canvas = ImageDraw.Draw(backdrop)
    for _ in range(40):
        x, y, w, h = rng.uniform(0, [WIDTH * 8, HEIGHT, 70, 90])
        canvas.rectangle((x, y - h, x + w, y), _dull(rng))
    canvas.rectangle((0, rng.uniform(0.9, 1.4) * HEIGHT, WIDTH * 8, HEIGHT * 2), _dull(rng))
    drift = lighting @ (where - 0.5)
    gain = np.exp(drift + rng.normal(0, 0.04, 3)) * rng.uniform(0.7, 1.1)
    return Scene(backdrop, gain, rng.uniform(0.8, 1.25), rng.uniform(0.5, 1.0))


def with_cast(scene: Scene, strength: float, rng: np.random.Generator) -> Scene:
    """Spoil the white balance: one hue gains up to exp(`strength`), and the opposite loses."""
    hue = np.cos(rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3)
    return replace(scene, gain=scene.gain * np.exp(strength * hue))


def film_track(
    scene: Scene,
    person: Person,
    passer: Person,
    facing: float,
    frames: int,
    rng: np.random.Generator,
) -> list[Image.Image]:
    """Return crops as a detector would cut them, so never quite centred."""
    start, stride, exposure = rng.uniform(0, WIDTH * 4), rng.uniform(0, 6.3), rng.uniform(0.9, 1.1)
    crops = []
    for frame in range(frames):
        left = int(start + frame * WIDTH * 2 / frames)
        image = scene.backdrop.crop((left, 0, left + WIDTH * 2, HEIGHT * 2))
        canvas = ImageDraw.Draw(image)
        centre = (WIDTH + rng.normal(0, 6), HEIGHT + rng.normal(0, 6))
        height = HEIGHT * 2 * rng.uniform(0.82, 0.98)
        draw_person(
            canvas, person, centre, height, facing + rng.normal(0, 0.2), stride + frame * 1.9
        )
        if rng.random() < _OCCLUSION:
            _occlude(canvas, passer, rng)
        crops.append(_develop(image, scene, exposure, rng))
    return crops


def drawn_crops(count: int, size: tuple[int, int]) -> np.ndarray:
    """Return always the same impostors, as uint8 (count, height, width, 3)."""
    rng, crops = np.random.default_rng(0), []
    for _ in range(count):
        scene = make_scene(rng.random(2), rng.normal(0, 0.3, (3, 2)), rng)
        people = random_person(rng), random_person(rng)
        (crop,) = film_track(scene, *people, rng.uniform(0, 6.3), 1, rng)
        crops.append(np.asarray(crop.resize(size[::-1], Image.Resampling.BILINEAR)))
    return np.stack(crops)


def _occlude(canvas: ImageDraw.ImageDraw, passer: Person, rng: np.random.Generator) -> None:
    if rng.random() < 0.5:
        centre = (WIDTH + rng.choice([-1, 1]) * rng.uniform(25, 55), HEIGHT * 1.15)
        draw_person(canvas, passer, centre, HEIGHT * 2.1, rng.uniform(0, 6.3), rng.uniform(0, 6.3))
    else:
        canvas.rectangle((0, HEIGHT * rng.uniform(1.0, 1.6), WIDTH * 2, HEIGHT * 2), _dull(rng))


def _develop(
    image: Image.Image, scene: Scene, exposure: float, rng: np.random.Generator
) -> Image.Image:
    sensed = image.resize((round(WIDTH * scene.sharpness), round(HEIGHT * scene.sharpness)))
    light = (np.asarray(sensed, np.float32) / 255) ** scene.gamma * scene.gain * exposure
    pixels = ((light + rng.normal(0, 0.015, light.shape)).clip(0, 1) * 255).astype(np.uint8)
    return Image.fromarray(pixels).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR)


def _dull(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(int(value) for value in (rng.uniform(60, 190) + rng.normal(0, 14, 3)).clip(0, 255))
