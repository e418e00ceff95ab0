"""Recorders' folders and streams, on PETS 2009 S2L1. The streams need `mediamtx` on the PATH."""

import os
import tempfile
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import psutil
import typer

import cityguard_ray as cityguard
from benchmarks.study import print_table
from benchmarks.tracking import encoded
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.gallery import camera_status
from cityguard_ray.gallery.store.tables import recordings
from cityguard_ray.ingest.detection.detector import DEFAULT_DETECTOR
from cityguard_ray.ingest.recordings.recorders import RecorderFolder
from cityguard_ray.ingest.watching.sources import read_sources
from cityguard_ray.ingest.watching.watcher import Share, Watcher
from cityguard_ray.runtime.cluster import environment
from tests.rtsp import RtspServer

PARTS = ["cuts", "streams", "growth"]
_START, _RATE, _FILE_SECONDS = 1_777_881_600, 10, 10


class Bench:
    def __init__(self, data: Path, model: Path, detector: str, scratch: Path) -> None:
        self.model, self.scratch = model, scratch
        tracking = cityguard.TrackingConfig(detector=detector)
        self.options = cityguard.VideoOptions(tracking=tracking)
        frames = (np.asarray(frame.image()) for frame in open_video(data / "view1.avi").frames())
        self.whole = encoded(scratch / f"{_START}.mp4", frames, _RATE)
        self.files = _cut(self.whole, scratch / "recorder" / "gate")

    def gallery(self, name: str) -> cityguard.Gallery:
        return cityguard.create_gallery(
            self.scratch / name, self.model, cityguard.Policy(epsilon=50)
        )

    def add(self, gallery: cityguard.Gallery, *inputs: Path) -> int:
        options = replace(self.options, camera="gate")
        found = (cityguard.find_recordings(each, options) for each in inputs)
        return sum(cityguard.add_recordings(gallery, gallery.encoder, f).added for f in found)

    def cuts(self) -> None:
        rows = {
            "the whole video": self.add(self.gallery("whole"), self.whole),
            "its ten-second files": self.add(self.gallery("cut"), self.files[0].parent),
            "added one by one": self.add(self.gallery("each"), *self.files),
        }
        gallery, delays = self.gallery("watched"), []
        (folder := self.scratch / "live" / "gate").mkdir(parents=True)
        watcher = Watcher(gallery.path, read_sources(folder.parent, self.options), Share(), "b")
        watcher.poll()
        for file in self.files:
            (folder / file.name).write_bytes(file.read_bytes())
            closed, end = time.monotonic(), int(file.stem) + open_video(file).seconds
            while time.time() - _lag(gallery, "gate") < end - 0.2:
                watcher.poll()
                time.sleep(1)
            delays.append(time.monotonic() - closed)
        before = gallery.count()
        watcher.stop()
        rows["watched as they close"] = before + self.add(gallery, folder)
        print_table(["PETS", "tracks"], rows.items())
        print(f"Seconds from closing to stored: {np.median(delays):.1f}, at most {max(delays):.1f}")

    def streams(self, cameras: int, loops: int) -> None:
        gallery, stop, rows = self.gallery("streams"), threading.Event(), []
        names, seconds = [f"cam{n}" for n in range(cameras)], open_video(self.whole).seconds
        with closing(RtspServer(self.scratch)) as server:
            lines = (f"{name},{server.url(name)}\n" for name in names)
            (table := self.scratch / "sources.csv").write_text("camera,source\n" + "".join(lines))

            def observe() -> None:
                while len(camera_status.footage(gallery)) < cameras:
                    time.sleep(0.2)
                for name in names:
                    server.play(name, self.whole, loops + 1)
                for loop in range(loops):
                    seen = []
                    for _ in range(round(seconds)):
                        time.sleep(1)
                        seen += camera_status.footage(gallery).values()
                    rows.append([loop + 1, *_summary(seen), gallery.count(), _workers_memory()])
                stop.set()

            threading.Thread(target=observe, daemon=True).start()
            cityguard.watch(gallery, table, self.options, stop=stop)
        headers = ["median lag, s", "greatest", "with fewer frames", "records", "workers' MB"]
        print_table([f"loop of {cameras} streams", *headers], rows)

    def growth(self, files: int) -> None:
        gallery, root = self.gallery("grown"), self.scratch / "many"
        (root / "gate").mkdir(parents=True)
        earlier = range(_START - _FILE_SECONDS * files, _START, _FILE_SECONDS)
        for start in earlier:
            (root / "gate" / f"{start}.mp4").touch()
        folder, times = RecorderFolder(root, self.options), {}
        for name in ("the first poll", "a poll after a new file"):
            (root / "gate" / f"{_START + len(times)}.mp4").touch()
            times[name] = _timed(folder.poll)
        os.utime(root / "gate", (0, 0))
        folder.poll()
        times["a poll with no change"] = _timed(folder.poll)
        still = encoded(self.scratch / "still.mp4", [np.zeros((96, 128, 3), np.uint8)] * 10, _RATE)
        for number, name in enumerate(("", "adding a blank second at first", "and after them all")):
            with gallery.store.write() as db:
                for start in earlier if number == 2 else ():
                    done = recordings.Checkpoint("gate", start, _FILE_SECONDS, used=True)
                    recordings.save(gallery.store, db, done)
            still = still.rename(still.with_stem(str(_START + 60 * number)))
            times[name] = _timed(self.add, gallery, still)
        print_table(
            [f"{files:,} files", "ms"], ((n, round(t * 1e3)) for n, t in times.items() if n)
        )


def main(
    data: Path,
    model: Path,
    detector: str = DEFAULT_DETECTOR,
    part: list[str] = PARTS,
    cameras: int = 4,
    loops: int = 3,
    files: int = 100_000,
) -> None:
    with tempfile.TemporaryDirectory() as scratch, environment({"XDG_CONFIG_HOME": scratch}):
        bench = Bench(data, model, detector, Path(scratch))
        runs = {
            "cuts": bench.cuts,
            "streams": lambda: bench.streams(cameras, loops),
            "growth": lambda: bench.growth(files),
        }
        for name in part:
            runs[name]()


def _cut(video: Path, folder: Path) -> list[Path]:
    """Cut at key frames, without encoding again, as a recorder does."""
    folder.mkdir(parents=True)
    with av.open(video) as given:
        packets, files = [packet for packet in given.demux(video=0) if packet.size], []
        for first in range(0, len(packets), size := _FILE_SECONDS * _RATE):
            files.append(folder / f"{_START + first // _RATE}.mp4")
            with av.open(files[-1], "w") as output:
                stream, zero = (
                    output.add_stream_from_template(given.streams.video[0]),
                    packets[first].pts,
                )
                for packet in packets[first : first + size]:
                    packet.stream, packet.pts, packet.dts = (
                        stream,
                        packet.pts - zero,
                        packet.dts - zero,
                    )
                    output.mux(packet)
    return files


def _lag(gallery: cityguard.Gallery, camera: str) -> float:
    return camera_status.footage(gallery).get(camera, {}).get("lag") or float("inf")


def _summary(seen: list[dict]) -> list[str]:
    """The lag is as `gallery info` shows it, so it includes the age of the last report."""
    lags = [each["lag"] for each in seen if each["lag"] is not None]
    fewer = np.mean([each["state"] == "fewer-frames" for each in seen])
    return [f"{np.median(lags):.1f}", f"{max(lags):.1f}", f"{fewer:.0%}"]


def _workers_memory() -> int:
    started = psutil.Process().children(recursive=True)
    return sum(p.memory_info().rss for p in started if "Watcher" in " ".join(p.cmdline())) >> 20


def _timed(work, *arguments) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


if __name__ == "__main__":
    typer.run(main)
