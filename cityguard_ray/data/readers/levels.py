"""Decide what each level of folders means, as the user says or as the names make clear."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NoReturn

from cityguard_ray.data.parsing.box_columns import PERSON_NAMES
from cityguard_ray.errors import InputError, some_of

WORDS = ("split", "camera", "identity", "track", "class", "ignore")
_SYNONYMS = {"person": "identity", "tracklet": "track"}
_NUMBER = r"[ _#-]*\d+"
_CAMERA = re.compile(
    rf"(cam|camera|cctv|ch|channel){_NUMBER}|cam[a-z]|(.*[ _-])?(cam|camera)(\d*[ _-].*)?"
)
_SHORT_CAMERA = re.compile(r"c\d{1,3}(s\d+)?")
_PERSON = re.compile(rf"(person|pedestrian|identity|subject|pid|id|p){_NUMBER}")
_TRACK = re.compile(rf"(.*[ _-])?(track|tracklet|trk)([ _-]?id)?{_NUMBER}")
_NUMBERED = re.compile(rf"\d+|(t|seq|sequence|clip){_NUMBER}")
_COUNTER = re.compile(r"0|[1-9]\d*")  # As a tracker writes numbers. Data sets pad theirs.
_DATE = re.compile(r"20\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d([t _-][\d:._-]+)?")
_THINGS = {"car", "bicycle", "motorcycle", "bus", "truck", "vehicle", "dog", "face"}
_THINGS |= {"bag", "backpack", "handbag", "suitcase", "umbrella", "chair", "traffic light"}
_CONTAINERS = {"images", "imgs", "img", "crops"}
_COCO_CLASSES = 91

Parts = Sequence[str]  # The folders of one image, and then its file name.


def folder_name(text: str) -> str:
    """Strip the spaces around a name, no-break ones too, and compose macOS's accents."""
    return unicodedata.normalize("NFC", text).strip()


def parse_levels(levels: str | Sequence[str]) -> tuple[str, ...]:
    words = re.split(r"[/\\,]", levels.strip("/ ")) if isinstance(levels, str) else levels
    meanings = tuple(_SYNONYMS.get(word := text.strip().lower(), word) for text in words)
    if unknown := [word for word in meanings if word not in WORDS]:
        raise InputError(
            f"`levels=...` has the unknown word {unknown[0]!r}. Give one of {', '.join(WORDS)} for "
            "each level of folders, such as camera/identity."
        )
    if repeated := [word for word in ("split", "class") if meanings.count(word) > 1]:
        raise InputError(f"`levels=...` has {repeated[0]} twice. Make one of them ignore.")
    return meanings


def depth_of(paths: Collection[str]) -> int:
    """Return how many levels of folders most images lie under."""
    depths = sorted(path.count("/") for path in paths)
    return depths[(len(depths) - 1) // 2] if depths else 0


def guess_levels(root: Path, paths: Collection[str], above: str = "") -> tuple[str, ...]:
    """Names such as `cam01` speak for themselves. Of the rest, the outermost is the person.

    `above` holds the words for the levels that the caller has read, for the message.
    """
    depth = depth_of(paths)
    images = [parts for path in paths if len(parts := _lowered(path)) > depth]
    names = [{parts[level] for parts in images} for level in range(depth)]
    levels = [_by_name(some, nested=depth > 1) for some in names]
    # BoxMOT saves crops/CLASS/TRACK, and often there is only the one class.
    in_class = root.parent.name.lower() == "crops" and root.name.lower() in {"0", *PERSON_NAMES}
    for level in (level for level in range(depth) if not levels[level]):
        outer = levels[:level]
        if "track" in outer:
            levels[level] = "ignore"
        elif in_class or "class" in outer or "identity" in outer:
            is_track = level == depth - 1 and _all(_NUMBERED, names[level])
            levels[level] = "track" if is_track else "ignore"
        elif _holds_people(images, level, names, levels):
            levels[level] = "identity"
        else:
            _refuse(root, names, levels, level, above)
    return tuple(levels)


def _lowered(path: str) -> Parts:
    return [part.strip() for part in path.lower().split("/")]


def _all(pattern: re.Pattern[str], names: set[str]) -> bool:
    return all(map(pattern.fullmatch, names))


def _by_name(names: set[str], nested: bool) -> str:
    if _all(_CAMERA, names) or (nested and _all(_SHORT_CAMERA, names)):
        return "camera"
    if _all(_TRACK, names):
        return "track"
    if _all(_PERSON, names):
        return "identity"
    if names & PERSON_NAMES and (names & _THINGS or len(names) == 1):
        return "class"
    are_days = _all(_DATE, names) and (nested or not _all(_COUNTER, names))  # Or staff numbers.
    return "ignore" if are_days or names <= _CONTAINERS else ""


def _holds_people(
    images: list[Parts], level: int, names: list[set[str]], levels: list[str]
) -> bool:
    here = names[level]
    if all(parts[-1].startswith(parts[level]) for parts in images) and min(map(len, here)) > 2:
        return True
    if "identity" in levels:
        return False
    if level and _all(_COUNTER, here):
        return False  # Under a camera or a day, a tracker's numbers look the same.
    if level + 1 == len(names) or levels[level + 1] in ("camera", "ignore"):
        return True
    if all(re.fullmatch(r"0\d{3,}", name) for name in here):
        return True
    inner = {(parts[level], parts[level + 1]) for parts in images}
    could_be_classes = _all(_COUNTER, here) and max(map(int, here)) < _COCO_CLASSES
    if could_be_classes and "0" in here and len(inner) == len(names[level + 1]) > len(here):
        return False
    # There are more people than each has folders, and fewer cameras or classes.
    return len(inner) / len(here) <= len(here)


def _refuse(
    root: Path, names: list[set[str]], levels: list[str], level: int, above: str
) -> NoReturn:
    readings: list[tuple[str, ...]]

    def spelled(*meanings: str) -> str:
        choices = iter(meanings)
        return above + "/".join(word or next(choices, "ignore") for word in levels)

    if "identity" in levels:
        readings = [("camera",), ("ignore",)]
    elif level + 1 == len(names):
        readings = [("identity",), ("track",)]
    else:
        readings = [("identity", "track"), ("camera", "identity"), ("camera", "track")]
        readings += [("class", "track"), ("ignore", "track")] if "0" in names[level] else []
    shown = "; ".join(
        f"level {number} has {some_of(sorted(some), 3)}"
        for number, some in enumerate(names, start=1 + above.count("/"))
    )
    options = " or ".join(dict.fromkeys(f'`levels="{spelled(*words)}"`' for words in readings))
    raise InputError(
        f"The folders of {root} can be read in several ways: {shown}. Say what each level means, "
        f"such as {options}."
    )
