"""Small recordings whose every frame shows its own number."""

import struct
from datetime import timedelta
from fractions import Fraction

import av
import numpy as np
import onnx.parser

_QUIET = {
    "libx265": {"x265-params": "log-level=none:keyint=8:min-keyint=8:pools=none"},
    "libvpx": {"g": "8"},
}


def numbered_frame(number):
    """96 by 64 pixels. The left half's grey is six times the number, and the right is white.

    A black corner tells its top from its bottom.
    """
    pixels = np.full((64, 96, 3), 255, np.uint8)
    pixels[:, :48], pixels[48:, 80:] = 6 * number, 0
    return pixels


def number_of(pixels):
    return round(float(np.asarray(pixels)[2:6, 2:6].mean()) / 6)


def write_video(
    path,
    frames=30,
    codec="libx264",
    milliseconds=None,
    display=None,
    aspect=None,
    created="",
    **muxing,
):
    """Ten frames a second, unless `milliseconds` gives each its time. Every eighth is a key."""
    with av.open(str(path), "w", options=muxing) as container:
        if created:
            container.metadata["creation_time"] = created
        stream = container.add_stream(codec, 10, _QUIET.get(codec, {"g": "8", "qmax": "8"}))
        stream.width, stream.height = 96, 64
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        if display:
            stream.set_display_rotation(*display)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for index, stamp in enumerate(milliseconds or range(frames)):
            picture = av.VideoFrame.from_ndarray(numbered_frame(index + 1))
            picture.pts = stamp
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def restamped(source, path, milliseconds=None, first=0):
    """The packets of a video without reordered frames, from `first` on, with other timestamps."""
    with av.open(str(source)) as given, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(given.streams.video[0])
        packets = [packet for packet in given.demux() if packet.size]
        for index, packet in list(enumerate(packets))[first:]:
            if milliseconds:  # Matroska stores only the time of showing, and takes any.
                packet.time_base, packet.duration = Fraction(1, 1000), 0
                packet.pts, packet.dts = milliseconds[index], 0
            packet.stream = stream
            container.mux(packet)
    return path


def write_dav(path, raw, start):
    """Dahua's container, around a raw H.264 stream at ten frames a second."""
    with av.open(str(raw)) as given, path.open("wb") as file:
        for index, packet in enumerate(each for each in given.demux() if each.size):
            at = start + timedelta(seconds=index / 10)
            date = (at.year - 2000) << 26 | at.month << 22 | at.day << 17
            date |= at.hour << 12 | at.minute << 6 | at.second
            kind, size = 0xFD if packet.is_keyframe else 0xFC, packet.size + 40
            file.write(b"DHAV" + struct.pack("<I3IHBB", kind, index, size, date, 100 * index, 8, 0))
            file.write(bytes([0x80, 0, 12, 8, 0x81, 0, 2, 10]) + bytes(packet))
            file.write(b"dhav" + struct.pack("<I", size))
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


_BLOCK_DETECTOR = """
<ir_version: 9, opset_import: ["" : 17]>
blocks (float[1, 3, 96, 256] images) => (float[1, 3, 6] boxes) {
    margin = Constant<value = float {0.3}>()
    top = Constant<value = float[1, 3, 1] {20, 20, 20}>()
    bottom = Constant<value = float[1, 3, 1] {70, 70, 70}>()
    person = Constant<value = float[1, 3, 1] {0, 0, 0}>()
    grey = ReduceMean<axes = [1]>(images)
    excess = Sub(images, grey)
    strongest = ReduceMax<axes = [2], keepdims = 0>(excess)
    coloured = Greater(strongest, margin)
    columns = Cast<to = 1>(coloured)
    first = ArgMax<axis = 2>(columns)
    last = ArgMax<axis = 2, select_last_index = 1>(columns)
    left = Cast<to = 1>(first)
    right = Cast<to = 1>(last)
    score = ReduceMax<axes = [2]>(columns)
    boxes = Concat<axis = 2>(left, top, right, bottom, score, person)
}
"""


def block_detector(path):
    """An ONNX detector that finds a red, a green and a blue block of `write_walks`."""
    onnx.save(onnx.parser.parse_model(_BLOCK_DETECTOR), path)
    return str(path)


def write_cut(paths, walks, frames, **options):
    """The same walks in consecutive files, of so many frames each."""
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        own = {
            c: {n - number * frames: x for n, x in places.items()} for c, places in walks.items()
        }
        write_walks(path, own, frames, **options)
    return paths
