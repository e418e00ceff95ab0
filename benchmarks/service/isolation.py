"""One key's searches, while other keys and chores do their worst."""

import io
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

import cityguard_ray as cityguard
from benchmarks.crowd import CAMERAS
from benchmarks.service.clients import Searches, Table, for_seconds, milliseconds, new_key
from cityguard_ray.data.embeddings import unit
from cityguard_ray.gallery import records

SECONDS, PAUSE, SIMILAR, HOURS, STALLED, LARGE = 10, 0.02, 2000, 3, 32, 4


def measure(gallery: cityguard.Gallery, url: str, images: Sequence[bytes]) -> Table:
    """The last case erases the crowd."""
    probe, key = Searches(url, new_key(gallery), [[image] for image in images]), new_key(gallery)
    other, since = cityguard.Client(url, key, timeout=600), _similar_tracks(gallery)
    Image.open(io.BytesIO(images[0])).resize((540, 1080)).save(
        frame := io.BytesIO(), "JPEG", quality=95
    )
    large = Searches(url, key, [[frame.getvalue()] * 64])
    flows = {"pairs": [["east", "west"], ["west", "east"]], "threshold": 0.2, "max_seconds": 600}
    cases: dict[str, Callable[[], object]] = {
        "nothing": lambda: time.sleep(SECONDS),
        f"flows over {SIMILAR:,} similar tracks a camera": lambda: other.flows(
            since, since + 3600 * HOURS, 0.1, **flows
        ),
        f"{STALLED} stalled uploads": lambda: _stall(url, key),
        f"{LARGE} clients send 64 large frames each": lambda: large.clients(
            LARGE, for_seconds(SECONDS)
        ),
        "erasures during a backup": lambda: _erase_during_backup(gallery, other),
        "erasing the whole crowd": lambda: other.erase_records(
            "benchmark", cameras=[f"cam{n}" for n in range(CAMERAS)]
        ),
    }
    probe.client(for_seconds(3))
    rows, quiet = [], None
    with ThreadPoolExecutor(1) as pool:
        for name, case in cases.items():
            started, running = time.perf_counter(), pool.submit(case)
            waits = probe.client(lambda r=running: not r.done(), PAUSE)  # type: ignore[misc]
            running.result()
            slow = np.percentile(waits, 99)
            quiet, seconds = quiet or slow, time.perf_counter() - started
            cells = milliseconds(waits, 50, 99, 100)
            rows.append([name, f"{seconds:.1f}", str(len(waits)), *cells, f"{slow / quiet:.1f}×"])
    gallery.erase(camera=["east", "west"])
    return ["meanwhile", "seconds", "searches", "p50, ms", "p99", "slowest", "p99 over quiet"], rows


def _similar_tracks(gallery: cityguard.Gallery) -> float:
    rng, since = np.random.default_rng(0), time.time() - 3600 * HOURS
    gallery.configured(camera_map=None)
    for camera in ("east", "west"):
        times = since + rng.uniform(0, 3600 * HOURS, SIMILAR)
        tracks = [records.Track(f"{since}/{n}", camera, at, "") for n, at in enumerate(times)]
        records.add(gallery, tracks, unit(1 + rng.normal(size=(SIMILAR, gallery.config.dim))))
    return since


def _stall(url: str, key: str) -> None:
    head = (
        f"POST /v1/search HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 9999\r\n\r\n--b"
    )
    with ExitStack() as uploads:
        for _ in range(STALLED):
            stalled = socket.create_connection(("127.0.0.1", urlsplit(url).port or 80))
            uploads.enter_context(stalled).sendall(head.encode())
        time.sleep(SECONDS)


def _erase_during_backup(gallery: cityguard.Gallery, client: cityguard.Client) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "cityguard_ray", "gallery", "backup", gallery.path, "--out", f"{folder}/b"]
        with subprocess.Popen(
            [sys.executable, *map(str, command)], stdout=subprocess.DEVNULL
        ) as backup:
            for number in range(10**6):
                client.erase(f"track-{number}")
                time.sleep(0.5)
                if backup.poll() is not None:
                    break
        if backup.returncode:
            raise RuntimeError("The backup failed.")
