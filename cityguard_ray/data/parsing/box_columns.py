"""The names under which other tools' tables hold a box, a track, a frame and a class."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from cityguard_ray.data.parsing.tables import Row

SIZED = (
    ("x", "y", "w", "h"),
    ("left", "top", "width", "height"),
    ("left", "top", "w", "h"),
    ("bb_left", "bb_top", "bb_width", "bb_height"),
    ("bbox_left", "bbox_top", "bbox_w", "bbox_h"),
    ("bbox_x", "bbox_y", "bbox_w", "bbox_h"),
    ("bbox_x", "bbox_y", "bbox_width", "bbox_height"),
    ("x", "y", "width", "height"),
)
CORNERS = (
    ("x_min", "y_min", "x_max", "y_max"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2"),
)
CENTRED = tuple(
    (x, y, *size)
    for x, y in (
        ("cx", "cy"),
        ("xc", "yc"),
        ("x_center", "y_center"),
        ("center_x", "center_y"),
    )
    for size in (("w", "h"), ("width", "height"))
)
# Corners come before `x, y, width, height`, since tables with corners add the frame's own size.
BOXES = (SIZED[0], *CORNERS, *SIZED[1:], *CENTRED)
TRACKS = ("track", "tracker_id", "track_id", "tracking_id", "object_id")
FRAMES = ("frame", "frame_number", "frame_index", "frame_idx", "frame_id", "frame_num", "frame_no")
CLASS_NUMBERS = ("class_id", "cls", "class")
CLASS_NAMES = ("class_name", "label", "name")
CONFIDENCES = ("confidence", "conf", "score")
PERSON_NAMES = frozenset({"person", "persons", "people", "pedestrian", "pedestrians", "human"})


def first_of(names: Iterable[str], header: Collection[str]) -> str:
    """Return the first of these columns as the header spells it, or "" if none is there."""
    return next((found for name in names for found in header if _key(found) == _key(name)), "")


def box_columns(header: Collection[str]) -> tuple[str, ...] | None:
    spelled = (tuple(first_of([name], header) for name in names) for names in BOXES)
    return next(filter(all, spelled), None)


def box_of(row: Row, columns: tuple[str, ...]) -> tuple[float, float, float, float] | None:
    """Return left, top, width and height, or None where all four cells are empty."""
    values = [value for name in columns if (value := row.real(name)) is not None]
    if not values:
        return None
    if empty := [name for name in columns if not row.text(name)]:
        row.fail(empty[0], f"a box needs all of {', '.join(columns)}. Fill it in.")
    x, y, third, fourth = values
    if _is_among(columns, CORNERS):
        return x, y, third - x, fourth - y
    if _is_among(columns, CENTRED):
        return x - third / 2, y - fourth / 2, third, fourth
    return x, y, third, fourth


@cache
def _is_among(columns: tuple[str, ...], kind: tuple[tuple[str, ...], ...]) -> bool:
    return any(list(map(_key, columns)) == list(map(_key, names)) for names in kind)


def _key(name: str) -> str:
    """`x_min`, `xmin` and `x min` are one name."""
    return re.sub(r"[\s_-]", "", name)
