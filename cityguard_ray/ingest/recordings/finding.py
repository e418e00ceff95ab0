"""Go from what a user gives to a list of recordings, with how it was understood."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath

from cityguard_ray.data.load import has_manifest
from cityguard_ray.data.manifest import Skipped
from cityguard_ray.data.parsing.tables import Row, read_rows
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.data.video.frames import SUFFIXES, VideoError, is_video_file
from cityguard_ray.data.video.paths import FRIGATE, place_of
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.files import require_output_file
from cityguard_ray.gallery.names import checked_text
from cityguard_ray.ingest.recordings import starts
from cityguard_ray.ingest.recordings.recorders import RecorderFolder
from cityguard_ray.ingest.recordings.recording import (
    Recording,
    VideoOptions,
    by_camera,
    camera_name,
)
from cityguard_ray.ingest.tracking.masks import is_picture
from cityguard_ray.runtime.storage import Location, Place, locate

_PICTURES_A_VIDEO = 10  # With more, a folder holds crops and not a recorder's snapshots.


class Recordings(list[Recording]):
    """The list is in the order of each camera's time, and names the `skipped` files."""

    def __init__(self, found: Iterable[Recording] = (), skipped: Iterable[Skipped] = ()) -> None:
        self.skipped = list(skipped)
        self.locations: list[Location] = []  # What they were read from, for other nodes to fetch.
        for own in by_camera(found).values():
            self += (a.before(b.start) for a, b in pairwise(own))
            self.append(own[-1])

    @property
    def understood(self) -> str:
        """Say how the cameras and starts were read."""
        cameras, times = list(by_camera(self)), [recording.start for recording in self]
        sources = "; ".join(Counter(recording.timed_by for recording in self))
        return (
            f"Found {len(self):,} recording(s) of {some_of(cameras, 8)}, which start from "
            f"{format_time(min(times))} to {format_time(max(times))}, by {sources}."
        )

    @property
    def warnings(self) -> list[str]:
        """Name the starts that may be wrong."""
        sources, found = {recording.timed_by for recording in self}, []
        if starts.ASSUMED_UTC in sources:
            found.append("Starts without a zone were read as UTC. If they are not, give --zone.")
        if any(source.startswith(starts.METADATA) for source in sources):
            found.append("Some starts come from metadata, which may date a copy or a file's end.")
        if any(each.startswith(FRIGATE) and not each.endswith("UTC") for each in sources):
            found.append("Frigate writes its paths in UTC since version 0.12. Check --zone.")
        return found


def find_recordings(data: Place, options: VideoOptions | None = None) -> Recordings:
    """List recordings, with the camera and start of each.

    Args:
        data: A video, a folder of numbered frames, a table of recordings or a recorder's folder.
        options: What these do not say themselves, and how to track.

    Returns:
        The recordings, which are none if `data` holds crops or is a manifest.

    Raises:
        InputError: A camera, a start or an option is missing or ambiguous.
    """
    location, given = locate(data, data=True), options or VideoOptions()
    found = _find(location, given)
    found.locations = [each for each in (location, given.boxes) if isinstance(each, Location)]
    return found


def _find(data: Location, given: VideoOptions) -> Recordings:
    path, options = data.fetch().absolute(), given.checked()
    if is_video_file(path) or (options.start is not None and path.is_dir()):
        return Recordings([_recording(path, path.name, options)])
    if path.is_dir() and (found := _in_folder(path, options)):
        return found
    if rows := _table_rows(path):
        if options.camera is not None or options.start is not None or options.boxes:
            raise InputError(
                f"{data} is a table of recordings. Give camera, start and boxes in its columns."
            )
        return Recordings(_listed(row, options) for row in rows)
    if given != VideoOptions():
        raise InputError(
            f"{data} {'is not a recording' if path.exists() else 'does not exist'}. The options of "
            f"video are for a file that ends in {', '.join(sorted(SUFFIXES))}, a recorder's folder "
            "of such files, a folder of frames with its camera and start, or a table with the "
            "columns path, camera and start."
        )
    return Recordings()


def recordings_to_track(
    data: Place, options: VideoOptions | None, preview: Place | None, overwrite: bool
) -> Recordings:
    """Check the arguments of `track`, which takes no time, and return its recordings."""
    if not (recordings := find_recordings(data, options)):
        raise InputError(
            f"{data} is not a video, a folder of frames, a table of recordings or a recorder's "
            "folder."
        )
    if preview:
        if len(recordings) > 1 or Path(preview).suffix.lower() != ".mp4":
            raise InputError("`preview=...` draws one recording, into a file that ends in .mp4.")
        if Path(preview).resolve() == recordings[0].path.resolve():
            raise InputError(
                f"`preview=...` would replace the recording {preview}. Choose another."
            )
        require_output_file(preview, overwrite)
    return recordings


def with_row(options: VideoOptions, row: Row) -> VideoOptions:
    """Add the settings that a table gives for one of its rows."""
    masks = [mask.strip() for mask in (row.text("mask") or "").split(";") if mask.strip()]
    options = replace(
        options,
        camera=row.text("camera"),
        masks=(*options.masks, *(str(beside(row, m)) if is_picture(m) else m for m in masks)),
        fps=options.fps if row.text("fps") is None else row.real("fps"),
        zone=row.text("zone") or options.zone,
        pattern=row.text("pattern") or options.pattern,
    )
    try:
        return options.checked()
    except InputError as error:
        raise InputError(f"{row.file}, row {row.number}: {error}") from None


def beside(row: Row, name: str) -> Path:
    return Path(row.file).parent / name.replace("\\", "/")


def _in_folder(root: Path, options: VideoOptions) -> Recordings | None:
    meant = options != VideoOptions()
    if has_manifest(root) and not meant:
        return None
    folder, found, skipped = RecorderFolder(root, options), [], []
    names = folder.poll()
    if not names or (folder.pictures > _PICTURES_A_VIDEO * len(names) and not meant):
        return None
    if options.boxes:
        raise InputError("`boxes=...` is for one video. A table can give each recording its own.")
    for name in names:
        try:
            found.append(folder.recording(name))
        except starts.NoZoneError:
            raise
        except InputError as error:
            skipped.append(Skipped(name, str(error)[0].lower() + str(error)[1:].rstrip(".")))
    if not found:
        raise InputError(f"{root} holds video, such as {names[0]}, but {skipped[0].reason}.")
    skipped += (Skipped(error.filename, str(error.strerror).lower()) for error in folder.unreadable)
    return Recordings(found, skipped)


def _recording(path: Path, name: str, options: VideoOptions) -> Recording:
    if options.start is not None:
        start: starts.Start | None = starts.given_start(str(options.start), options.zone)
    else:
        try:
            start = starts.found_start(path, place_of(name, options.pattern), options.zone)
        except VideoError as error:
            raise InputError(f"Cannot read {path}: {error}.") from None
    if options.camera is None or start is None:
        raise InputError(
            f"{path} needs `camera=...`, and `start=...` for the time of its first frame."
        )
    name, camera = checked_text(name, f"The name of {path}"), camera_name(options.camera)
    return Recording(path, name, camera, round(start.seconds, 3), options, start.timed_by)


def _table_rows(path: Path) -> list[Row]:
    """A table of recordings differs from a manifest in that its rows name no frames."""
    try:
        rows = read_rows(path, "path") if path.is_file() and not is_picture(path.name) else []
    except InputError:
        return []  # Whoever reads it as a manifest will say what is wrong.
    if not rows or {"frame", "embedding"} & rows[0].cells.keys():
        return []
    first = beside(rows[0], rows[0].text("path") or "?")
    return rows if is_video_file(first) or first.is_dir() else []


def _listed(row: Row, options: VideoOptions) -> Recording:
    for column in ("path", "camera", "start")[: 3 if "start" in row.cells else 2]:
        if not row.text(column):
            row.fail(column, "it is missing. Every recording needs a path, a camera and a start.")
    written = PurePath(str(row.text("path")).replace("\\", "/"))
    path, boxes = beside(row, str(written)), row.text("boxes")
    if not (is_video_file(path) or path.is_dir()):
        row.fail("path", f"{written} is neither a video nor a folder of frames. Correct it.")
    options = replace(options, start=row.text("start"), boxes=boxes and beside(row, boxes))
    below = not written.is_absolute() and ".." not in written.parts
    options = with_row(options, row)
    try:
        return _recording(path, written.as_posix() if below else written.name, options)
    except InputError as error:
        row.fail("start", str(error))
