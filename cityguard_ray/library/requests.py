"""Check what callers ask of the service against its limits, before any work is done."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import count, starmap, zip_longest
from typing import Self, TypeVar

import numpy as np
from PIL import Image

from cityguard_ray.data.imaging.images import FORMATS, MAX_PIXELS, Box, ImageError, Size, decode
from cityguard_ray.data.parsing.times import format_time, parse_time
from cityguard_ray.errors import InputError, TooLargeError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance import admission, audit
from cityguard_ray.gallery.governance.keys import Key, actor_of
from cityguard_ray.gallery.names import MAX_PURPOSE, checked_text
from cityguard_ray.gallery.search.memory import Filter
from cityguard_ray.gallery.store.sql import DIGEST_LENGTH
from cityguard_ray.gallery.store.tables.rows import sequence_of
from cityguard_ray.ingest.contents import content_of, frame_digest
from cityguard_ray.scoring.verdict import FALSE_ALARM_RATE, Rate

MAX_FRAMES = 64
MAX_K = 1000
MAX_CAMERAS = 1000
MAX_STORED = 16
MAX_MATCHES = 10_000
_MAX_COORDINATE = 1e9
_SMALL_FRAMES, _SMALL_BYTES, _SMALL_PIXELS = 4, 1 << 19, 500_000
T = TypeVar("T")
Time = datetime | str | float


@dataclass(frozen=True)
class Sighting:
    """A sighting is one track's encoded frames, with their camera, time and any boxes."""

    frames: Sequence[bytes]
    camera: str | None = None
    time: float | None = None
    boxes: Sequence[Box] = ()

    def __post_init__(self) -> None:
        if self.camera is not None:
            checked_text(self.camera, "camera")
        for box in self.boxes:
            if len(box) != 4 or not all(abs(value) < _MAX_COORDINATE for value in box):
                raise InputError("A box is four finite numbers of pixels: x, y, w and h.")

    @cached_property
    def content(self) -> str:
        return content_of(starmap(frame_digest, zip_longest(self.frames, self.boxes)))

    @cached_property
    def declared_pixels(self) -> int:
        return sum(map(_declared_pixels, self.frames))


@dataclass(frozen=True)
class Stored:
    """These records are part of a query, by their tracks' names or by their ids."""

    tracks: Sequence[str] = ()
    ids: Sequence[str] = ()

    def __post_init__(self) -> None:
        if len(self.tracks) + len(self.ids) > MAX_STORED:
            raise TooLargeError(f"Search with at most {MAX_STORED} stored tracks.")
        for name in self.tracks:
            checked_text(name, "track")
        for record in self.ids:
            sequence_of(record)

    def __bool__(self) -> bool:
        return bool(self.tracks or self.ids)


@dataclass(frozen=True)
class Search:
    sighting: Sighting
    purpose: str
    k: int = 10
    where: Filter = Filter()  # noqa: RUF009 (it is frozen)
    false_match_rate: float | None = None  # Per comparison.
    false_alarm_rate: float | None = None  # Per search.
    stored: Stored = Stored()

    def __post_init__(self) -> None:
        if not (self.sighting.frames or self.stored):
            raise InputError("Give an `image`, or a stored `track` or `record`, to search with.")
        checked_text(self.purpose, "purpose", MAX_PURPOSE)
        if len(self.where.cameras) > 2 * MAX_CAMERAS:  # A list is also read as one name.
            raise TooLargeError(f"Name at most {MAX_CAMERAS} cameras.")
        for camera in self.where.cameras:
            checked_text(camera, "cameras")
        if not 1 <= self.k <= MAX_K:
            raise InputError(f"k is {self.k}. Keep it from 1 to {MAX_K}.")
        if self.false_match_rate is not None and self.false_alarm_rate is not None:
            raise InputError("Give false_match_rate or false_alarm_rate: each sets the threshold.")
        for name in ("false_match_rate", "false_alarm_rate"):
            if (rate := getattr(self, name)) is not None and not 1e-5 <= rate <= 0.5:
                raise InputError(f"{name} is {rate}. Keep it from 1e-5 to 0.5.")

    @property
    def rate(self) -> Rate:
        if self.false_match_rate:
            return Rate(self.false_match_rate, per_search=False)
        return Rate(self.false_alarm_rate or FALSE_ALARM_RATE, per_search=True)


@dataclass(frozen=True)
class Request(admission.Request):
    """A request holds one caller's queries, with what the accountant must know of them."""

    sightings: Sequence[Sighting] = ()
    searches: Sequence[Search] = ()

    @cached_property
    def is_small(self) -> bool:
        return is_small(self.sightings)

    @classmethod
    def to_search(
        cls,
        gallery: StoredGallery,
        key: Key | None,
        searches: Sequence[Search],
        actor: str | None = None,
        action: str = "search",
    ) -> Self:
        _require_batch(searches)
        name, sightings = actor_of(key, actor), [search.sighting for search in searches]
        entries = [audit.Entry(name, action, s.purpose, _detail(gallery, s)) for s in searches]
        pictured = {n: seen.content for n, seen in enumerate(sightings) if seen.frames}
        noised = {} if gallery.policy.query_epsilon is None else pictured
        return cls(key, entries, noised, True, sightings, searches)

    @classmethod
    def to_embed(cls, gallery: StoredGallery, key: Key, seen: Sighting, purpose: str) -> Self:
        require_pictures([seen])
        entry = audit.Entry(key.name, "embed", purpose, {"query": _digest(gallery, seen)})
        return cls(key, [entry], {0: seen.content}, False, [seen])


def require_pictures(sightings: Sequence[Sighting]) -> None:
    if not (sightings and all(seen.frames for seen in sightings)):
        raise InputError("Give at least one `image`.")
    _require_size(sightings)


def _require_batch(searches: Sequence[Search]) -> None:
    if not searches:
        raise InputError("Give at least one `image`.")
    if sum(search.k for search in searches) > MAX_MATCHES:
        raise TooLargeError(f"Ask for at most {MAX_MATCHES:,} matches in all. Lower k.")
    _require_size([search.sighting for search in searches])


def is_small(sightings: Sequence[Sighting]) -> bool:
    """Tell whether decoding and encoding them would hardly be noticed by the rest of a batch."""
    frames = [frame for seen in sightings for frame in seen.frames]
    return (
        len(frames) <= _SMALL_FRAMES
        and sum(map(len, frames)) <= _SMALL_BYTES
        and sum(seen.declared_pixels for seen in sightings) <= _SMALL_PIXELS
    )


def decoded(sightings: Sequence[Sighting], size: Size) -> list[np.ndarray]:
    numbers, tracks = count(1), []
    for seen in sightings:
        frames = np.empty((len(seen.frames), *size, 3), np.uint8)
        for row, (encoded, box) in enumerate(zip_longest(seen.frames, seen.boxes)):
            number = next(numbers)
            try:
                frames[row] = decode(encoded, size, box)
            except ImageError as error:
                problem = f"Image {number} is unusable: {error}. Send a person crop."
                raise type(error)(problem) from None
        tracks.append(frames)
    return tracks


def for_each(values: Sequence[T], images: int, field: str) -> list[T]:
    """A field that is given once holds for every image."""
    if len(values) not in (0, 1, images) or (values and not images):
        raise InputError(
            f"{field} is given {len(values)} time(s) for {images} image(s). Give it once for all "
            "images, or once for each."
        )
    return list(values) * (images if len(values) == 1 else 1)


def moment(time: Time, field: str) -> float:
    try:
        return parse_time(checked_text(str(time), field, 100))
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def optional_moment(time: Time | None, field: str) -> float | None:
    return None if time is None or time == "" else moment(time, field)


def _detail(gallery: StoredGallery, search: Search) -> dict[str, object]:
    where, seen, stored = search.where, search.sighting, search.stored
    return {
        "k": search.k,
        "cameras": where.cameras or None,
        "since": format_time(where.since),
        "until": format_time(where.until),
        "camera": seen.camera,
        "time": format_time(seen.time),
        "tracks": list(map(gallery.store.track_digest, stored.tracks)) or None,
        "ids": stored.ids or None,
        "query": _digest(gallery, seen) if seen.frames else None,
    }


def _digest(gallery: StoredGallery, seen: Sighting) -> str:
    return gallery.store.keyed_hash("query", seen.content)[:DIGEST_LENGTH]


def _require_size(sightings: Sequence[Sighting]) -> None:
    if (frames := sum(len(seen.frames) for seen in sightings)) > MAX_FRAMES:
        raise TooLargeError(f"Give at most {MAX_FRAMES} images in one request.")
    if frames > 1 and sum(seen.declared_pixels for seen in sightings) > MAX_PIXELS:
        raise TooLargeError(f"Send at most {MAX_PIXELS:,} pixels in all. Crop the person out.")


def _declared_pixels(encoded: bytes) -> int:
    """From the header alone. Whatever is wrong with an image, the decoder will say."""
    with suppress(Exception), Image.open(io.BytesIO(encoded), formats=FORMATS) as image:
        return image.width * image.height
    return 0
