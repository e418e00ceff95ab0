"""`gallery add` for video: from recordings to noised records, with nothing written in between."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import CityGuardError, ConflictError, InputError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.folder import Gallery
from cityguard_ray.gallery.governance.keys import actor_of
from cityguard_ray.gallery.records import Track
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest import checkpoints
from cityguard_ray.ingest.checkpoints import Checkpoint
from cityguard_ray.ingest.commits import Ingested, store_tracks, stream_jobs
from cityguard_ray.ingest.contents import content_of, filmed_digest
from cityguard_ray.ingest.provision import require_own_model
from cityguard_ray.ingest.recordings import Recording, kept_open
from cityguard_ray.ingest.tracking.passages import Passage, Passages, manifest_rows
from cityguard_ray.progress import OnProgress, Progress, silent

RAY_FROM_FRAMES = 30_000  # Fewer are done before a cluster would have paid for its start.
_TRACKS_PER_COMMIT, _SECONDS_PER_COMMIT = 32, 300
_SHARED_SECONDS = 5  # Recorders cut their files at key frames, so neighbours overlap a little.


@dataclass(frozen=True)
class _Job:
    recording: Recording
    done: Checkpoint
    whole: Checkpoint  # As it will be at the end, as far as that is known.
    skip_refused: bool
    actor: str

    def run(self, gallery: Gallery, encoder: Encoder, on_progress: OnProgress) -> Ingested:
        passages, done = Passages(self.recording, encoder, on_progress), self.done
        result = checkpoints.dealt_with(gallery, self.recording, done)
        for new in _commits(p for p in passages if not self.done.covers(p)):
            result.count(self._commit(gallery, encoder, new, done.tracks + 1))
            done = replace(done, tracks=done.tracks + len(new), last_start=new[-1].start)
            checkpoints.save_checkpoint(gallery, done, passages)
        checkpoints.save_checkpoint(gallery, done, passages, self.whole.finished)
        return replace(result, warnings=passages.warnings)

    def _commit(
        self, gallery: Gallery, encoder: Encoder, passages: list[Passage], first_number: int
    ) -> list[records.Outcome]:
        tracks, camera = [], self.recording.camera
        for number, passage in enumerate(passages, start=first_number):
            rows = manifest_rows(self.recording, number, passage.boxes)
            places = ((int(row["frame"]), (row["x"], row["y"], row["w"], row["h"])) for row in rows)
            content = content_of(filmed_digest(self.recording.path, *place) for place in places)
            tracks.append(Track(rows[0]["track"], camera, rows[0]["time"], content))
        for outcome in () if self.skip_refused else records.review(gallery, tracks):
            if isinstance(outcome, CityGuardError):
                raise _with_remedy(outcome)
        pooled = [encoder.pool(p.best.features, p.best.boxes["seconds"]) for p in passages]
        vectors = encoder.finish(np.stack(pooled), [camera] * len(pooled))
        return store_tracks(gallery, encoder.model, tracks, vectors, self.actor)


def add_recordings(
    gallery: Gallery,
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

    Unless `skip_refused`, a recording that cannot be read or would be charged again stops it
    before any work. Much video, and any with `workers` or an `address`, goes through Ray Data.
    """
    if encoder:  # Ray's workers open their own.
        require_own_model(gallery, encoder.model)
    stored, result = checkpoints.read_checkpoints(gallery), Ingested()
    known, jobs = [done for done in stored.values() if done.tracks], list[_Job]()
    for recording in kept_open(recordings):
        try:
            done, whole = checkpoints.resume(gallery, recording, stored)
            if done.finished == whole.finished:
                result += checkpoints.dealt_with(gallery, recording, done)
                continue
            before = stored.get((recording.camera, recording.start))
            others = [other for other in known if other is not before]
            _require_own_time(recording, whole, others)
        except InputError as error:
            if not skip_refused:
                raise _with_remedy(error) if len(recordings) > 1 else error from None
            result.refused.append(str(error))
            continue
        result.warnings += _warnings(gallery, recording, whole, others)
        result.warnings += checkpoints.left_out(recording, before, done)
        known.append(whole)
        jobs.append(_Job(recording, done, whole, skip_refused, actor_of(None, actor)))
    large = len(jobs) > 1 and sum(job.whole.frames for job in jobs) >= RAY_FROM_FRAMES
    if jobs and (large or workers or address):
        inputs = [path for job in jobs for path in job.recording.files]
        outcomes = stream_jobs(gallery, jobs, inputs, workers, address)
    else:
        outcomes = (job.run(gallery, encoder, on_progress) for job in jobs)
    for count, outcome in enumerate(outcomes, start=1):
        result += outcome
        on_progress(Progress("Adding recordings", count, len(jobs)))
    return result


def _commits(passages: Iterable[Passage]) -> Iterator[list[Passage]]:
    """Passages that start in one frame stay together, since a checkpoint cannot part them."""
    commit: list[Passage] = []
    for _, together in groupby(passages, lambda passage: passage.start):
        commit += together
        seconds = commit[-1].boxes["seconds"][0] - commit[0].boxes["seconds"][0]
        if len(commit) >= _TRACKS_PER_COMMIT or seconds >= _SECONDS_PER_COMMIT:
            yield commit
            commit = []
    if commit:
        yield commit


def _require_own_time(recording: Recording, own: Checkpoint, others: list[Checkpoint]) -> None:
    for other in (other for other in others if other.camera == own.camera):
        shared = min(own.end, other.end) - max(own.start, other.start)
        if shared >= min(_SHARED_SECONDS, own.seconds / 2, other.seconds / 2):
            raise ConflictError(
                f"{recording.path} overlaps the recording of camera {own.camera!r} that starts at "
                f"{format_time(other.start)}, by {shared:.0f} s, so its passages would be charged "
                "twice. Check its camera and start, or cut off the overlap."
            )


def _warnings(
    gallery: Gallery, recording: Recording, own: Checkpoint, others: list[Checkpoint]
) -> list[str]:
    found, camera_map = [], gallery.config.camera_map
    if camera_map and own.camera not in camera_map.cameras:
        found.append(f"{recording.name}: The gallery's map has no camera {own.camera!r}.")
    if twin := next((other for other in others if other.finished == own.finished), None):
        found.append(
            f"{recording.name}: This file is also the recording of camera {twin.camera!r} at "
            f"{format_time(twin.start)}, so each of its passages is charged once more."
        )
    return found


def _with_remedy(error: CityGuardError) -> CityGuardError:
    return type(error)(f"{error} With `skip_refused=True`, the rest is added.")
