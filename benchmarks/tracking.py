"""Tracking on PETS 2009 S2L1: its accuracy, and the time and memory of filling a gallery.

DATA holds `view1.avi`, `det/det.txt` and `gt/gt.txt`. The defaults were chosen on the first half.
"""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
import typer
from trackers.eval.box import box_iou
from trackers.eval.identity import compute_identity_metrics

from benchmarks.study import print_table
from cityguard_ray.data.manifest import BOX_COLUMNS
from cityguard_ray.data.video.frames import open_video
from cityguard_ray.gallery.config import Policy
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.ingest.add_recordings import add_recordings
from cityguard_ray.ingest.provision import create_gallery, open_encoder
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings
from cityguard_ray.ingest.tracked import track
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.detector import load_detector
from cityguard_ray.model.folder import load_model

PARTS = ["accuracy", "speed", "detector"]


def main(
    data: Path,
    model: Path,
    part: list[str] = PARTS,
    detector: str = "facebook/detr-resnet-50",
    detector_frames: int = 100,
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if "accuracy" in part:
            accuracy(data, Encoder(load_model(model)))
        if "speed" in part:
            speed(data, model, Path(scratch))
        if "detector" in part:
            detection(data, Encoder(load_model(model)), detector, detector_frames, Path(scratch))


def accuracy(data: Path, encoder: Encoder) -> None:
    """Each half is scored as a part of one run over the whole."""
    video, truth = data / "view1.avi", _read(data / "gt/gt.txt")
    options, last = VideoOptions("1", 0, data / "det/det.txt"), open_video(video).length
    halves = {"first half": (1, last // 2), "second half": (last // 2 + 1, last)}
    runs = {
        "motion alone": _track(video, options),
        "with the model": _track(video, options, encoder),
    }
    print_table(
        ["tracking", "frames", "IDF1", "tracks", "passages"],
        (
            [name, stretch, *_scores(found, truth, *frames)]
            for name, found in runs.items()
            for stretch, frames in (halves | {"whole": (1, last)}).items()
        ),
    )


def speed(data: Path, model: Path, scratch: Path) -> None:
    rows, boxes, length = [], _read(data / "det/det.txt"), open_video(data / "view1.avi").length
    for times in (1, 10):
        video = _repeated(data / "view1.avi", scratch / f"{times}.avi", times, length)
        shifts = np.arange(times)[:, None, None] * length * np.eye(boxes.shape[1])[0]
        np.savetxt(video.with_suffix(".txt"), np.concatenate(boxes + shifts), "%g", ",")
        # A process of its own, so that its peak memory is this run's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows.append(process.submit(_fill_gallery, video, model).result())
    headers = ["video, s", "tracks", "wall clock, s", "share of the video", "CPU, s", "peak, MB"]
    print_table(headers, rows)


def detection(data: Path, encoder: Encoder, detector: str, frames: int, scratch: Path) -> None:
    video, truth = (
        _repeated(data / "view1.avi", scratch / "stretch.avi", 1, frames),
        _read(data / "gt/gt.txt"),
    )
    public = _track(video, VideoOptions("1", 0, data / "det/det.txt"), encoder)
    load_detector(detector)
    began, spent = time.perf_counter(), time.process_time()
    found = _track(video, VideoOptions("1", 0, tracking=TrackingConfig(detector=detector)), encoder)
    rates = [frames / (time.perf_counter() - began), frames / (time.process_time() - spent)]
    print_table(
        [f"boxes, frames 1 to {frames}", "IDF1", "tracks", "passages", "frames/s", "frames/CPU s"],
        [
            ["public detections", *_scores(public, truth, 1, frames), "", ""],
            [detector, *_scores(found, truth, 1, frames), *(f"{rate:.2f}" for rate in rates)],
        ],
    )


def _fill_gallery(video: Path, model: Path) -> list[object]:
    """The clock starts once the libraries and the model are loaded."""
    gallery = create_gallery(video.with_suffix(""), model, Policy(epsilon=50))
    encoder, seconds = open_encoder(gallery), open_video(video).seconds
    began, spent = time.perf_counter(), time.process_time()
    recordings = find_recordings(video, VideoOptions("1", 0, video.with_suffix(".txt")))
    added = add_recordings(gallery, encoder, recordings).added
    wall, cpu = time.perf_counter() - began, time.process_time() - spent
    # Unlike ru_maxrss, this does not start at the parent's peak. Linux only.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024
    return [f"{seconds:.1f}", added, f"{wall:.1f}", f"{wall / seconds:.2f}", f"{cpu:.1f}", peak]


def _repeated(source: Path, target: Path, times: int, frames: int) -> Path:
    """The first `frames` of a video, `times` over, without encoding them again."""
    with av.open(source) as first, av.open(target, "w") as output:
        stream = output.add_stream_from_template(first.streams.video[0], opaque=True)
        stream.time_base = first.streams.video[0].time_base
        for turn in range(times):
            with av.open(source) as container:
                for number, packet in zip(range(frames), container.demux(video=0), strict=False):
                    packet.stream, packet.pts, packet.dts = stream, *[turn * frames + number] * 2
                    output.mux(packet)
    return target


def _read(file: Path) -> np.ndarray:
    return np.loadtxt(file, delimiter=",")


def _track(video: Path, options: VideoOptions, encoder: Encoder | None = None) -> np.ndarray:
    """Rows of frame, track, x, y, w, h."""
    found = track(video, options, encoder).manifest
    sides = (found.table[name].to_numpy() for name in BOX_COLUMNS)
    return np.column_stack([found.frames, found.codes("track"), *sides])


def _scores(found: np.ndarray, truth: np.ndarray, first: int, last: int) -> list[object]:
    """IDF1 at an overlap of 0.5, and the numbers of tracks and of true passages."""
    frames = range(first, last + 1)
    ours, theirs = ([rows[rows[:, 0] == n] for n in frames] for rows in (found, truth))
    overlaps = [box_iou(t[:, 2:6], o[:, 2:6], "xywh") for t, o in zip(theirs, ours, strict=True)]
    numbers = [[rows[:, 1].astype(int) for rows in side] for side in (theirs, ours)]
    idf1 = compute_identity_metrics(*numbers, overlaps)["IDF1"]
    return [f"{100 * idf1:.1f}", *(len(np.unique(np.concatenate(n))) for n in numbers[::-1])]


if __name__ == "__main__":
    typer.run(main)
