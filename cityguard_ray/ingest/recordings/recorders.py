"""Read a recorder's folder, where each file's path holds its camera and its start."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cityguard_ray.data.imaging.images import SUFFIXES as IMAGE_SUFFIXES
from cityguard_ray.data.parsing.times import DATE
from cityguard_ray.data.readers.folders import is_clutter
from cityguard_ray.data.video.frames import SUFFIXES, VideoError, is_video_file
from cityguard_ray.data.video.paths import Place, place_of
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.ingest.recordings.recording import Recording, VideoOptions, camera_name
from cityguard_ray.ingest.recordings.starts import found_start

_NO_VIDEO = IMAGE_SUFFIXES | {".txt", ".csv", ".json", ".xml", ".idx", ".tmp", ".part", ".dav_"}
_SETTLED_SECONDS = 3  # Some file systems date a folder to two seconds.


@dataclass
class _Listing:
    changed: int | None = None  # The folder's own date, once it can no longer hide a change.
    files: set[str] = field(default_factory=set)
    folders: dict[str, "_Listing"] = field(default_factory=dict)


class RecorderFolder:
    """This lists a folder's videos, and later the new ones, reading only folders that changed."""

    def __init__(self, root: Path, options: VideoOptions) -> None:
        self.root, self.options, self.pictures = root, options, 0
        self.unreadable: list[OSError] = []
        self._listing = _Listing()

    def poll(self) -> list[str]:
        """Return the paths, below the root, of the videos that no earlier call returned."""
        self.unreadable = []
        return list(self._new(self._listing, "", set()))

    def camera_of(self, name: str) -> str:
        found = self.options.camera or self._place_of(name).camera
        return camera_name(found or self.root.resolve().name)

    def recording(self, name: str) -> Recording:
        """Raise an `InputError` that says why, if a file's start cannot be told."""
        path, options = self.root / checked_text(name, "Its path"), self.options
        place = self._place_of(name)
        if options.pattern and place.start is None:
            raise InputError("Its path does not fit `pattern=...`.")
        try:
            start = found_start(path, place, options.zone)
        except VideoError as error:
            raise InputError(f"Its path holds no start, and {error}.") from None
        if start is None:
            raise InputError(
                "Neither its path nor its metadata holds a start. Give a `pattern=...`, such as "
                "{camera}/%d.%m.%Y/%H%M%S.mp4, or a table of recordings."
            )
        seconds = round(start.seconds, 3)
        return Recording(path, name, self.camera_of(name), seconds, options, start.timed_by)

    def _place_of(self, name: str) -> Place:
        if self.options.pattern or not re.fullmatch(DATE, self.root.name):
            return place_of(name, self.options.pattern)
        place = place_of(f"{self.root.name}/{name}")  # The folder is one day's.
        return place._replace(camera=place.camera or self.root.parent.name)

    def _new(self, listing: _Listing, prefix: str, visited: set[tuple[int, int]]) -> Iterator[str]:
        try:
            state = os.stat(folder := f"{self.root}/{prefix}")
            if (state.st_dev, state.st_ino) in visited:  # A link leads here too.
                return
            visited.add((state.st_dev, state.st_ino))
            if state.st_mtime_ns != listing.changed:
                settled = time.time() - state.st_mtime > _SETTLED_SECONDS
                yield from (prefix + name for name in self._list(listing, folder))
                listing.changed = state.st_mtime_ns if settled else None
        except OSError as error:
            if not (prefix and isinstance(error, FileNotFoundError)):  # Recorders delete old days.
                self.unreadable.append(error)
            return
        for name, below in listing.folders.items():
            yield from self._new(below, f"{prefix}{name}/", visited)

    def _list(self, listing: _Listing, folder: str) -> list[str]:
        names = set(os.listdir(folder))
        listing.files &= names
        listing.folders = {n: below for n, below in listing.folders.items() if n in names}
        videos = []
        for name in sorted(names - listing.files - listing.folders.keys()):
            suffix, path = os.path.splitext(name)[1].lower(), folder + name
            self.pictures += suffix in IMAGE_SUFFIXES
            if suffix not in _NO_VIDEO and not is_clutter(name):
                if suffix not in SUFFIXES and os.path.isdir(path):
                    listing.folders[name] = _Listing()
                    continue
                if is_video_file(path):
                    videos.append(name)
                elif os.path.isfile(path) and not os.path.getsize(path):
                    continue  # Its first bytes are yet to tell what it is.
            listing.files.add(name)
        return videos
