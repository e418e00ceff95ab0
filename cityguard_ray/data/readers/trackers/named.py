"""Read tables whose header names the columns, such as supervision's CSV."""

import re
from pathlib import Path

from cityguard_ray.data.parsing import box_columns as columns
from cityguard_ray.data.parsing.tables import Row, read_rows
from cityguard_ray.data.readers.trackers.listing import NO_CLASS, NO_TRACK, Listing, as_array
from cityguard_ray.errors import InputError, some_of

_CLASS_WORDS = re.compile(r"class|cls|categ|label|type|kind")
_REMEDY = "Name the box's columns x_min, y_min, x_max and y_max, or left, top, width and height."


def read_named(path: Path, class_column: str | None) -> Listing:
    lefts = (names[0].replace("_", gap) for names in columns.BOXES for gap in ("_", " ", ""))
    rows = read_rows(path, *dict.fromkeys(lefts), remedy=_REMEDY)
    if not rows:
        raise InputError(f"{path} has a header and no rows. Check that the detector found anybody.")
    header = rows[0].cells
    if not (box := columns.box_columns(header)):
        raise InputError(f"{path} has no box among its columns {some_of(header, 12)}. {_REMEDY}")
    if not (frame := columns.first_of(columns.FRAMES, header)):
        raise InputError(
            f"{path} does not say which frame a box is in. Add a column named frame: with "
            "supervision, pass custom_data={'frame': number} to the sink's append."
        )
    track = columns.first_of((*columns.TRACKS, "id"), header)
    number, name = _class_columns(path, rows, class_column)
    confidence = columns.first_of(columns.CONFIDENCES, header)

    def label(row: Row) -> str:
        return (row.text(number) or row.text(name) or NO_CLASS).removesuffix(".0")

    entries = as_array(
        (
            _whole(row, frame),
            max(_whole(row, track), NO_TRACK) if row.text(track) else NO_TRACK,
            xywh,
            1.0 if (score := row.real(confidence)) is None else score,
            label(row),
        )
        for row in rows
        if (xywh := columns.box_of(row, box))
    )
    names = {label(row): text for row in rows if (text := row.text(name))}
    from_one = box[0] == "bb_left" or {"path", "frame"} <= set(header)  # MOTChallenge, or ours.
    return Listing(entries, first_frame=1 if from_one else None, class_names=names)


def _class_columns(path: Path, rows: list[Row], given: str | None) -> tuple[str, str]:
    """Return the columns of a class's number and of its name, with "" for one that is not there."""
    header = list(rows[0].cells)
    if given == "none":
        return "", ""
    if given is not None:
        numbered = {str(number): name for number, name in enumerate(header, start=1)}
        if not (found := columns.first_of([given.lower()], header) or numbered.get(given)):
            raise InputError(
                f"{path} has no column {given!r}. Give one of {some_of(header, 20)} as "
                "`class_column=...`."
            )
        return found, ""
    number = columns.first_of(columns.CLASS_NUMBERS, header)
    name = columns.first_of(columns.CLASS_NAMES, header)
    for column in () if number or name else header:
        values = {text.casefold() for row in rows if (text := row.text(column))}
        suspect = _CLASS_WORDS.search(column) or values & columns.PERSON_NAMES
        if suspect and values - columns.PERSON_NAMES and values not in ({"0"}, {"1"}):
            raise InputError(
                f"The column {column!r} of {path} seems to hold classes: "
                f"{some_of(sorted(values))}. If it does, name it with `class_column=...`, and "
                'otherwise give `class_column="none"`.'
            )
    return number, name


def _whole(row: Row, column: str) -> int:
    value = row.real(column)
    if value is None or not value.is_integer() or abs(value) > 2**53:
        row.fail(column, f"{row.text(column) or ''!r} is not a whole number. Correct it.")
    return int(value)
