"""Read one text file a frame, as Ultralytics and DeepStream (KITTI) write them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from cityguard_ray.data.readers.folders import is_clutter
from cityguard_ray.data.readers.trackers.listing import (
    NO_CLASS,
    NO_TRACK,
    BoxOptions,
    Entry,
    Listing,
    as_array,
    numbers,
    one_source,
    whole,
)
from cityguard_ray.errors import InputError
from cityguard_ray.files import read_text

_FILE_NAME = re.compile(r"(.*?)[_-]?(\d+)\.txt", re.IGNORECASE)
_DEEPSTREAM_NAME = re.compile(r"\d\d_\d{3}_\d{6,}")
_KITTI_LINE = re.compile(r"(.*?)((?:(?:^|\s+)[-+\d.,eE]+){14,})")
_UNTRACKED = str(2**64 - 1)
Files = list[tuple[int, Path]]


def read_per_frame(folder: Path, options: BoxOptions) -> Listing:
    files = _files_of_one_source(folder, options.box_source)
    first_line = next((line for _, _, line in _lines(files)), "")
    starts_with_label = first_line[:1].isalpha()
    if options.box_format == "kitti" or (starts_with_label and not options.box_format):
        from_zero = _DEEPSTREAM_NAME.fullmatch(files[0][1].stem)
        return Listing(as_array(_kitti(files)), first_frame=0 if from_zero else None)
    sixth = options.sixth_column or _meaning_of_sixth_column(files)
    return Listing(as_array(_ultralytics(files, sixth)), first_frame=1, in_fractions=True)


def _files_of_one_source(folder: Path, source: str | None) -> Files:
    sources: dict[str, Files] = defaultdict(list)
    for path in folder.iterdir():
        if not is_clutter(path.name) and (found := _FILE_NAME.fullmatch(path.name)):
            sources[found[1]].append((whole(float(found[2]), "frame", str(path)), path))
    if not sources:
        raise InputError(
            f"{folder} holds no text files whose names end in a frame's number. Give the folder "
            "that the tool wrote them to, or one file that lists all boxes."
        )
    return sorted(one_source(folder, sources, source))


def _lines(files: Files) -> Iterator[tuple[int, str, str]]:
    """Return each line with its frame, and its place for a message."""
    for frame, path in files:
        for number, line in enumerate(map(str.strip, read_text(path).splitlines()), start=1):
            if line and not line.startswith("#"):
                yield frame, f"{path}, line {number}", line


def _values(text: str, where: str) -> list[float]:
    """Spaces part the columns, so a comma can only be the decimal mark of C's locale."""
    return numbers(text.replace(",", ".").split(), where)


def _meaning_of_sixth_column(files: Files) -> str | None:
    """A confidence is at most 1, and an id is whole. That settles all but columns of 0 and 1."""
    meanings = set()
    for _, where, line in _lines(files):
        if len(values := _values(line, where)) == 7:
            meanings.add("confidence")
        elif len(values) == 6 and values[5] not in (0, 1):
            meanings.add("track" if values[5].is_integer() else "confidence")
    return meanings.pop() if len(meanings) == 1 else None


def _ultralytics(files: Files, sixth: str | None) -> Iterator[Entry]:
    """Read `class, centre x, centre y, width, height`, and perhaps a confidence and an id."""
    for frame, where, line in _lines(files):
        if not 5 <= len(values := _values(line, where)) <= 7:
            raise InputError(
                f"{where} has {len(values)} columns, and Ultralytics' boxes have 5 to 7. Save the "
                "labels of a detection model, without masks or key points. Check `box_format=...`."
            )
        label, x, y, w, h, *rest = values
        if max(x, y, w, h) > 1.5:
            raise InputError(f"{where}: the box is not in fractions of the frame. Correct it.")
        if len(rest) == 1 and sixth is None:
            raise InputError(
                f"{where}: the sixth column may be a confidence or a track's id. Say which, with "
                '`sixth_column="confidence"` or `sixth_column="track"`.'
            )
        confidence, track = 1.0, float(NO_TRACK)
        if len(rest) == 2:
            confidence, track = rest
        elif rest:
            confidence, track = (1.0, rest[0]) if sixth == "track" else (rest[0], track)
        if not 0 <= confidence <= 1:
            raise InputError(f"{where}: {confidence:g} is no confidence. Check `sixth_column=...`.")
        box, number = (x - w / 2, y - h / 2, w, h), max(whole(track, "id", where), NO_TRACK)
        yield frame, number, box, confidence, str(whole(label, "class", where))


def _kitti(files: Files) -> Iterator[Entry]:
    """Read a label, perhaps an id, three unused numbers, corners, seven more and any confidence."""
    for frame, where, line in _lines(files):
        if not (found := _KITTI_LINE.fullmatch(line)):
            raise InputError(
                f"{where} is not a label and at least 14 numbers, as in KITTI's format. Was the "
                "file cut off? Complete the line, or delete it."
            )
        cells, track = found[2].split(), NO_TRACK
        # Fifteen numbers hold an id or a confidence. DeepStream follows an id with "0.0 0 0.0".
        if len(cells) > 15 or (len(cells) == 15 and cells[1:4] == ["0.0", "0", "0.0"]):
            if not re.fullmatch(r"-?\d{1,20}", text := cells.pop(0)):
                raise InputError(f"{where}: the id cannot be {text:.30}. Correct it.")
            if text != _UNTRACKED and text[0] != "-":
                track = int(text) % 2**63  # Its unique ids fill all 64 bits.
        values = _values(" ".join(cells), where)
        left, top, right, bottom = values[3:7]
        confidence = values[14] if len(values) > 14 and values[14] >= 0 else 1.0  # -0.1: unknown.
        box = (left, top, right - left, bottom - top)
        yield frame, track, box, confidence, found[1] or NO_CLASS
