"""Follow one camera, in a thread.

Whatever goes wrong with it stops no other.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue

from cityguard_ray.errors import CityGuardError, with_flags
from cityguard_ray.gallery import camera_status
from cityguard_ray.gallery.camera_status import Pace
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.commits import Ingested
from cityguard_ray.ingest.feed import Feed

_REPORT_SECONDS, _LONGEST_WAIT = 5.0, 30.0
_PACES = {
    "keeping-up": "It is keeping up again.",
    "fewer-frames": "It cannot keep up, and looks at half as many frames.",
    "falling-behind": "It cannot keep up, and is falling behind.",
}


@dataclass(frozen=True)
class Site:
    """The followers of one process share a site.

    `news` takes their results and their warnings.
    """

    gallery: StoredGallery
    encoder: Callable[[], Encoder]
    actor: str
    stop: threading.Event = field(default_factory=threading.Event)
    news: SimpleQueue[Ingested] = field(default_factory=SimpleQueue)


class Follower(threading.Thread, ABC):
    """This starts again from the gallery's checkpoints after any failure, ever more slowly."""

    live: bool

    def __init__(self, site: Site, camera: str) -> None:
        super().__init__(daemon=True)
        self.site, self.camera = site, camera
        self._pace: Pace = "keeping-up"
        self._reported, self._wait, self._last_error = 0.0, 0.5, ""

    @abstractmethod
    def follow(self, feed: Feed) -> None:
        """Read footage into the feed until the site stops."""

    def run(self) -> None:
        site = self.site
        while not site.stop.is_set():
            feed = None
            try:
                feed = Feed(site.gallery, site.encoder(), site.actor, True, self.live)
                self.follow(feed)
                self.report(feed, at_once=True)
            except Exception as error:
                if feed:
                    site.news.put(feed.take_result())
                self.fail(described(error))
                self.back_off()

    def report(self, feed: Feed, pace: Pace | None = None, at_once: bool = False) -> None:
        """Pass on what the feed has done, and every few seconds note the camera's status."""
        result = feed.take_result()
        if pace and pace != self._pace:
            self._pace, at_once = pace, True
            result.warnings.append(_PACES[pace])
        result.warnings = [f"{self.camera}: {warning}" for warning in result.warnings]
        if result != Ingested():
            self.site.news.put(result)
        if at_once or time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            if feed.report(self.camera, self._pace):
                self._wait, self._last_error = 0.5, ""
        if result.refused:
            self.fail(f"{len(result.refused)} track(s) were refused. {result.refused[0]}")

    def fail(self, message: str) -> None:
        if message != self._last_error:
            self._last_error = message
            self.site.news.put(Ingested(warnings=[f"{self.camera}: {message}"]))
        with suppress(CityGuardError):  # The store may be what failed.
            camera_status.report(self.site.gallery, self.camera, error=message, pace=self._pace)

    def back_off(self) -> None:
        self.site.stop.wait(self._wait)
        self._wait = min(2 * self._wait, _LONGEST_WAIT)


def described(error: Exception) -> str:
    if isinstance(error, CityGuardError):
        return with_flags(str(error))
    return f"Reading failed with {type(error).__name__}: {error}"
