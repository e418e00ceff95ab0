"""Read manifests from a file or from memory, and other tools' tables that list images."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from cityguard_ray.data.manifest import BOX_COLUMNS, Manifest, Skipped, parse_record
from cityguard_ray.data.parsing import box_columns as columns
from cityguard_ray.data.parsing.tables import Row, memory_rows, read_rows
from cityguard_ray.data.readers.folders import upright_size
from cityguard_ray.data.readers.reading import Reading
from cityguard_ray.data.video.frames import is_video_file
from cityguard_ray.errors import InputError, some_of

Rows: TypeAlias = Sequence[Mapping[str, Any]] | Mapping[str, Any] | pa.Table
_SAMPLED_ROWS = 9
_REMEDY = "Add one, or give a tracker's boxes to `cityguard track VIDEO --boxes`."


def read_manifest(path: Path) -> Reading:
    if not (rows := read_rows(path, "path", remedy=_REMEDY)):
        raise InputError(f"{path} has a header and no rows. List the images below it.")
    return _checked(rows, _root_of(path, rows))


def manifest_in_memory(data: Rows, root: Path) -> Reading:
    if not (rows := memory_rows(data)) or "path" not in rows[0].cells:
        raise InputError("The data has no rows with a 'path'. Give one for each image.")
    return _checked(rows, root)


def _checked(rows: list[Row], root: Path) -> Reading:
    notes = []
    box = columns.box_columns(rows[0].cells)
    if box == BOX_COLUMNS:
        box = None
    elif box and _already_cut(rows, box, root):
        notes.append(f"The images are crops already, so {', '.join(box)} were not used as a box.")
        box = None
    elif box:
        notes.append(f"The box was read from {', '.join(box)}.")
    rows, skipped = _people(rows, by_number=bool(box))
    track = columns.first_of(columns.TRACKS, rows[0].cells)
    if track not in ("", "track") and not box:
        notes.append(f"The column {track} only names a group. Rename it track if it holds tracks.")
    records, seen = [], set()
    for row in rows:
        record = parse_record(_without(row, box) if box else row)
        if box:
            record |= zip(BOX_COLUMNS, columns.box_of(row, box) or (None,) * 4, strict=True)
            record["track"] = None if (name := _label(row, track)) in ("", "-1") else name
        if not record["path"]:
            row.fail("path", "it is empty. Name the image, or delete the row.")
        if is_video_file(record["path"]) and not row.text("frame"):
            row.fail(
                "frame",
                "a row that names a video needs a frame, counted from 1. To find the people in "
                "whole recordings, use `cityguard track`.",
            )
        record["path"] = _as_on_disk(root, record["path"])
        if (cells := tuple(record.values())) in seen:
            skipped.append(Skipped(record["path"], f"row {row.number} repeats an earlier row"))
        else:
            seen.add(cells)
            records.append(record)
    manifest = Manifest.from_records(records, root, "manifest", skipped=tuple(skipped))
    return Reading(manifest, notes=tuple(notes))


def _label(row: Row, column: str) -> str:
    """Detectors keep classes and ids in arrays of floats."""
    return (row.text(column) or "").removesuffix(".0")


def _without(row: Row, box: tuple[str, ...]) -> Row:
    """Beside another box, `x` and `y` are something else, such as a position in the world."""
    dropped = {*box, *BOX_COLUMNS}
    return replace(row, cells={n: cell for n, cell in row.cells.items() if n not in dropped})


def _already_cut(rows: list[Row], box: tuple[str, ...], root: Path) -> bool:
    """A table of crops may record where in its frame each was. That box does not fit the crop."""
    votes = []
    for row in rows[:: -(-len(rows) // _SAMPLED_ROWS)]:
        size = upright_size(root / (row.text("path") or "").replace("\\", "/"))
        if size and (found := columns.box_of(row, box)):
            (x, y, w, h), (width, height) = found, size
            same_size = abs(w - width) <= 2 and abs(h - height) <= 2
            votes.append(same_size or x + w / 2 > width or y + h / 2 > height)
    return 2 * sum(votes) > len(votes)


def _people(rows: list[Row], by_number: bool) -> tuple[list[Row], list[Skipped]]:
    """Leave out a detector's other classes. Numbers alone count only in a detector's own table."""

    def classes(column: str) -> list[str]:
        spelled = columns.first_of([column], rows[0].cells)
        return [_label(row, spelled).lower() for row in rows]

    labels, people = classes("class_name"), columns.PERSON_NAMES
    if not people.intersection(labels):
        labels, people = classes("class_id"), frozenset("0")
        if not by_number or len(set(labels) - {""}) < 2:
            return rows, []
        if "0" not in labels:
            raise InputError(
                f"{rows[0].file} has the classes {some_of(sorted(set(labels)))}, and none is known "
                "to be people. Delete the rows of other classes, or add a column class_name."
            )
    kept, skipped = [], []
    for row, label in zip(rows, labels, strict=True):
        if not label or label in people:
            kept.append(row)
        else:
            reason = f"row {row.number} has the class {label}, which is not people"
            skipped.append(Skipped(row.text("path") or "", reason))
    return kept, skipped


def _root_of(manifest: Path, rows: list[Row]) -> Path:
    """A linked manifest's images lie beside its target, or else beside the link."""
    target = manifest.resolve().parent
    names = ((row.text("path") or "").replace("\\", "/") for row in rows[:100])
    return target if any(name and (target / name).exists() for name in names) else manifest.parent


def _as_on_disk(root: Path, name: str) -> str:
    """macOS and Windows spell one accented name with different code points."""
    if name.isascii():
        return name
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((spelling for spelling in spellings if (root / spelling).exists()), name)
