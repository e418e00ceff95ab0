"""Draw the tracks on a copy of a recording, to show why they break."""

from collections import defaultdict
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from cityguard_ray.data.manifest import BOX_COLUMNS, Manifest
from cityguard_ray.files import atomic
from cityguard_ray.ingest.recordings.recording import OpenRecording
from cityguard_ray.progress import OnProgress, Progress, silent

_MILLISECOND = Fraction(1, 1000)


def write_preview(
    recording: OpenRecording, tracks: Manifest, file: Path, on_progress: OnProgress = silent
) -> None:
    """Write an MP4 with each track's box and number, and with the masked area darkened.

    A box is thick where its person was seen, and thin where it was filled in.
    """
    import supervision as sv

    video, masked = recording.video, recording.mask
    xywh = np.column_stack([tracks.table[name].to_numpy() for name in BOX_COLUMNS])
    numbers = tracks.track_codes() + 1
    corners = sv.xywh_to_xyxy(xywh)
    seen = tracks.text("visible") != "0.00" if len(tracks) else np.empty(0, bool)
    rows_of = defaultdict(list)
    for row, number in enumerate(tracks.frames.tolist()):
        rows_of[number].append(row)
    scale, by_track = max(1, round(video.size[1] / 720)), sv.ColorLookup.TRACK
    thin, thick = (sv.BoxAnnotator(thickness=n * scale, color_lookup=by_track) for n in (1, 2))
    label = sv.LabelAnnotator(text_scale=0.4 * scale, text_padding=2 * scale, color_lookup=by_track)
    with atomic(file) as scratch, av.open(str(scratch), "w", "mp4") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast"})
        stream.width, stream.height = (side + side % 2 for side in video.size)
        stream.codec_context.sample_aspect_ratio = Fraction(video.aspect).limit_denominator(1000)
        stream.codec_context.time_base, stamp = _MILLISECOND, -1
        for frame in video.frames():
            pixels, rows = np.array(frame.image()), np.array(rows_of.get(frame.number, []), int)
            pixels[masked] //= 3
            present, detected = (
                sv.Detections(corners[each], tracker_id=numbers[each])
                for each in (rows, rows[seen[rows]])
            )
            thick.annotate(thin.annotate(pixels, present), detected)
            label.annotate(pixels, present, [str(number) for number in numbers[rows]])
            picture = av.VideoFrame.from_ndarray(pixels)
            picture.pts = stamp = max(stamp + 1, round(frame.seconds / _MILLISECOND))
            container.mux(stream.encode(picture))
            on_progress(Progress("Drawing", frame.number, max(video.length, frame.number)))
        container.mux(stream.encode())
