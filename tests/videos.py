"""Small recordings whose every frame shows its own number."""

from fractions import Fraction

import av
import numpy as np

_QUIET = {
    "libx265": {"x265-params": "log-level=none:keyint=8:min-keyint=8:pools=none"},
    "libvpx": {"g": "8"},
}


def numbered_frame(number):
    """96 by 64 pixels. The left half's grey is six times the number, and the right is white."""
    pixels = np.full((64, 96, 3), 255, np.uint8)
    pixels[:, :48] = 6 * number
    return pixels


def number_of(pixels):
    return round(float(np.asarray(pixels)[2:6, 2:6].mean()) / 6)


def write_video(path, frames=30, codec="libx264", milliseconds=None, rotation=0, **muxing):
    """Ten frames a second, unless `milliseconds` gives each its time. Every eighth is a key."""
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, 10, _QUIET.get(codec, {"g": "8", "qmax": "8"}))
        stream.width, stream.height = 96, 64
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, stamp in enumerate(milliseconds or range(frames)):
            picture = av.VideoFrame.from_ndarray(numbered_frame(index + 1))
            picture.pts = stamp
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def write_walks(path, walks, frames, *, numbered=False, unseen=()):
    """A video of coloured blocks, 20 by 50 pixels, and their boxes in the file beside it.

    `walks` maps a colour to {frame: x}. The (colour, frame) pairs in `unseen` get no box.
    """
    lines = []
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 10, {"qmax": "4"})
        stream.width, stream.height = 256, 96
        for frame in range(1, frames + 1):
            pixels = np.full((96, 256, 3), 30, np.uint8)
            for number, (colour, places) in enumerate(walks.items(), start=1):
                if (x := places.get(frame)) is not None:
                    pixels[20:70, x : x + 20] = colour
                    if (colour, frame) not in unseen:
                        lines.append(f"{frame},{number if numbered else -1},{x},20,20,50,0.9\n")
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    path.with_suffix(".txt").write_text("".join(lines))
    return path


def walk(first, last, x, speed):
    return {frame: x + speed * (frame - first) for frame in range(first, last + 1)}
