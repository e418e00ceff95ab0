"""Implement `cityguard track`, and the flags of every command that reads recordings."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from cityguard_ray.cli import options as shared, output
from cityguard_ray.cli.options import READS, READS_DATA, WRITES, Json, Overwrite
from cityguard_ray.errors import InputError
from cityguard_ray.runtime.objects import is_uri
from cityguard_ray.runtime.storage import Location

if TYPE_CHECKING:
    from cityguard_ray.ingest.recordings import VideoOptions

app = Typer()
_RECORDINGS = "video, a recorder's folder, a table of recordings, or a folder of numbered frames"
DataOrVideo = Annotated[
    Location,
    Argument(help=f"A folder of crops, a manifest, a {_RECORDINGS}.", metavar="DATA", **READS_DATA),
]


@dataclass(frozen=True)
class VideoFlags:
    camera: Annotated[str | None, Option(help="The camera that made the video.")] = None
    start: Annotated[
        str | None, Option(help="The time of its first frame: ISO 8601 or epoch seconds.")
    ] = None
    zone: shared.Zone = None
    pattern: shared.Pattern = None
    boxes: Annotated[
        Location | None, Option(help="Detections or tracks made elsewhere.", **READS_DATA)
    ] = None
    detector: Annotated[
        str | None,
        Option(help="yolox-nano (default), an ONNX file, or a model of transformers."),
    ] = None
    interval: Annotated[
        float | None, Option(help="Seconds between the frames looked at (default: 0.3).")
    ] = None
    every: Annotated[int | None, Option(help="That interval, in frames.")] = None
    mask: Annotated[
        list[str] | None,
        Option(help="An area to leave out: X,Y,W,H, or a picture that is black there. Repeatable."),
    ] = None
    fps: Annotated[float | None, Option(help="Frames per second, if not the video's own.")] = None
    tracking: Annotated[
        list[str] | None, Option(help="One setting of the tracker, as name=value. Repeatable.")
    ] = None
    box_format: shared.BoxFormat = None
    person_class: shared.PersonClass = None
    class_column: shared.ClassColumn = None
    sixth_column: shared.SixthColumn = None
    first_frame: shared.FirstFrame = None
    box_source: shared.BoxSource = None
    box_frame_size: shared.BoxFrameSize = None

    def options(self) -> "VideoOptions":
        from cityguard_ray.data.readers.boxes import BoxOptions
        from cityguard_ray.ingest.recordings import VideoOptions
        from cityguard_ray.ingest.tracking.config import TrackingConfig
        from cityguard_ray.settings import parse_overrides

        if self.boxes and self.detector:
            raise InputError("--boxes takes the place of --detector. Give one of them.")
        flags = {name: getattr(self, name) for name in ("detector", "interval", "every")}
        settings = parse_overrides(self.tracking or [], **flags)
        return VideoOptions(
            self.camera,
            self.start,
            self.boxes,
            tuple(self.mask or ()),
            self.fps,
            TrackingConfig.from_layers(settings),
            BoxOptions.checked(**{n: getattr(self, n) for n in BoxOptions.model_fields}),
            self.zone,
            self.pattern,
        )


def with_video_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `video` by the flags that fill it. Typer has no flag groups."""
    flags = inspect.signature(VideoFlags).parameters.values()
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "video"]

    @wraps(command)
    def with_flags(**given: Any) -> None:
        video = VideoFlags(**{field.name: given.pop(field.name) for field in fields(VideoFlags)})
        command(**given, video=video)

    with_flags.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
    return with_flags


@app.command()
@with_video_flags
def track(
    recording: Annotated[
        str, Argument(help=f"A {_RECORDINGS}.", metavar="VIDEO", parser=shared.path)
    ],
    out: Annotated[Location, Option(help="The manifest to write, as CSV or Parquet.", **WRITES)],
    video: VideoFlags,
    model: Annotated[
        Path | None, Option(help="A model, to split and join tracks by appearance.", **READS)
    ] = None,
    preview: Annotated[
        Location | None,
        Option(help="Also write an MP4 with the tracks drawn on the people.", **WRITES),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Find and track the people in a recording, and write their boxes as a manifest."""
    from cityguard_ray.data.writing import require_manifest_file, write_manifest
    from cityguard_ray.ingest.recordings.finding import recordings_to_track

    if is_uri(recording):
        raise InputError(f"{recording} is a URL, and only files are opened. Save it first.")
    require_manifest_file(out, overwrite)
    recordings_to_track(recording, given := video.options(), preview, overwrite)

    from cityguard_ray.inference.encoder import Encoder
    from cityguard_ray.ingest import tracked
    from cityguard_ray.model.folder import load_model

    encoder = Encoder(load_model(model)) if model else None
    with output.progress() as on_progress:
        found = tracked.track(
            recording, given, encoder, preview=preview, overwrite=overwrite, on_progress=on_progress
        )
    write_manifest(found.manifest, out, overwrite=overwrite)
    if preview:
        preview.upload()
    output.warn(found.warnings)
    result = {
        "out": out,
        "preview": preview,
        "tracks": found.tracks,
        "frames": found.frames,
        "boxes": len(found.manifest),
        "warnings": found.warnings,
    }
    sentence = "Found {tracks} tracks in {frames} frames, and wrote {out}.".format(**result)
    output.finish(result, as_json, sentence)
