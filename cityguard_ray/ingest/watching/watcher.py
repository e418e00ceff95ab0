"""Watch one process's share of the cameras.

It is plain code, which a Ray actor wraps.
"""

import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from cityguard_ray.errors import InputError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.commits import Ingested
from cityguard_ray.ingest.provision import open_encoder
from cityguard_ray.ingest.recordings.recorders import RecorderFolder
from cityguard_ray.ingest.recordings.recording import camera_name
from cityguard_ray.ingest.tracking.motion import import_trackers
from cityguard_ray.ingest.watching.files import FileFollower
from cityguard_ray.ingest.watching.follower import Follower, Site
from cityguard_ray.ingest.watching.live import StreamFollower
from cityguard_ray.ingest.watching.sources import Source


@dataclass(frozen=True)
class Share:
    """The `known` cameras are dealt out in turn, and any that appear later by their names."""

    number: int = 0
    of: int = 1
    known: Sequence[str] = ()

    def has(self, camera: str) -> bool:
        place = self.known.index(camera) if camera in self.known else zlib.crc32(camera.encode())
        return place % self.of == self.number


class Watcher:
    """This runs a thread for each of its cameras. They share one encoder and one detector.

    It keeps nothing that the gallery lacks, so a new one goes on where a killed one was.
    """

    def __init__(
        self, gallery: Path | str, sources: Sequence[Source], share: Share, actor: str
    ) -> None:
        self._path, self._share, self._actor = gallery, share, actor
        own = [
            s for s in sources if not s.options.camera or share.has(camera_name(s.options.camera))
        ]
        self._folders = [RecorderFolder(s.folder, s.options) for s in own if s.folder]
        self._streams = [source for source in own if source.url]
        self._followers: dict[str, Follower] = {}
        self._encoder: Encoder | None = None
        self._loading, self._unreadable = threading.Lock(), set[str]()

    def poll(self) -> Ingested:
        """Hand new files to their cameras, and return what has happened since the last call."""
        site, news = self._site, Ingested()
        for source in self._streams:
            if (camera := camera_name(source.options.camera or "")) not in self._followers:
                self._start(StreamFollower(site, camera, source))
        unreadable = set[str]()
        for folder in self._folders:
            self._deal(folder, news)
            unreadable |= {f"Cannot list {e.filename}: {e.strerror}." for e in folder.unreadable}
            for follower in self._followers.values():
                if isinstance(follower, FileFollower) and follower.folder is folder:
                    for message in unreadable - self._unreadable:
                        follower.fail(message)
        self._unreadable = unreadable
        while not site.news.empty():
            news += site.news.get()
        return news

    def stop(self) -> Ingested:
        """Store what a stream has shown so far. Files are left to the next run."""
        self._site.stop.set()
        for follower in self._followers.values():
            follower.join()
        self._folders, self._streams = [], []
        return self.poll()

    @cached_property
    def _site(self) -> Site:
        import_trackers()  # It takes seconds, in which a stream would fall behind.
        return Site(StoredGallery.open(self._path), self._current_encoder, self._actor)

    def _current_encoder(self) -> Encoder:
        gallery = self._site.gallery
        with self._loading:
            gallery.store.refresh()
            if not self._encoder or self._encoder.model.fingerprint != gallery.config.fingerprint:
                self._encoder = open_encoder(gallery)
            return self._encoder

    def _deal(self, folder: RecorderFolder, news: Ingested) -> None:
        names: dict[str, list[str]] = {}
        if folder.options.camera:
            names[camera_name(folder.options.camera)] = []
        for name in folder.poll():
            try:
                names.setdefault(folder.camera_of(name), []).append(name)
            except InputError as error:
                news.warnings += [f"{name} is skipped: its {error}"] * (self._share.number == 0)
        for camera in filter(self._share.has, names):
            if camera not in self._followers:
                self._start(FileFollower(self._site, camera, folder))
            cast(FileFollower, self._followers[camera]).inbox.put(names[camera])

    def _start(self, follower: Follower) -> None:
        self._followers[follower.camera] = follower
        follower.start()
