"""Dress the pedestrians, and draw them from any side."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import ImageDraw

Colour = tuple[int, int, int]

# Few colours, and mostly dull ones, as on a real street: colour alone must not be enough.
_TOPS = [
    (30, 30, 34), (225, 225, 220), (120, 122, 128), (32, 48, 96), (170, 40, 42), (52, 112, 70),
    (214, 184, 70), (92, 150, 204), (124, 84, 56), (200, 130, 160), (214, 116, 44), (96, 60, 130),
]  # fmt: skip
_BOTTOMS = [(26, 26, 30), (44, 62, 104), (98, 124, 164), (110, 110, 114), (176, 156, 120)]
_SKINS = [(240, 204, 176), (214, 166, 128), (164, 116, 82), (104, 70, 50)]
_HAIR = [(24, 20, 18), (86, 56, 34), (190, 160, 96), (168, 168, 168)]
_PATTERNS = ("plain", "plain", "stripes", "band", "badge", "jacket")


@dataclass(frozen=True)
class Person:
    top: Colour
    trim: Colour
    bottom: Colour
    shoes: Colour
    skin: Colour
    hair: Colour
    bag: Colour
    pattern: str
    carries: str
    legwear: str
    long_sleeves: bool
    long_hair: bool
    build: float
    speed: float


def random_person(rng: np.random.Generator) -> Person:
    def shade(palette: list[Colour]) -> Colour:
        red, green, blue = (rng.choice(palette) + rng.normal(0, 7, 3)).clip(0, 255).astype(int)
        return int(red), int(green), int(blue)

    return Person(
        top=shade(_TOPS),
        trim=shade(_TOPS),
        bottom=shade(_BOTTOMS),
        shoes=shade(_TOPS[:5]),
        skin=shade(_SKINS),
        hair=shade(_HAIR),
        bag=shade(_TOPS),
        pattern=str(rng.choice(_PATTERNS)),
        carries=str(rng.choice(["nothing", "nothing", "backpack", "handbag"])),
        legwear=str(rng.choice(["trousers", "trousers", "shorts", "skirt"])),
        long_sleeves=bool(rng.random() < 0.6),
        long_hair=bool(rng.random() < 0.35),
        build=rng.uniform(0.85, 1.2),
        speed=float(np.clip(rng.normal(1.35, 0.15), 0.9, 1.9)),
    )


def look_alike(person: Person, rng: np.random.Generator) -> Person:
    """Make somebody else in the same clothes."""
    other = random_person(rng)
    return replace(person, shoes=other.shoes, hair=other.hair, build=other.build, speed=other.speed)


def draw_person(
    canvas: ImageDraw.ImageDraw,
    person: Person,
    centre: tuple[float, float],
    height: float,
    facing: float,
    stride: float,
) -> None:
    """`facing` is 0 towards the camera and π away from it. `stride` is the phase of the walk."""
    front, side = math.cos(facing), math.sin(facing)
    half = person.build * (0.07 + 0.045 * abs(front))
    swing = math.sin(stride) * (0.02 + 0.1 * abs(side))

    def at(*coordinates: float) -> list[tuple[float, float]]:
        """Convert from body units: x from the spine, y from the crown (0) to the soles (1)."""
        pairs = zip(coordinates[::2], coordinates[1::2], strict=True)
        return [(centre[0] + x * height, centre[1] + (y - 0.5) * height) for x, y in pairs]

    def block(x: float, reach: float, top: float, bottom: float, colour: Colour) -> None:
        canvas.rounded_rectangle(at(x - reach, top, x + reach, bottom), height * 0.02, colour)

    def limb(
        start: float, end: float, top: float, bottom: float, wide: float, fill: Colour
    ) -> None:
        canvas.line(at(start, top, end, bottom), fill, round(wide * height * person.build))

    def backpack() -> None:
        block(-side * (half + 0.02), 0.045 + 0.035 * abs(front), 0.2, 0.44, person.bag)

    if person.carries == "backpack" and front > 0:
        backpack()
    for sign in (-1, 1):
        hip = sign * 0.05 * abs(front)
        foot = hip + sign * swing
        limb(
            hip,
            foot,
            0.5,
            0.96,
            0.075,
            person.bottom if person.legwear == "trousers" else person.skin,
        )
        limb(hip, (hip + foot) / 2, 0.48, 0.7, 0.095, person.bottom)
        block(foot + 0.02 * side, 0.045, 0.95, 1.0, person.shoes)
    if person.legwear == "skirt":
        canvas.polygon(
            at(-half, 0.48, half, 0.48, half + 0.04, 0.74, -half - 0.04, 0.74), person.bottom
        )
    block(0, half, 0.16, 0.52, person.top)
    if person.pattern == "stripes":
        for level in (0.22, 0.31, 0.4):
            block(0, half, level, level + 0.04, person.trim)
    elif person.pattern == "band":
        block(0, half, 0.26, 0.35, person.trim)
    elif person.pattern == "badge" and front > 0.2:
        block(side * half * 0.5, 0.05 * front, 0.24, 0.35, person.trim)
    elif person.pattern == "jacket" and front > -0.2:
        block(side * half * 0.75, 0.015 + 0.025 * abs(front), 0.17, 0.52, person.trim)
    for sign in (-1, 1):
        shoulder = sign * (half + 0.015) * abs(front)
        hand = shoulder * 1.15 - sign * swing * 0.8
        limb(shoulder, hand, 0.19, 0.54, 0.045, person.skin)
        reach = 0.88 if person.long_sleeves else 0.38
        limb(
            shoulder,
            shoulder + (hand - shoulder) * reach,
            0.18,
            0.19 + 0.35 * reach,
            0.056,
            person.top,
        )
    if person.carries == "backpack" and front <= 0:
        backpack()
    elif person.carries == "handbag" and side > -0.6:
        block(front * (half + 0.04), 0.05, 0.46, 0.6, person.bag)
    if person.long_hair:
        block(-side * 0.025, 0.055, 0.04, 0.17 if front > 0.3 else 0.27, person.hair)
    canvas.ellipse(at(-0.055, 0.0, 0.055, 0.14), person.hair)
    if front > -0.4:
        reach = 0.03 + 0.014 * front
        canvas.ellipse(at(side * 0.03 - reach, 0.04, side * 0.03 + reach, 0.16), person.skin)
