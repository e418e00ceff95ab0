"""Turn and mirror decoded pictures as their file says, as a player would."""

from functools import cache, partial

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from cityguard_ray.data.video.frames import Frame


class Display:
    """This shows every picture as the first, since a camera may change its resolution.

    Args:
        first: The first picture of a file or a stream.
        stream: Where it came from, which knows the shape of its pixels.
    """

    def __init__(self, first: av.VideoFrame, stream: av.VideoStream) -> None:
        self._colours, self._greys = VideoReformatter(), VideoReformatter()
        # Unlike `first.side_data`, this leaves no reference cycle that would hold the picture.
        matrix = SideDataContainer(first).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self._turned = abs(int(b)) > abs(int(a))
        across, down = (c, b) if self._turned else (a, d)
        self._flips = np.s_[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
        self.size = self._swapped((first.width, first.height))
        aspect = float(stream.sample_aspect_ratio or 1)
        aspect = aspect if 1 / 4 <= aspect <= 4 else 1.0
        self.aspect = 1 / aspect if self._turned else aspect

    def frame(self, number: int, seconds: float, picture: av.VideoFrame) -> Frame:
        image, thumbnail = partial(self._image, picture), partial(self._thumbnail, picture)
        return Frame(number, seconds, cache(image), thumbnail)

    def _image(self, picture: av.VideoFrame) -> Image.Image:
        colours = self._colours.reformat(picture, *self._swapped(self.size), "rgb24")
        return Image.fromarray(self._upright(colours.to_ndarray()))

    def _thumbnail(self, picture: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
        grey = self._greys.reformat(picture, *self._swapped(size), "gray", interpolation="AREA")
        return self._upright(grey.to_ndarray())

    def _upright(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.swapaxes(0, 1) if self._turned else pixels)[self._flips]

    def _swapped(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self._turned else size
