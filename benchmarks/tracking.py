"""From PETS 2009 S2L1's bare video to a gallery: accuracy, speed and memory.

DATA holds `view1.avi`, `det/det.txt` and `gt/gt.txt`. The defaults were chosen on the first half.
"""

import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import av
import numpy as np
import torch
import typer
from trackers.eval.box import box_iou
from trackers.eval.identity import compute_identity_metrics

from benchmarks.study import print_table
from cityguard_ray.data.manifest import BOX_COLUMNS
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.gallery.config import Policy
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.add_recordings import add_recordings
from cityguard_ray.ingest.detection.detector import DEFAULT_DETECTOR, load_detector
from cityguard_ray.ingest.provision import open_encoder
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings
from cityguard_ray.ingest.tracked import track
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.runtime.cluster import cores, environment

PARTS = ["accuracy", "speed", "memory"]
_LARGE = (1080, 1920, 3)
_STILL_SECONDS, _STILL_RATE, _STILL_LOOP = 300, 25, 50
_AS_A_CAMERA = {"preset": "veryfast", "g": "50", "bf": "0", "sc_threshold": "0"}
_NOISE = 2  # Grey levels, as a sensor's.


@dataclass(frozen=True)
class Footage:
    """PETS, and the recordings that are made from it."""

    data: Path
    scratch: Path

    @property
    def pets(self) -> Path:
        return self.data / "view1.avi"

    @cached_property
    def corner(self) -> Path:
        """PETS at its own size, in the top left of a large frame."""
        return encoded(self.scratch / "corner.mp4", map(_in_corner, self._frames()), 10)

    @cached_property
    def still(self) -> Path:
        """PETS without its people, enlarged, with noise that changes in every frame."""
        empty = np.median([f for n, f in enumerate(self._frames()) if n % 20 == 0], axis=0)
        large = av.VideoFrame.from_ndarray(empty.astype(np.uint8)).reformat(*_LARGE[1::-1])
        rng, scene = np.random.default_rng(0), large.to_ndarray()
        noisy = (scene + rng.normal(0, _NOISE, (*_LARGE[:2], 1)) for _ in range(_STILL_LOOP))
        frames = (pixels.clip(0, 255).astype(np.uint8) for pixels in noisy)
        loop = encoded(self.scratch / "loop.mp4", frames, _STILL_RATE)
        return _repeated(
            loop, self.scratch / "still.mp4", _STILL_SECONDS * _STILL_RATE // _STILL_LOOP
        )

    @cached_property
    def long(self) -> Path:
        return _repeated(self.pets, self.scratch / "long.avi", 10)

    def _frames(self) -> Iterable[np.ndarray]:
        return (np.asarray(frame.image()) for frame in open_video(self.pets).frames())


def main(
    data: Path, model: Path, detector: str = DEFAULT_DETECTOR, part: list[str] = PARTS
) -> None:
    options = VideoOptions("1", 0, tracking=TrackingConfig(detector=detector))
    with tempfile.TemporaryDirectory() as scratch, environment({"XDG_CONFIG_HOME": scratch}):
        footage = Footage(data, Path(scratch))
        if "accuracy" in part:
            accuracy(footage, options, Encoder(model))
        runs = []
        if "speed" in part:
            runs += [("PETS", footage.pets, cores()), ("PETS", footage.pets, 1)]
            runs += [("in a corner", footage.corner, 1), ("still", footage.still, 1)]
        if "memory" in part:
            runs += [("PETS ten times", footage.long, cores())]
        headers = ["video", "cores", "tracks", "times real time", "CPU over decoding", "peak MB"]
        rows = (
            [name, threads, *_in_new_process(_fill_gallery, video, model, options, threads)]
            for name, video, threads in runs
        )
        print_table(headers, rows)


def accuracy(footage: Footage, options: VideoOptions, encoder: Encoder) -> None:
    """Each half is scored as a part of one run over the whole."""
    truth = np.loadtxt(footage.data / "gt/gt.txt", delimiter=",")
    last, public = int(truth[:, 0].max()), replace(options, boxes=footage.data / "det/det.txt")
    stretches = [(1, last // 2), (last // 2 + 1, last), (1, last)]
    runs = {
        "the defaults": (footage.pets, options, encoder),
        "in a corner of 1920×1080": (footage.corner, options, encoder),
        "without a model": (footage.pets, options, None),
        "the public detections": (footage.pets, public, encoder),
    }
    found = ((name, _track(*run)) for name, run in runs.items())
    print_table(
        ["IDF1 (tracks, passages)", "first half", "second half", "whole"],
        (
            [name, *("{} ({}, {})".format(*_scores(rows, truth, *s)) for s in stretches)]
            for name, rows in found
        ),
    )


def _in_new_process(work: Callable[..., list[object]], *arguments: object) -> list[object]:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def _fill_gallery(video: Path, model: Path, options: VideoOptions, threads: int) -> list[object]:
    """The clock starts once the libraries and the models are loaded."""
    if threads == 1:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as scratch:
        gallery = create_gallery(Path(scratch, "gallery"), model, Policy(epsilon=50))
        encoder, recordings = open_encoder(gallery), find_recordings(video, options)
        encoder.encode(np.zeros((8, 4, 3), np.uint8))
        load_detector(recordings[0].options.tracking.detector)
        began, spent = time.perf_counter(), time.process_time()
        added = add_recordings(gallery, encoder, recordings).added
        wall, cpu = time.perf_counter() - began, time.process_time() - spent
    # Unlike ru_maxrss, this does not start at the parent's peak. Linux only.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024
    spent = time.process_time()
    seconds = max(frame.seconds for frame in open_video(video).frames())
    return [added, f"{seconds / wall:.1f}", f"{cpu / (time.process_time() - spent):.2f}", peak]


def _in_corner(pixels: np.ndarray) -> np.ndarray:
    large = np.full(_LARGE, 128, np.uint8)
    large[: pixels.shape[0], : pixels.shape[1]] = pixels
    return large


def encoded(file: Path, frames: Iterable[np.ndarray], rate: int) -> Path:
    """As a camera would: H.264 without B-frames, with a key frame every 50."""
    with av.open(file, "w") as container:
        stream = container.add_stream("libx264", rate, _AS_A_CAMERA)
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return file


def _repeated(source: Path, target: Path, times: int) -> Path:
    """Write a video `times` over, without encoding it again."""
    with av.open(source) as first, av.open(target, "w") as output:
        template = first.streams.video[0]
        stream = output.add_stream_from_template(template, opaque=True)
        stream.time_base, number = template.time_base, 0
        tick = round(1 / (template.average_rate * template.time_base))
        for _ in range(times):
            with av.open(source) as container:
                for packet in (each for each in container.demux(video=0) if each.size):
                    packet.stream, packet.pts, packet.dts = stream, *[number * tick] * 2
                    output.mux(packet)
                    number += 1
    return target


def _track(video: Path, options: VideoOptions, encoder: Encoder | None = None) -> np.ndarray:
    """Return rows of frame, track, x, y, w, h."""
    found = track(video, options, encoder).manifest
    sides = (found.table[name].to_numpy() for name in BOX_COLUMNS)
    return np.column_stack([found.frames, found.codes("track"), *sides])


def _scores(found: np.ndarray, truth: np.ndarray, first: int, last: int) -> list[object]:
    """Return IDF1 at an overlap of 0.5, and the numbers of tracks and of true passages."""
    frames = range(first, last + 1)
    ours, theirs = ([rows[rows[:, 0] == n] for n in frames] for rows in (found, truth))
    overlaps = [box_iou(t[:, 2:6], o[:, 2:6], "xywh") for t, o in zip(theirs, ours, strict=True)]
    numbers = [[rows[:, 1].astype(int) for rows in side] for side in (theirs, ours)]
    idf1 = compute_identity_metrics(*numbers, overlaps)["IDF1"]
    return [f"{100 * idf1:.1f}", *(len(np.unique(np.concatenate(n))) for n in numbers[::-1])]


if __name__ == "__main__":
    typer.run(main)
