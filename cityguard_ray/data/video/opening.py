"""Open a recording, which is a video file or a folder of frames."""

from math import inf
from pathlib import Path

from cityguard_ray.data.video.folders import FrameFolder
from cityguard_ray.data.video.frames import Video


def open_video(path: str | Path, rate: float | None = None, room: float = inf) -> Video:
    """Open a video file or a folder of frames.

    `rate` replaces the recording's own clock, which a folder of frames may lack. `room` is the
    seconds until the camera's next recording starts.
    """
    from cityguard_ray.data.video.files import VideoFile  # FFmpeg loads only for those with video.

    path = Path(path)
    return FrameFolder(path, rate) if path.is_dir() else VideoFile(path, rate, room)
