"""Cut out a manifest's video rows, in the order in which the recordings hold them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from cityguard_ray.data.imaging.images import ImageError, Size, cut
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.video.frames import Video
from cityguard_ray.data.video.opening import open_video

Crop = tuple[int, np.ndarray | ImageError]  # A row, with its pixels or why it has none.


def video_crops(
    manifest: Manifest,
    rows: Iterable[int],
    size: Size,
    opener: Callable[[Path], Video] = open_video,
) -> Iterator[Crop]:
    """Each recording is decoded once, as far as its last wanted frame."""
    wanted: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        wanted[manifest.table["path"][row].as_py()][int(manifest.frames[row])].append(row)
    for path, waiting in wanted.items():
        try:
            video = opener(manifest.root / path)
            for frame in video.frames(sorted(waiting)):
                for row in waiting.pop(frame.number):
                    try:
                        yield row, cut(frame.image(), size, manifest.source(row)[1])
                    except ImageError as error:
                        yield row, ImageError(f"in frame {frame.number}, {error}")
            problem = "it is cut off before frame {}" if video.cut_off else "it has no frame {}"
            errors = {number: ImageError(problem.format(number)) for number in waiting}
        except ImageError as error:
            errors = dict.fromkeys(waiting, error)
        yield from ((row, errors[number]) for number, rest in waiting.items() for row in rest)
