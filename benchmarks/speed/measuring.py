"""The peer's process, runs that take turns, and memory."""

import json
import multiprocessing
import re
import site
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

# torchreid imports the others without declaring them.
_PEER_PACKAGES = ("torchreid==0.2.5", "opencv-python-headless", "gdown", "h5py", "tensorboard")


class Peer:
    """torchreid, in an environment of its own that sees our PyTorch, so that both use one build."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _process(self) -> subprocess.Popen[str]:
        python, ready = self.folder / "bin" / "python", self.folder / "installed"
        if not ready.exists():
            venv.create(self.folder, with_pip=True, symlinks=True)
            (packages,) = self.folder.glob("lib/python*/site-packages")
            (packages / "shared.pth").write_text("\n".join(site.getsitepackages()))
            subprocess.run([python, "-m", "pip", "install", "-q", *_PEER_PACKAGES], check=True)
            ready.touch()
        with (self.folder / "log").open("w") as log:
            command = [python, "-P", Path(__file__).with_name("peer.py")]
            pipe = subprocess.PIPE
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True)

    def __call__(self, job: str, **arguments: Any) -> Any:
        request = json.dumps({"job": job, **arguments}, default=str)
        print(request, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"torchreid failed. See {self.folder / 'log'}.")
        return json.loads(answer)


def alternate(runs: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, list[Any]]:
    """Every other round goes backwards, so that a drift in the machine's speed favours nobody."""
    results: dict[str, list[Any]] = {name: [] for name in runs}
    for number in range(rounds):
        for name in reversed(list(runs)) if number % 2 else runs:
            results[name].append(runs[name]())
    return results


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, and the range."""
    median, low, high = (f"{f(values):.{digits}f}" for f in (statistics.median, min, max))
    return f"{median} ({low}–{high})"


def ratio(over: Sequence[float], under: Sequence[float]) -> str:
    """Within each round."""
    return spread([a / b for a, b in zip(over, under, strict=True)], 2)


def in_new_process(work: Callable[..., object], *arguments: object) -> dict[str, float]:
    """Seconds, and the peak of resident memory above the idle process, in GB. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, *arguments).result()


def _measured(work: Callable[..., object], *arguments: object) -> dict[str, float]:
    idle = _gigabytes("VmRSS")
    seconds = seconds_of(lambda: work(*arguments))
    return {"seconds": seconds, "gigabytes": _gigabytes("VmHWM") - idle}


def _gigabytes(field: str) -> float:
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-6
    )
