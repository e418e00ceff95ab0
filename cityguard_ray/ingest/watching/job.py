"""Spread the cameras over Ray actors, and keep those alive."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cityguard_ray.errors import CityGuardError, some_of
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance.keys import actor_of
from cityguard_ray.gallery.store.databases import StoreUnavailableError
from cityguard_ray.gallery.store.sharing import require_shared
from cityguard_ray.gallery.upkeep.changes import clean_up
from cityguard_ray.ingest.commits import Ingested, worker_pool
from cityguard_ray.ingest.recordings.recording import VideoOptions
from cityguard_ray.ingest.watching.sources import cameras_of, read_sources
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime import cluster

_POLL_SECONDS, _CLEAN_UP_SECONDS, _SILENT_SECONDS, _STOP_SECONDS = 1.0, 60.0, 120.0, 30.0


def watch(
    gallery: StoredGallery,
    sources: str | Path,
    options: VideoOptions | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
    actor: str | None = None,
    stop: threading.Event | None = None,
    on_progress: OnProgress = silent,
) -> Ingested:
    """Add the passages of recorders' folders and RTSP streams as they come, until stopped.

    Args:
        gallery: An open gallery.
        sources: A recorder's folder, or a table with the columns camera and source.
        options: The time zone, and how to detect and track.
        workers: How many Ray actors share the cameras. By default, one for each GPU or core.
        address: A Ray cluster to join.
        actor: Who to name in the audit log.
        stop: Ends the watching when it is set, as a `KeyboardInterrupt` does.
        on_progress: Is given each warning, and now and then the count so far.

    Returns:
        How many tracks were added.

    Raises:
        InputError: The sources or the options cannot be used. Later faults do not end it.
    """
    found = read_sources(sources, options or VideoOptions())
    cameras, stop = cameras_of(found), stop or threading.Event()

    from cityguard_ray.ingest.detection.detector import load_detector
    from cityguard_ray.ingest.tracking.motion import import_trackers
    from cityguard_ray.ingest.watching.watcher import Share, Watcher

    load_detector(found[0].options.tracking.detector)
    import_trackers()
    with cluster.connect(address, cpus=workers or 0):
        import ray

        require_shared(gallery)
        most, each = worker_pool(workers, address)
        count = workers or max(1, min(most, len(cameras)))
        remote: Any = ray.remote(num_cpus=each["CPU"], num_gpus=each["GPU"], max_restarts=-1)(
            Watcher
        )
        name = actor_of(None, actor)
        crew = _Crew(
            [
                remote.remote(gallery.path, found, Share(n, count, cameras), name)
                for n in range(count)
            ],
            on_progress,
        )
        watched = some_of(cameras, 8) or "no camera yet"
        on_progress(Progress(f"Watching {watched}, with {count} worker(s). Stop with Ctrl-C."))
        try:
            crew.work(gallery, stop)
        except KeyboardInterrupt:
            pass
        finally:
            crew.stop()
    return crew.total


class _Crew:
    """This polls each actor by itself, so that a lost one holds up no other."""

    def __init__(self, actors: list[Any], on_progress: OnProgress) -> None:
        self.actors, self.on_progress, self.total = actors, on_progress, Ingested()
        self._lost: set[int] = set()
        self._asked: dict[Any, tuple[int, float]] = {}

    def work(self, gallery: StoredGallery, stop: threading.Event) -> None:
        cleaned, told = 0.0, 0
        while not stop.is_set():
            busy, now = {number for number, _ in self._asked.values()}, time.monotonic()
            for number in set(range(len(self.actors))) - busy:
                self._asked[self.actors[number].poll.remote()] = number, now
            stop.wait(_POLL_SECONDS)
            self._collect(0)
            for call, (number, asked) in self._asked.items():
                if now - asked > _SILENT_SECONDS:
                    self._asked[call] = number, now
                    self._warn(f"Worker {number + 1} is silent. The cluster may have no free CPU.")
            if now - cleaned > _CLEAN_UP_SECONDS:
                with suppress(StoreUnavailableError):  # The cameras report it.
                    clean_up(gallery)
                if self.total.added > told:
                    self.on_progress(Progress(f"Added {self.total.added:,} tracks so far."))
                cleaned, told = now, self.total.added

    def stop(self) -> None:
        import ray

        self._asked |= {each.stop.remote(): (n, 0.0) for n, each in enumerate(self.actors)}
        with suppress(CityGuardError):
            self._collect(_STOP_SECONDS)
        for each in self.actors:
            ray.kill(each)

    def _collect(self, timeout: float) -> None:
        import ray

        for call in ray.wait([*self._asked], num_returns=len(self._asked), timeout=timeout)[0]:
            number, _ = self._asked.pop(call)
            try:
                news = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                if not isinstance(error.cause, StoreUnavailableError):
                    raise error.cause from None
                self._warn(str(error.cause))
            except ray.exceptions.RayError:
                if number not in self._lost:
                    self._warn(f"Worker {number + 1} was lost, and is starting again.")
                self._lost.add(number)
            else:
                self._lost.discard(number)
                self.total += Ingested(news.added, news.duplicates)
                for warning in news.warnings:
                    self._warn(warning)

    def _warn(self, warning: str) -> None:
        self.on_progress(Progress(f"Warning: {warning}"))
