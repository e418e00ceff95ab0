"""Find what to watch: a recorder's folder, or a table of cameras' folders and streams."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cityguard_ray.data.parsing.tables import Row, read_rows
from cityguard_ray.data.video.streams import is_stream
from cityguard_ray.errors import InputError
from cityguard_ray.ingest.recordings.finding import beside, with_row
from cityguard_ray.ingest.recordings.recorders import RecorderFolder
from cityguard_ray.ingest.recordings.recording import VideoOptions, camera_name
from cityguard_ray.ingest.recordings.starts import NoZoneError

_AHEAD_SECONDS = 300


@dataclass(frozen=True)
class Source:
    """A source is a stream, or a folder whose paths name the cameras unless `options` does."""

    options: VideoOptions
    folder: Path | None = None
    url: str = field(default="", repr=False)


def read_sources(sources: str | Path, options: VideoOptions) -> list[Source]:
    if "://" in str(sources):
        raise InputError(
            "Other users can read a command's arguments, and a URL may hold a password. List it in "
            "a table with the columns camera and source, and give that."
        )
    if options.start is not None or options.boxes:
        raise InputError("`start=...` and `boxes=...` are for one video. Leave them out.")
    path, options = Path(sources).expanduser().absolute(), options.checked()
    if path.is_dir():
        return [Source(options, path)]
    if not path.is_file():
        raise InputError(f"{sources} does not exist. Give a recorder's folder or a table.")
    if options.camera is not None:
        raise InputError(f"{sources} is a table. Name the cameras in its column camera.")
    found: dict[str, Source] = {}
    for row in read_rows(path, "source"):
        camera = camera_name(row.text("camera") or row.fail("camera", "it is missing."))
        if camera in found:
            row.fail("camera", f"{camera!r} has a source already. Give each camera one.")
        found[camera] = _listed(row, with_row(options, row))
    if not found:
        raise InputError(f"{sources} lists no camera. Give a row with camera and source for each.")
    return list(found.values())


def cameras_of(sources: Sequence[Source]) -> list[str]:
    """Return the cameras so far, and refuse a time zone that their newest files show is wrong."""
    cameras = [camera_name(each.options.camera) for each in sources if each.options.camera]
    for source in sources:
        folder, newest = RecorderFolder(source.folder or Path(), source.options), {}
        for name in folder.poll() if source.folder else ():
            with suppress(InputError):
                newest[folder.camera_of(name)] = name
        for camera, name in newest.items():
            cameras.append(camera)
            try:
                ahead = folder.recording(name).start - time.time()
            except NoZoneError:
                raise
            except InputError:
                continue  # Its camera's status will say so.
            if ahead > _AHEAD_SECONDS:
                raise InputError(
                    f"{folder.root / name} starts {ahead / 3600:.1f} hours from now. Check "
                    "`zone=...` and the recorder's clock."
                )
    return sorted(set(cameras))


def _listed(row: Row, options: VideoOptions) -> Source:
    text = row.text("source") or row.fail("source", "it is missing.")
    if is_stream(text):
        return Source(options, url=text)
    if "://" in text or not (folder := beside(row, text)).is_dir():
        row.fail(  # Without the cell, which may hold a password.
            "source",
            "it is neither a folder that exists nor rtsp://USER:PASSWORD@HOST/PATH. In a password, "
            "write / as %2F, ? as %3F and # as %23.",
        )
    return Source(options, folder)
