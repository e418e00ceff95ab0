"""Read MOTChallenge's and CVAT's folders: frames or a video, with tracks in `gt/gt.txt`."""

import re
from pathlib import Path

from cityguard_ray.data.manifest import BOX_COLUMNS, Manifest, Record, Skipped
from cityguard_ray.data.parsing.times import parse_time
from cityguard_ray.data.readers.boxes import NO_TRACK, Boxes, read_boxes
from cityguard_ray.data.readers.folders import file_named, subfolders, videos_in
from cityguard_ray.data.readers.reading import Reading
from cityguard_ray.data.video.folders import FrameFolder
from cityguard_ray.data.video.frames import Video, VideoError
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.errors import InputError, with_flags
from cityguard_ray.files import read_text

_TRACKS, _DETECTIONS = "gt/gt.txt", "det/det.txt"
_GROUPS = ("train", "val", "test")


def read_sequences(root: Path) -> Reading | None:
    """Read one sequence, or a folder of them. Each of several is a camera."""
    groups = [root, *(folder for folder in subfolders(root) if folder.name in _GROUPS)]
    inside = (folder for group in groups for folder in subfolders(group) if _is_sequence(folder))
    if not (folders := [root] if _is_sequence(root) else list(inside)):
        return None
    if not (tracked := [folder for folder in folders if (folder / _TRACKS).is_file()]):
        raise InputError(
            f"{folders[0]} has detections, but no tracks in {_TRACKS}. Make a manifest with "
            f"`cityguard track {_recording(folders[0])} --boxes {folders[0] / _DETECTIONS}`."
        )
    records: list[Record] = []
    notes: list[str] = []
    skipped = [
        Skipped(folder.relative_to(root).as_posix(), f"it has no {_TRACKS}")
        for folder in folders
        if folder not in tracked
    ]
    for folder in tracked:
        video, boxes = _opened(folder)
        rows, missing = _rows(root, folder, video, boxes)
        records += rows
        skipped += missing
        notes += boxes.notes
    manifest = Manifest.from_records(records, root, "mot", skipped=tuple(skipped))
    if manifest.table["time"].null_count:
        notes.append(
            "The rows have no times, since no start is known. Add start=TIME to seqinfo.ini, or "
            "use `cityguard track` with --boxes, --camera and --start."
        )
    depth = len(tracked[0].relative_to(root).parts)
    return Reading(manifest, ("ignore", "camera")[2 - depth :], tuple(notes))


def _is_sequence(folder: Path) -> bool:
    return (folder / _TRACKS).is_file() or (folder / _DETECTIONS).is_file()


def _recording(folder: Path) -> Path:
    if (folder / "img1").is_dir():
        return folder / "img1"
    if len(videos := videos_in(folder)) != 1:
        raise InputError(
            f"{folder} has boxes, but no img1 folder and {len(videos) or 'no'} videos. Put the "
            "one recording beside them, or use `cityguard track VIDEO --boxes FILE`."
        )
    return videos[0]


def _opened(folder: Path) -> tuple[Video, Boxes]:
    recording = _recording(folder)
    try:
        video = open_video(recording)
    except VideoError as error:
        raise InputError(f"Cannot read {recording}: {error}.") from None
    try:
        return video, read_boxes(folder / _TRACKS, frame_size=video.size)
    except InputError as error:
        if (problem := with_flags(str(error))) == str(error):
            raise
        raise InputError(
            f"{problem} That flag is one of `cityguard track {recording} --boxes "
            f"{folder / _TRACKS}`, which writes a manifest."
        ) from None


def _rows(
    root: Path, folder: Path, video: Video, boxes: Boxes
) -> tuple[list[Record], list[Skipped]]:
    start, rate = _clock(folder, video)
    records, missing = [], {}
    columns = (boxes.frame.tolist(), boxes.track.tolist(), boxes.xywh.tolist())
    for frame, track, box in zip(*columns, strict=True):
        file = video.files.get(frame) if isinstance(video, FrameFolder) else video.path
        if file is None:
            where = video.path.relative_to(root).as_posix()
            missing[frame] = Skipped(where, f"it has no frame {frame}")
            continue
        records.append(
            {
                "path": file.relative_to(root).as_posix(),
                "frame": str(frame),
                "camera": None if folder == root else folder.name,
                # Every sequence numbers its tracks from 1, and a gallery may hold several.
                "track": None if track == NO_TRACK else f"{folder.name}/{track}",
                "time": None if start is None else start + (frame - 1) / rate,
                **dict(zip(BOX_COLUMNS, box, strict=True)),
            }
        )
    return records, list(missing.values())


def _clock(folder: Path, video: Video) -> tuple[float | None, float]:
    """Return the time of frame 1, which the format itself has no field for, and the frame rate."""
    info = file_named(folder, "seqinfo.ini")
    lines = re.findall(r"(?m)^\s*(\w+)\s*=(.*)$", read_text(info)) if info else []
    if not (start := {name.lower(): value for name, value in lines}.get("start")):
        return None, 1.0
    if not video.rate:
        raise InputError(f"{info} has a start, but no frameRate. Add it.")
    try:
        return parse_time(start), video.rate
    except InputError as error:
        raise InputError(f"{info}, start: {error}") from None
