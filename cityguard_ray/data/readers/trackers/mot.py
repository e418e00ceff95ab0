"""Read MOTChallenge's text files, and CVAT's export of them.

A line is `frame, id, left, top, width, height`, then perhaps a confidence or a use flag. With
eight or nine columns a class follows; with ten, a position in the world. The AI City
Challenge's lines start `camera, id, frame` instead.
"""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cityguard_ray.data.parsing.numbers import decimal_mark
from cityguard_ray.data.readers.folders import file_named
from cityguard_ray.data.readers.trackers.listing import (
    NO_CLASS,
    NO_TRACK,
    BoxOptions,
    Listing,
    as_array,
    numbers,
    one_source,
    whole,
)
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.files import read_text

_LAST_CLASS = 90  # As in COCO.
_STARTS_WITH_NUMBERS = re.compile(r"""[\s"]*[+-]?\d[\d.eE+]*[\s",;]+[+-]?\d[\d.eE+-]*[\s",;]""")


def has_header(text: str) -> bool:
    """Tell whether words that could name columns come before the first row of numbers."""
    for line in text[:10_000].splitlines():
        if _STARTS_WITH_NUMBERS.match(line):
            break
        if not line.startswith("#") and len(re.findall(r"[^\W\d]\w*[\"\s]*[,;\t|]", line)) > 2:
            return True
    return False


def read_mot(path: Path, options: BoxOptions) -> Listing:
    lines = list(_lines(path))
    if not lines:
        return Listing(as_array([]), first_frame=1)
    places, table = [where for where, _ in lines], np.array([values for _, values in lines])
    if options.box_format == "aicity" or (not options.box_format and _is_ai_city(table)):
        cameras = {f"{camera:g}": table[:, 0] == camera for camera in np.unique(table[:, 0])}
        rows = np.flatnonzero(one_source(path, cameras, options.box_source))
        places, table = [places[row] for row in rows], table[rows, :7]
        table = table[:, [2, 1, *range(3, table.shape[1])]]
        if table.shape[1] < 6:
            raise InputError(f"{path} has too few columns for `box_format=...` aicity. Check it.")
    column = _class_column(path, table, options.class_column)
    entries = as_array(
        (
            whole(values[0], "frame", where),
            max(whole(values[1], "id", where), NO_TRACK),
            values[2:6],
            values[6] if len(values) > 6 and column != 6 else 1.0,
            sys.intern(str(whole(values[column], "class", where))) if column else NO_CLASS,
        )
        for where, values in zip(places, table.tolist(), strict=True)
    )
    scores, notes = entries["confidence"], []
    if np.isin(scores, (0, 1)).all() and (scores.any() or (entries["label"] != NO_CLASS).any()):
        if not (scores.all() or column or options.class_column):
            notes.append(
                f"Left out {(scores == 0).sum()} boxes whose seventh column is 0, as MOTChallenge "
                "does. If that is their class, give `class_column=7`."
            )
        entries = entries[scores == 1]  # A use flag: 0 marks distractors and reflections.
    elif np.isin(scores, (0, -1)).all():
        scores[:] = 1
    labels = file_named(path.parent, "labels.txt")
    listed = read_text(labels).splitlines() if labels else []
    names = dict(enumerate(filter(None, map(str.strip, listed)), start=1))
    # CVAT gives a frame the number in its image's name.
    from_zero = labels and any((path.parent.parent / "img1").glob("000000.*"))
    return Listing(
        entries,
        first_frame=0 if from_zero else 1,
        # MOTChallenge counts classes from 1. A tracker that writes a 0 passes on its detector's.
        person_class="0" if "0" in entries["label"] or column == 6 else "1",
        class_names={str(number): name for number, name in names.items()},
        notes=tuple(notes),
    )


def _is_ai_city(table: np.ndarray) -> bool:
    """Tell whether the third column counts frames, in runs that share the first two."""
    if table.shape[1] < 9 or (table[:, 1] < 0).any() or (table[:, :3] % 1).any():
        return False
    steps = np.diff(np.unique(table[:, :3], axis=0), axis=0)
    return bool(len(steps) >= 5 and (~steps[:, :2].any(axis=1)).mean() > 2 / 3)


def _class_column(path: Path, table: np.ndarray, given: str | None) -> int | None:
    """Return its place from 0. Trackers put a class in any of the columns after the box."""
    width = table.shape[1]
    if given is not None:
        if given not in ("none", *map(str, range(7, width + 1))):
            raise InputError(
                f"{path} has {width} columns without names, of which the first six hold no class. "
                "Give `class_column=...` as a number from 7, or as none."
            )
        return None if given == "none" else int(given) - 1
    if width in (8, 9) and (table[:, 7] != -1).any():
        return 7
    for column in range(6, width):
        values = table[:, column]
        flags = column == 6 and np.isin(values, (0, 1)).all()
        if flags and (path.stem == "gt" or (values.mean() > 0.5 and (table[:, 7:] != 0).all())):
            continue  # MOTChallenge's use flag.
        if _seems_a_class(values, table[:, 1]):
            raise InputError(
                f"Column {column + 1} of {path} seems to hold classes: "
                f"{some_of(np.unique(values).astype(int))}. If it does, give "
                f'`class_column={column + 1}`, and otherwise `class_column="none"`.'
            )
    return None


def _seems_a_class(values: np.ndarray, tracks: np.ndarray) -> bool:
    """Classes are small whole numbers that stay with a track, and are not all a person's."""
    kinds = np.unique(values)
    if (kinds % 1).any() or kinds[0] < 0 or kinds[-1] > _LAST_CLASS or kinds.tolist() in ([0], [1]):
        return False
    if (tracks < 0).all():
        return bool(kinds[0] <= 2)  # Whole percentages of confidence start higher.
    order = np.argsort(tracks, kind="stable")
    changes = (np.diff(values[order]) != 0) & (np.diff(tracks[order]) == 0)
    return bool(changes.sum() <= 0.1 * len(values))


def _lines(path: Path) -> Iterator[tuple[str, list[float]]]:
    """Yield each line's place for a message, and its numbers."""
    lines = [line.strip() for line in read_text(path).splitlines()]
    first = next((n for n, line in enumerate(lines) if _STARTS_WITH_NUMBERS.match(line)), 0)
    delimiter = next((mark for mark in ";\t," if lines and mark in lines[first]), " ")
    mark = None
    if delimiter != ",":
        mark = decimal_mark(cell.strip('" ') for line in lines for cell in line.split(delimiter))
    width = 0
    for number, line in enumerate(lines[first:], start=first + 1):
        if line.startswith("#") or not (line := line.rstrip(delimiter + " ")):
            continue
        where = f"{path}, line {number}"
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{where} cannot be read: {error}. Correct it.") from None
        width = width or len(cells)
        if not 6 <= len(cells) <= 10:
            raise InputError(
                f"{where} has {len(cells)} columns, and MOTChallenge's format has 6 to 10, which "
                "start frame,id,left,top,width,height. For one file a frame, give their folder."
            )
        if len(cells) != width:
            raise InputError(
                f"{where} has {len(cells)} columns, and the lines above have {width}. Was the "
                "file cut off? Complete the line, or delete it."
            )
        yield where, numbers(cells, where, mark)
