"""What every format is first read into: its boxes, numbered and labelled as the tool wrote them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import Field

from cityguard_ray.data.parsing.numbers import parse_number
from cityguard_ray.errors import InputError
from cityguard_ray.settings import Settings

NO_TRACK = -1
NO_CLASS = "-1"
Entry = tuple[int, int, Sequence[float], float, str]
_ENTRY = np.dtype(
    [("frame", "i8"), ("track", "i8"), ("xywh", "f8", 4), ("confidence", "f8"), ("label", "O")]
)


class BoxOptions(Settings):
    """What a file of boxes may leave open. Each field has a flag of the same name."""

    box_format: Literal["mot", "supervision", "ultralytics", "kitti"] | None = None
    person_class: list[str] | None = None  # Names or numbers.
    sixth_column: Literal["confidence", "track"] | None = None
    first_frame: int | None = Field(None, ge=0, le=2**53)
    box_source: str | None = None  # Which recording, in a folder that holds the files of several.
    box_frame_size: str | None = Field(None, pattern=r"^[1-9]\d{0,5}[xX×][1-9]\d{0,5}$")


@dataclass(frozen=True)
class Listing:
    entries: np.ndarray
    first_frame: int | None  # None where the format does not say.
    person_class: str = "0"  # COCO's number, as most detectors count.
    class_names: Mapping[str, str] = field(default_factory=dict)
    in_fractions: bool = False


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
