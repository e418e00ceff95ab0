"""Every format is first read into a listing of boxes, numbered as its tool wrote them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import Field

from cityguard_ray.data.parsing.numbers import parse_number
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.settings import Settings

T = TypeVar("T")
NO_TRACK = -1
NO_CLASS = "-1"
Entry = tuple[int, int, Sequence[float], float, str]
_ENTRY = np.dtype(
    [("frame", "i8"), ("track", "i8"), ("xywh", "f8", 4), ("confidence", "f8"), ("label", "O")]
)


class BoxOptions(Settings):
    """These options say what a file of boxes leaves open. Each is also a flag."""

    box_format: Literal["mot", "supervision", "ultralytics", "kitti", "aicity"] | None = None
    person_class: list[str] | None = None  # Names or numbers.
    class_column: str | None = None  # Its name, its number from 1, or "none".
    sixth_column: Literal["confidence", "track"] | None = None
    first_frame: int | None = Field(None, ge=0, le=2**53)
    box_source: str | None = None  # Which recording, where the boxes of several are together.
    box_frame_size: str | None = Field(None, pattern=r"^[1-9]\d{0,5}[xX×][1-9]\d{0,5}$")


@dataclass(frozen=True)
class Listing:
    entries: np.ndarray
    first_frame: int | None  # None where the format does not say.
    person_class: str = "0"  # COCO's number, as most detectors count.
    class_names: Mapping[str, str] = field(default_factory=dict)
    in_fractions: bool = False
    notes: tuple[str, ...] = ()


def one_source(path: Path, sources: Mapping[str, T], chosen: str | None) -> T:
    """Return the boxes of the chosen recording, or of the only one."""
    if chosen is None and len(sources) == 1:
        chosen = next(iter(sources))
    if chosen is None or chosen not in sources:
        raise InputError(
            f"{path} holds the boxes of {some_of(sorted(sources))}. Choose `box_source=...`."
        )
    return sources[chosen]


def as_array(entries: Iterable[Entry]) -> np.ndarray:
    return np.fromiter(entries, _ENTRY)


def numbers(cells: Sequence[str], where: str, mark: str | None = None) -> list[float]:
    """`mark` is the file's decimal mark. Most lines need no more than `float`."""
    try:
        values = [float(cell) for cell in cells]
        if mark != "," and math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    try:
        return [parse_number(cell, mark) for cell in cells]
    except InputError as error:
        cause = str(error).removesuffix(", or leave the cell empty.").rstrip(".")
        raise InputError(f"{where}: {cause}.") from None


def whole(value: float, what: str, where: str) -> int:
    if not value.is_integer() or abs(value) > 2**53:
        raise InputError(
            f"{where}: the {what} cannot be {value:g}. Correct it, or check `box_format=...`."
        )
    return int(value)
