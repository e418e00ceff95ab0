"""Follow one camera's RTSP stream."""

import time
from contextlib import closing

from cityguard_ray.data.video.frames import VideoError
from cityguard_ray.data.video.streams import Stream
from cityguard_ray.gallery.camera_status import Pace
from cityguard_ray.gallery.store.tables.recordings import Checkpoint
from cityguard_ray.ingest import checkpoints
from cityguard_ray.ingest.checkpoints import Task
from cityguard_ray.ingest.feed import PATIENCE, Feed
from cityguard_ray.ingest.recordings.recording import OpenRecording
from cityguard_ray.ingest.watching.follower import Follower, Site
from cityguard_ray.ingest.watching.sources import Source

_CALM, _HURRIED, _BEHIND = 0.7, 2.0, 10.0  # Seconds of lag.
_LEAST_HURRY = 20.0  # Seconds, so that the pace does not change with every passer-by.
_TAKEN_SECONDS = 2 * PATIENCE


class StreamFollower(Follower):
    """This reconnects after a drop, and goes on with its tracks if the drop was short."""

    live = True

    def __init__(self, site: Site, camera: str, source: Source) -> None:
        super().__init__(site, camera)
        self._source, self._hurried_at = source, 0.0

    def follow(self, feed: Feed) -> None:
        stop = self.site.stop
        while self._is_taken() and not stop.wait(1):
            pass
        while not stop.is_set():
            try:
                with closing(Stream(self._source.url)) as stream:
                    self._read(feed, stream)
                feed.pause()
                problem = f"The stream broke off: {stream.ended}."
            except VideoError as error:
                feed.finish()
                problem = f"The stream cannot be opened: {error}."
            self.report(feed, at_once=True)
            if not stop.is_set():
                self.fail(problem)
                self.back_off()
        feed.finish()

    def _is_taken(self) -> bool:
        """Tell whether a watcher has just read this camera, and so may still be reading it."""
        now = time.time()
        return bool(checkpoints.around(self.site.gallery, self.camera, now - _TAKEN_SECONDS, now))

    def _read(self, feed: Feed, stream: Stream) -> None:
        recording = OpenRecording(stream.path, "", self.camera, stream.start, self._source.options)
        vars(recording)["video"] = stream
        for _ in feed.read(Task(recording, None, Checkpoint(self.camera, stream.start, 0.0))):
            if self.site.stop.is_set():
                return
            self.report(feed, self._paced(feed, stream.lag))

    def _paced(self, feed: Feed, lag: float) -> Pace:
        footage = feed.footage
        assert footage is not None
        if lag > _HURRIED:
            footage.hurried, self._hurried_at = True, time.monotonic()
        elif lag < _CALM and time.monotonic() - self._hurried_at > _LEAST_HURRY:
            footage.hurried = False
        if lag > _BEHIND:
            return "falling-behind"
        return "fewer-frames" if footage.hurried else "keeping-up"
