"""Show the cameras' footage in `gallery info`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from cityguard_ray.cli import output

if TYPE_CHECKING:
    from cityguard_ray.gallery.documents import CameraInfo, Footage


def show_footage(cameras: Sequence["CameraInfo"]) -> None:
    headers = ["camera", "state", "read until", "lag", "gaps", "errors"]
    if rows := [[each["camera"], *_cells(each["footage"])] for each in cameras if each["footage"]]:
        output.table(headers, rows, "Footage")


def _cells(footage: "Footage") -> list[object]:
    lag, gaps, errors = footage["lag"], footage["gaps"], footage["errors"]
    lost = _duration(sum(gap["seconds"] for gap in gaps))
    return [
        footage["state"],
        footage["read_until"],
        None if lag is None else _duration(lag),
        f"{len(gaps)}, for {lost} in all. Last: {gaps[-1]['since']}" if gaps else None,
        "{}. Last, at {time}: {message}".format(footage["error_count"], **errors[-1])
        if errors
        else None,
    ]


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))
