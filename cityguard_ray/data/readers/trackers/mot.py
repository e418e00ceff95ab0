"""MOTChallenge's text files, and CVAT's export of them.

A line is `frame, id, left, top, width, height`, then perhaps a confidence or a use flag. With
eight or nine columns a class follows; with ten, a position in the world.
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
    Entry,
    Listing,
    as_array,
    numbers,
    whole,
)
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text

_STARTS_WITH_NUMBERS = re.compile(r"""[\s"]*[+-]?\d[\d.eE+]*[\s",;]+[+-]?\d[\d.eE+-]*[\s",;]""")


def has_header(text: str) -> bool:
    """Whether words that could name columns come before the first row of numbers."""
    for line in text[:10_000].splitlines():
        if _STARTS_WITH_NUMBERS.match(line):
            break
        if not line.startswith("#") and len(re.findall(r"[^\W\d]\w*[\"\s]*[,;\t|]", line)) > 2:
            return True
    return False


def read_mot(path: Path) -> Listing:
    entries = as_array(_entries(path))
    scores = entries["confidence"]
    if np.isin(scores, (0, 1)).all() and (scores.any() or (entries["label"] != NO_CLASS).any()):
        entries = entries[scores == 1]  # A use flag: 0 marks distractors and reflections.
    elif np.isin(scores, (0, -1)).all():
        scores[:] = 1
    labels = file_named(path.parent, "labels.txt")
    lines = read_text(labels).splitlines() if labels else []
    names = dict(enumerate(filter(None, map(str.strip, lines)), start=1))
    # CVAT gives a frame the number in its image's name.
    from_zero = labels and any((path.parent.parent / "img1").glob("000000.*"))
    return Listing(
        entries,
        first_frame=0 if from_zero else 1,
        # MOTChallenge counts classes from 1. A tracker that writes a 0 passes on its detector's.
        person_class="0" if "0" in entries["label"] else "1",
        class_names={str(number): name for number, name in names.items()},
    )


def _entries(path: Path) -> Iterator[Entry]:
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
        values = numbers(cells, where, mark)
        label = str(whole(values[7], "class", where)) if width in (8, 9) else NO_CLASS
        frame, track = whole(values[0], "frame", where), whole(values[1], "id", where)
        confidence = values[6] if width > 6 else 1.0
        yield frame, max(track, NO_TRACK), values[2:6], confidence, sys.intern(label)
