"""`gallery add` for video: from recordings to noised records, with nothing written in between."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.folder import StoredGallery
from cityguard_ray.gallery.governance.keys import actor_of
from cityguard_ray.gallery.store.tables.recordings import Checkpoint
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest import checkpoints
from cityguard_ray.ingest.checkpoints import Task
from cityguard_ray.ingest.commits import Ingested, stream_jobs
from cityguard_ray.ingest.feed import Feed, with_remedy
from cityguard_ray.ingest.provision import require_own_model
from cityguard_ray.ingest.recordings import Recording, Recordings, kept_open
from cityguard_ray.ingest.recordings.recording import by_camera
from cityguard_ray.ingest.tracking.segments import MAX_GAP
from cityguard_ray.progress import OnProgress, Progress, silent

RAY_FROM_SECONDS = 1200  # Less footage is done before a cluster would have paid for its start.
_DAY = 86_400
_START = attrgetter("start")


@dataclass(frozen=True)
class _CameraRun:
    """A run holds consecutive recordings of one camera."""

    tasks: list[Task]
    skip_refused: bool
    actor: str

    def run(self, gallery: StoredGallery, encoder: Encoder, on_progress: OnProgress) -> Ingested:
        feed = Feed(gallery, encoder, self.actor, self.skip_refused)
        for task in self.tasks:
            if (stored := checkpoints.find(gallery, task.recording)) != task.stored:
                task = checkpoints.task_for(gallery, task.recording, stored)  # Ray has retried.
            for _ in feed.read(task, on_progress):
                pass
            feed.report(task.recording.camera)
        warnings = feed.finish()
        feed.result.warnings += warnings
        return feed.result


@dataclass
class _Plan:
    """This checks every recording before the first is tracked."""

    gallery: StoredGallery
    skip_refused: bool
    result: Ingested = field(default_factory=Ingested)
    runs: list[list[Task]] = field(default_factory=list)
    earlier: list[Checkpoint] = field(default_factory=list)  # Of those that were read before.
    expired: int = 0
    _files: dict[str | None, Checkpoint] = field(default_factory=dict)

    def take(self, camera: str, recordings: list[Recording], several: bool) -> None:
        period = recordings[0].start - MAX_GAP, recordings[-1].start + _DAY
        known = checkpoints.around(self.gallery, camera, *period)
        if (camera_map := self.gallery.config.camera_map) and camera not in camera_map.cameras:
            self.result.warnings.append(f"The gallery's map has no camera {camera!r}.")
        stored = {checkpoint.start: checkpoint for checkpoint in known}
        known = [checkpoint for checkpoint in known if checkpoint.used]
        for recording in recordings:
            try:
                self._check(recording, stored.pop(recording.start, None), known)
            except InputError as error:
                if not self.skip_refused:
                    raise with_remedy(error) if several else error from None
                self.result.refused.append(str(error))

    def _check(
        self, recording: Recording, stored: Checkpoint | None, known: list[Checkpoint]
    ) -> None:
        gallery, cutoff = self.gallery, self.gallery.retention_cutoff
        same = stored is None or checkpoints.require_same_settings(gallery, recording, stored)
        if stored and same and checkpoints.is_finished(gallery, recording, stored):
            return self.earlier.append(stored)
        task = None
        if recording.start + recording.room >= cutoff:
            task = checkpoints.task_for(gallery, recording, stored, afresh=not same)
        if task is None or task.checkpoint.end < cutoff:
            self.expired += 1
            return None
        own, place = task.checkpoint, bisect_left(known, recording.start, key=_START)
        near = [other for other in known[max(0, place - 2) : place + 3] if other is not stored]
        checkpoints.require_own_time(recording, own, near)
        twin = checkpoints.twin_of(gallery, task) or self._files.setdefault(task.finished, own)
        if twin is not own:
            self.result.warnings.append(
                f"{recording.name}: This file is also the recording of camera {twin.camera!r} at "
                f"{format_time(twin.start)}, so each of its passages is charged once more."
            )
        insort(known, own, key=_START)
        self.earlier.append(own)
        last = self.runs[-1][-1].checkpoint if self.runs else None
        if not (last and last.camera == own.camera and own.start - last.end <= MAX_GAP):
            self.runs.append([])
        return self.runs[-1].append(task)


def add_recordings(
    gallery: StoredGallery,
    encoder: Encoder,
    recordings: Sequence[Recording],
    *,
    skip_refused: bool = False,
    workers: int | None = None,
    address: str | None = None,
    actor: str | None = None,
    on_progress: OnProgress = silent,
) -> Ingested:
    """Track the people, and store each passage once, however often this is run or interrupted.

    Args:
        gallery: An open gallery.
        encoder: Of the gallery's model.
        recordings: What `find_recordings` returns. Consecutive files of a camera are read as one.
        skip_refused: Whether to go on without what cannot be read, or would be charged again.
        workers: How many workers of Ray Data to use. Much footage gets some by itself.
        address: A Ray cluster to join.
        actor: Who to name in the audit log.
        on_progress: Is told how far the work is.

    Returns:
        How many tracks were added, and how many were there already.

    Raises:
        InputError: A recording cannot be read, or overlaps another. Nothing is stored then.
    """
    if encoder:  # Ray's workers open their own.
        require_own_model(gallery, encoder.model)
    plan = _Plan(gallery, skip_refused)
    for camera, own in by_camera(kept_open(recordings)).items():
        plan.take(camera, own, len(recordings) > 1)
    result = plan.result
    if isinstance(recordings, Recordings):
        result.skipped, result.warnings = recordings.skipped, recordings.warnings + result.warnings
    if plan.expired:
        problem = f"{plan.expired:,} recording(s) are older than the retention period"
        if plan.expired == len(recordings):
            raise InputError(f"{problem}. Check their starts and this machine's clock.")
        result.warnings.append(f"{problem}, and were not read.")
    result.duplicates = checkpoints.still_stored(gallery, plan.earlier)
    result.gone = sum(checkpoint.tracks for checkpoint in plan.earlier) - result.duplicates
    jobs = [_CameraRun(tasks, skip_refused, actor_of(None, actor)) for tasks in plan.runs]
    tasks = [task for job in jobs for task in job.tasks]
    large = len(jobs) > 1 and sum(task.checkpoint.seconds for task in tasks) >= RAY_FROM_SECONDS
    if jobs and (large or workers or address):
        inputs = recordings.locations if isinstance(recordings, Recordings) else ()
        outcomes = stream_jobs(gallery, jobs, inputs, workers, address)
    else:
        outcomes = (job.run(gallery, encoder, on_progress) for job in jobs)
    for count, outcome in enumerate(outcomes, start=1):
        result += outcome
        on_progress(Progress("Adding recordings", count, len(jobs)))
    return result
