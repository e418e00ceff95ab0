"""Take the people from another tool's detections or tracks, whatever its format."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cityguard_ray.data.parsing.box_columns import PERSON_NAMES
from cityguard_ray.data.parsing.parquet import is_parquet
from cityguard_ray.data.readers.trackers.annotations import read_json
from cityguard_ray.data.readers.trackers.listing import NO_CLASS, NO_TRACK, BoxOptions, Listing
from cityguard_ray.data.readers.trackers.mot import has_header, read_mot
from cityguard_ray.data.readers.trackers.named import read_named
from cityguard_ray.data.readers.trackers.per_frame import read_per_frame
from cityguard_ray.errors import InputError, TooLargeError, some_of
from cityguard_ray.files import read_text

__all__ = ["MAX_PER_FRAME", "NO_TRACK", "BoxOptions", "Boxes", "read_boxes"]
MAX_PER_FRAME = 1000  # Tracking compares every pair. MOT20's crowds are a quarter of this.
_USUAL_PLACES = ("gt/gt.txt", "gt.txt", "det/det.txt", "det.txt", "labels")
_SHARE_OUTSIDE = 0.1  # Trackers predict a few boxes past the edge, but not this many.


@dataclass(frozen=True)
class Boxes:
    """Boxes have one row for each person in each frame, in the order of the frames."""

    frame: np.ndarray  # int64, counted from 1.
    xywh: np.ndarray  # float64 (rows, 4): left, top, width and height, in the frame's pixels.
    track: np.ndarray  # int64, with -1 for none.
    confidence: np.ndarray  # float64, on the tool's own scale, and 1 where it gives none.
    notes: tuple[str, ...] = ()  # Sentences for the user, on what was left out.

    def __len__(self) -> int:
        return len(self.frame)


def read_boxes(
    path: Path | str,
    options: BoxOptions | None = None,
    frame_size: tuple[int, int] | None = None,
    length: int | None = None,
) -> Boxes:
    """Read another tool's boxes, and keep those of people.

    Args:
        path: A file of boxes, or a folder with a file a frame.
        options: What the format leaves open.
        frame_size: The recording's width and height.
        length: How many frames it has.
    """
    path, options = Path(path).expanduser(), options or BoxOptions()
    if path.is_dir():
        path = next((path / name for name in _USUAL_PLACES if (path / name).exists()), path)
    listing = _listing(path, options, length)
    first = _first_frame(path, listing, options)
    entries, notes = _people(path, listing, options)
    xywh = _in_pixels(path, entries["xywh"], listing, options, frame_size)
    frames = entries["frame"] - first + 1
    return Boxes(frames, xywh, entries["track"].copy(), entries["confidence"].copy(), notes)


def _people(
    path: Path, listing: Listing, options: BoxOptions
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the entries that show people, once each and by frame, with notes on the others."""
    entries, notes = listing.entries, list(listing.notes)
    if not len(entries):
        raise InputError(f"{path} lists no boxes to use. Check that the tool found anybody.")
    counts = Counter(entries["label"])
    names = {label: listing.class_names.get(label, label) for label in counts}
    people = _person_labels(path, names, listing, options)
    if others := [label for label in counts if label not in people]:
        notes.append(
            f"Kept the class {some_of(names[label] for label in people)} as people, and left out "
            f"{sum(counts[label] for label in others)} boxes of {some_of(map(names.get, others))}."
        )
        entries = entries[np.isin(entries["label"], people)]
    if (flat := (entries["xywh"][:, 2:] <= 0).any(axis=1)).mean() > 0.5:
        raise InputError(f"Most boxes of {path} have no area. Check the order of its columns.")
    if flat.any():
        notes.append(f"Left out {flat.sum()} boxes without area.")
    entries = entries[~flat]
    # A tool that appends to its files lists every box again when it is run again.
    cells = np.column_stack([entries["frame"], entries["track"], entries["xywh"]])
    entries = entries[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
    entries = entries[np.argsort(entries["frame"], kind="stable")]
    _require_room(path, entries["frame"])
    _require_one_box_a_frame(path, entries[entries["track"] != NO_TRACK])
    return entries, tuple(notes)


def _listing(path: Path, options: BoxOptions, length: int | None) -> Listing:
    chosen = options.box_format
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if chosen and path.is_dir() != (in_folder := chosen in ("ultralytics", "kitti")):
        wanted = "the folder that holds a file for each frame" if in_folder else "one file"
        raise InputError(
            f"`box_format=...` {chosen} reads {wanted}, which {path} is not. Give that."
        )
    if path.is_dir():
        return read_per_frame(path, options)
    text = "" if is_parquet(path) else read_text(path)
    if text.lstrip().startswith(("[", "{")):
        return read_json(path, text, options, length)
    if chosen == "supervision" or is_parquet(path) or (not chosen and has_header(text)):
        return read_named(path, options.class_column)
    listing = read_mot(path, options)
    xywh = listing.entries["xywh"]
    if not chosen and len(xywh) >= 20 and (xywh[:, 2:] > xywh[:, :2]).all():
        raise InputError(
            f"The boxes of {path} look like two corners, and not like a corner and a size. If so, "
            'add a header that starts frame,id,x1,y1,x2,y2. If not, pass `box_format="mot"`.'
        )
    return listing


def _first_frame(path: Path, listing: Listing, options: BoxOptions) -> int:
    lowest = int(listing.entries["frame"].min(initial=2**62))
    first = options.first_frame
    if first is None:
        first = 0 if lowest == 0 or not len(listing.entries) else listing.first_frame
    if first is None:
        raise InputError(
            f"{path} does not show whether it counts frames from 0 or from 1. Pass `first_frame=0` "
            "(as Python's enumerate counts) or `first_frame=1`."
        )
    if lowest < first:
        raise InputError(f"{path} has a frame {lowest}, before the first. Check `first_frame=...`.")
    return first


def _person_labels(
    path: Path, names: dict[str, str], listing: Listing, options: BoxOptions
) -> list[str]:
    wanted = {name.strip().casefold() for name in options.person_class or ()}
    if not wanted:
        unnamed = all(re.fullmatch(r"-?\d+", name) for name in names.values())
        wanted = {listing.person_class, NO_CLASS} if unnamed else set(PERSON_NAMES)
    people = [label for label, name in names.items() if wanted & {label, name.casefold()}]
    if not people:
        raise InputError(
            f"{path} has the classes {some_of(sorted(names.values()), 12)}. Say which of them are "
            "people, with `person_class=...`."
        )
    return people


def _require_room(path: Path, frames: np.ndarray) -> None:
    frames, counts = np.unique(frames, return_counts=True)
    if counts.max() > MAX_PER_FRAME:
        raise TooLargeError(
            f"{path} has {counts.max():,} boxes in frame {frames[counts.argmax()]}, and the limit "
            f"is {MAX_PER_FRAME:,}. Check its frame column, or raise the detector's threshold."
        )


def _require_one_box_a_frame(path: Path, tracked: np.ndarray) -> None:
    pairs = np.column_stack([tracked["frame"], tracked["track"]])
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    if (counts > 1).any():
        frame, track = pairs[counts.argmax()]
        raise InputError(
            f"{path} has {counts.max()} boxes for track {track} in frame {frame}. Keep one run of "
            "one recording in it, and give boxes without a track the id -1."
        )


def _in_pixels(
    path: Path,
    xywh: np.ndarray,
    listing: Listing,
    options: BoxOptions,
    frame_size: tuple[int, int] | None,
) -> np.ndarray:
    drawn_on = [1, 1] if listing.in_fractions else None
    if options.box_frame_size and not drawn_on:
        drawn_on = [int(side) for side in re.findall(r"\d+", options.box_frame_size)]
    if drawn_on:
        if frame_size is None:
            raise InputError(f"The boxes of {path} must be scaled to the frame. Give frame_size.")
        xywh = xywh * np.tile(np.divide(frame_size, drawn_on), 2)
    elif xywh[:, 2:].max() <= 1:
        raise InputError(
            f"The boxes of {path} are no larger than a pixel. If they are fractions of the frame, "
            'pass `box_frame_size="1x1"`.'
        )
    if frame_size and (xywh[:, :2] >= frame_size).any(axis=1).mean() > _SHARE_OUTSIDE:
        raise InputError(
            f"Many boxes of {path} lie outside the {frame_size[0]}x{frame_size[1]} frame. If the "
            'tool saw the frames at another size, pass it as `box_frame_size="WIDTHxHEIGHT"`.'
        )
    return np.ascontiguousarray(xywh)
