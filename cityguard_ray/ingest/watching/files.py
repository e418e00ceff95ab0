"""Follow the files that a recorder writes for one camera."""

import heapq
import os
import time
from contextlib import suppress
from itertools import count
from queue import SimpleQueue

from cityguard_ray.errors import CityGuardError, InputError
from cityguard_ray.gallery.records import ModelChangedError
from cityguard_ray.gallery.store.tables.recordings import Checkpoint
from cityguard_ray.ingest import checkpoints
from cityguard_ray.ingest.feed import Feed
from cityguard_ray.ingest.recordings.recorders import RecorderFolder
from cityguard_ray.ingest.recordings.recording import Recording
from cityguard_ray.ingest.recordings.starts import NoZoneError
from cityguard_ray.ingest.watching.follower import Follower, Site, described

QUIET_SECONDS = 3.0  # Without a change, before a file is taken to be closed.
ABANDONED_SECONDS = 60.0  # The same for one that is not whole, with no later file behind it.
_POLL_SECONDS, _BEHIND_SECONDS = 0.25, 60.0
_State = tuple[int, int]


class FileFollower(Follower):
    """This reads files in the order of their starts, each once its recorder has closed it.

    People at the end of the newest file are held for the next, unless that is overdue.
    """

    live = False

    def __init__(self, site: Site, camera: str, folder: RecorderFolder) -> None:
        super().__init__(site, camera)
        self.folder, self.inbox = folder, SimpleQueue[list[str]]()
        self._waiting: list[tuple[float, int, Recording]] = []  # A heap.
        self._unplaced: list[str] = []  # Their starts may be in metadata that is not yet written.
        self._numbers = count()
        self._seen: dict[str, tuple[_State, float]] = {}  # Since when each file has been so.
        self._last: tuple[Recording, _State | None] | None = None
        self._torn: _State | None = None
        self._due = 0.0  # When the next file should have closed.
        self._paused = False

    def follow(self, feed: Feed) -> None:
        try:
            while not self.site.stop.is_set():
                self._take_new()
                if not self._read_next(feed):
                    self._rest(feed)
        except Exception:
            for recording in feed.unfinished:
                self._queue(recording)
            raise

    def _take_new(self) -> None:
        names, self._unplaced, found = self._unplaced, [], []
        while not self.inbox.empty():
            names += self.inbox.get()
        for name in names:
            try:
                found.append(self.folder.recording(name))
            except (InputError, OSError) as error:
                if not isinstance(error, NoZoneError) and self._quiet(name) < ABANDONED_SECONDS:
                    self._unplaced.append(name)
                    continue
                self._seen.pop(name, None)
                self.fail(f"{name} is skipped. {described(error)}")
        if self._last and self._state(self._last[0].name) not in (self._last[1], None):
            found.append(self._last[0])  # It was not closed after all.
            self._last = None
        stored: dict[float, Checkpoint] = {}
        if starts := [recording.start for recording in found]:
            with suppress(CityGuardError):  # `_read` asks again.
                known = checkpoints.around(self.site.gallery, self.camera, min(starts), max(starts))
                stored = {checkpoint.start: checkpoint for checkpoint in known}
        for recording in found:
            if not checkpoints.is_finished(
                self.site.gallery, recording, stored.get(recording.start)
            ):
                self._queue(recording)
            elif not self._last or recording.start > self._last[0].start:
                self._last = recording, self._state(recording.name)

    def _queue(self, recording: Recording) -> None:
        heapq.heappush(self._waiting, (recording.start, next(self._numbers), recording))

    def _read_next(self, feed: Feed) -> bool:
        """Read the oldest file that waits, or return False if none is closed."""
        if not self._waiting or (recording := self._closed()) is None:
            return False
        listed, state = self._waiting[0][2], self._state(recording.name)
        try:
            if state:  # Else the recorder has deleted it.
                self._read(feed, recording)
        except Exception as error:
            if isinstance(error, CityGuardError) and not _is_the_file_s(error):
                raise
            feed.finish()
            self.report(feed, at_once=True)
            self.fail(described(error))
        heapq.heappop(self._waiting)
        self._seen.pop(listed.name, None)
        if not self._last or listed.start >= self._last[0].start:
            self._last = listed, state
        return True

    def _closed(self) -> Recording | None:
        recording, later = self._waiting[0][2], [each[0] for each in self._waiting[1:3]]
        if (quiet := self._quiet(recording.name)) < QUIET_SECONDS / (3 if later else 1):
            return None
        opened = recording.before(min(later, default=recording.start)).opened()
        if quiet > (3 * QUIET_SECONDS if later else ABANDONED_SECONDS):
            return opened
        if (state := self._state(recording.name)) != self._torn:
            with suppress(InputError):
                if not opened.video.cut_off:
                    return opened
        self._torn = state
        return None

    def _read(self, feed: Feed, recording: Recording) -> None:
        gallery, start = self.site.gallery, recording.start
        if start + recording.room < gallery.retention_cutoff:
            return
        stored = checkpoints.find(gallery, recording)
        if checkpoints.is_finished(gallery, recording, stored):
            return
        if recording.path in (each.path for each in feed.unfinished):  # It has grown.
            feed.finish()
            stored = checkpoints.find(gallery, recording)
        task = checkpoints.task_for(gallery, recording, stored)
        near = checkpoints.around(gallery, self.camera, start, task.checkpoint.end)
        checkpoints.require_own_time(
            recording, task.checkpoint, (each for each in near if each.used and each != stored)
        )
        late = self._quiet(recording.name) > _BEHIND_SECONDS and len(self._waiting) > 1
        for _ in feed.read(task):
            self.report(feed, "falling-behind" if late else None)
            if self.site.stop.is_set():
                return
        self._due, self._paused = time.time() + task.checkpoint.seconds + 10 * QUIET_SECONDS, False

    def _rest(self, feed: Feed) -> None:
        if time.time() > self._due:
            feed.finish()
        elif not self._paused:
            feed.pause()
        self.report(feed, "keeping-up", at_once=not self._paused)
        self._paused = True
        self.site.stop.wait(_POLL_SECONDS)

    def _state(self, name: str) -> _State | None:
        with suppress(FileNotFoundError):
            found = os.stat(self.folder.root / name)
            return found.st_size, found.st_mtime_ns
        return None

    def _quiet(self, name: str) -> float:
        """Return how long a file has not changed, by its date or else by what was seen of it."""
        if (state := self._state(name)) is None:
            return float("inf")
        if name not in self._seen or self._seen[name][0] != state:
            self._seen[name] = state, min(time.time(), state[1] / 1e9)
        return time.time() - self._seen[name][1]


def _is_the_file_s(error: CityGuardError) -> bool:
    return isinstance(error, InputError) and not isinstance(error, ModelChangedError)
