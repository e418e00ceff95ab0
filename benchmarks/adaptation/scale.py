"""Time and memory of the linear fit, on simulated features that stand in for embedded tracks."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from benchmarks.study import Study, print_table
from cityguard_ray.adaptation.config import AdaptConfig
from cityguard_ray.adaptation.fit import finish, fit_linear
from cityguard_ray.adaptation.summary import summarise
from cityguard_ray.model.folder import load_model
from tests.adaptation.simulation import simulated_site

CASES = ((10_000, True), (100_000, True))


def linear_fit(study: Study, model: Path) -> None:
    def in_fresh_process(tracks: int, timed: bool) -> dict[str, float]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(measure, model, tracks, timed).result()

    results = (study.result(f"scale {case}", partial(in_fresh_process, *case)) for case in CASES)
    rows = (
        [*case, *(f"{value:.3g}" for value in result.values())]
        for case, result in zip(CASES, results, strict=True)
    )
    print_table(["tracks", "clocks", "seconds", "GB", "pairs per track", "right"], rows)


def measure(folder: Path, count: int, timed: bool) -> dict[str, float]:
    """The memory is the peak over that of the process before it held any track."""
    model, before = load_model(folder), psutil.Process().memory_info().rss
    tracks, people = simulated_site(
        count // 4, cameras=20, visits=4, dim=model.network.dim, timed=timed, noise=1.0
    )
    started = time.monotonic()
    adapted = finish(fit_linear(model, tracks, AdaptConfig(epochs=0)), None)
    summarise(adapted, model.card)
    seconds, pairs = time.monotonic() - started, adapted.chosen.site.matching.pairs
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    right = float(np.mean(people[pairs.first] == people[pairs.second]))
    return {
        "seconds": seconds,
        "GB": (peak - before) / 1e9,
        "pairs": len(pairs) / count,
        "right": right,
    }
