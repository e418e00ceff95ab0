"""Read boxes from JSON: COCO's annotations and results, and Label Studio's video export."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from math import ceil
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from cityguard_ray.data.readers.trackers.listing import (
    NO_CLASS,
    NO_TRACK,
    BoxOptions,
    Entry,
    Listing,
    as_array,
    one_source,
)
from cityguard_ray.data.video.frames import MAX_FRAMES
from cityguard_ray.errors import InputError, TooLargeError

_LAST_NUMBER = re.compile(r"(\d+)\D*$")
_MAX_FILLED = MAX_FRAMES  # Boxes between key frames, which cost a file no bytes.


def read_json(path: Path, text: str, options: BoxOptions, frames: int | None) -> Listing:
    """Read either format. `frames` is how many the recording has, if that is known."""
    try:
        document = json.loads(text)
        tasks = document if isinstance(document, list) else [document]
        if "images" in tasks[0]:
            listing = _coco(path, tasks[0], options)
        elif "bbox" in tasks[0]:
            listing = _coco(path, {"annotations": tasks}, options)
        else:
            listing = _label_studio(path, tasks, options, frames)
        if not np.isfinite(listing.entries["xywh"]).all():
            raise ValueError("a box is not finite")
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno} is not valid JSON: {error.msg}. Was it cut off?"
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        raise InputError(
            f"{path} holds neither COCO's boxes nor Label Studio's video rectangles. Export it "
            "as one of those, or in MOTChallenge's format."
        ) from None
    return listing


def _coco(path: Path, document: dict[str, Any], options: BoxOptions) -> Listing:
    videos: dict[str, dict[Any, int]] = {}
    for image in document.get("images", ()):
        videos.setdefault(str(image.get("video_id", "")), {})[image["id"]] = _frame_of(image)
    frame_of = one_source(path, videos, options.box_source) if videos else None

    def entries() -> Iterator[Entry]:
        for box in document["annotations"]:
            frame = box["image_id"] if frame_of is None else frame_of.get(box["image_id"])
            if frame is not None and not box.get("iscrowd"):
                track = box.get("track_id", box.get("attributes", {}).get("track_id"))
                x, y, w, h = box["bbox"]
                number = NO_TRACK if track is None else max(int(track), NO_TRACK)
                label = str(box.get("category_id", NO_CLASS))
                yield int(frame), number, (x, y, w, h), float(box.get("score", 1)), label

    listed = as_array(entries())
    names = {str(each["id"]): str(each["name"]) for each in document.get("categories", ())}
    first = 0 if frame_of and 0 in frame_of.values() else 1
    return Listing(listed, first, "0" if "0" in listed["label"] else "1", names)


def _frame_of(image: dict[str, Any]) -> int:
    found = _LAST_NUMBER.search(PurePosixPath(image.get("file_name", "")).stem)
    return int(image["frame_id"] if "frame_id" in image else found[1] if found else image["id"])


def _label_studio(path: Path, tasks: list[Any], options: BoxOptions, frames: int | None) -> Listing:
    videos = {}
    for task in tasks:
        if "annotations" in task:
            done = [each for each in task["annotations"] if not each.get("was_cancelled")]
            found = [region["value"] for each in done[-1:] for region in each["result"]]
        else:  # Its short export, JSON-MIN.
            found = [each for value in task.values() if isinstance(value, list) for each in value]
        data = task.get("data", task)
        name = PurePosixPath(str(data.get("video") or data.get("video_url") or task["id"])).name
        videos[name] = [region for region in found if "sequence" in region]
    entries: list[Entry] = []
    for track, region in enumerate(one_source(path, videos, options.box_source), start=1):
        label = str((region.get("labels") or [NO_CLASS])[0])
        for frame, box in _filled(region, frames):
            entries.append((frame, track, box, 1.0, label))
            if len(entries) > _MAX_FILLED:
                raise TooLargeError(f"{path} describes over {_MAX_FILLED:,} boxes. Split it.")
    return Listing(as_array(entries), first_frame=1, in_fractions=True)


def _filled(region: dict[str, Any], frames: int | None) -> Iterator[tuple[int, list[float]]]:
    """Yield a box for every frame. One that is `enabled` moves on to the next key frame."""
    keys = sorted(region["sequence"], key=lambda key: key["frame"])
    counted = region.get("framesCount") or frames or keys[-1]["frame"]
    # It counts frames at the rate of its project, which is 24 unless somebody set the video's.
    scale = frames / counted if frames and abs(frames - counted) > 2 else 1
    for key, following in pairwise([*keys, {**keys[-1], "frame": keys[-1]["frame"] + 1}]):
        first, stop = (ceil((each["frame"] - 1) * scale) + 1 for each in (key, following))
        here, there = (
            np.array([each[side] for side in ("x", "y", "width", "height")], float) / 100
            for each in (key, following)
        )
        for frame in range(first, stop if key.get("enabled", True) else min(stop, first + 1)):
            yield frame, (here + (there - here) * (frame - first) / (stop - first)).tolist()
