"""What each CPU optimisation gains, alone, on the job that it serves.

    python -m benchmarks.tricks DATA [MODEL]...

Times are CPU seconds of one thread, with the kernel's share, so other work disturbs them little.
Each MODEL is quantised with and without GPTQ. Linux only.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.speed.measuring import alternate, ratio, spread
from benchmarks.study import print_table
from cityguard_ray.adaptation.config import SelfTrainingConfig
from cityguard_ray.data.load import load_data
from cityguard_ray.inference import onnx_graph
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.inference.export import Sample, check_runtimes
from cityguard_ray.model.cpu.allocator import keep_freed_memory
from cityguard_ray.model.folder import Model, load_model
from cityguard_ray.training.config import load_config
from cityguard_ray.training.loop import Loop
from cityguard_ray.training.plan import plan_for

CPU = torch.device("cpu")
ONE_STEP = {
    "model.backbone.pretrained": False,
    "sampler.steps": 1,
    "precision": "float32",
    "epochs": 1000,
}
OSNET = {  # As `adapt` trains it.
    "model": {"backbone.name": "osnet-x0.25", "dim": 512},
    "sampler": {"identities": SelfTrainingConfig().people, "images": 2},
    "optimizer.freeze": ["conv1", "conv2"],
}
NETWORKS = {"cpu recipe": ("cpu", {}), "OSNet x0.25": ("baseline", OSNET)}


def speeds(data: Path, rounds: int) -> None:
    """The allocator's setting cannot be undone, so it has a process of its own."""
    fork, rows = multiprocessing.get_context("fork"), []
    with (
        ProcessPoolExecutor(1, fork) as plain,
        ProcessPoolExecutor(1, fork, keep_freed_memory) as keeping,
    ):

        def seconds(network: str, job: str, allocator: bool, winograd: bool) -> float:
            process = keeping if allocator else plain
            return process.submit(_seconds_of_job, data, network, job, winograd).result()

        for network in NETWORKS:
            for job in ("training step", "embedding 64 crops"):
                variants = {"neither": (False, False), "allocator": (True, False)}
                if (network, job) == ("cpu recipe", "training step"):
                    variants |= {"Winograd": (False, True), "both": (True, True)}
                runs = {name: partial(seconds, network, job, *on) for name, on in variants.items()}
                found = alternate(runs, rounds)
                rows += [
                    [f"{network}, {job}", name, spread(times, 2), ratio(found["neither"], times)]
                    for name, times in found.items()
                ]
    print_table(["job", "with", "CPU seconds", "speed"], rows)


def rounding(data: Path, folder: Path) -> None:
    """GPTQ changes no operation of the graph. It decides whether int8 passes the check."""
    model, rows = load_model(folder), []
    sample = Sample.of(load_data(data), model.card.model.size)
    with tempfile.TemporaryDirectory() as scratch:
        float32, int8 = Path(scratch, "float32.onnx"), Path(scratch, "int8.onnx")
        onnx_graph.write_float32(model.network, float32)
        quantise = partial(onnx_graph.write_int8, float32, int8, sample.calibration)
        to_nearest = patch.object(onnx_graph, "round_filters")  # Leaves it to the quantiser.
        for name, method in (("nearest", to_nearest), ("GPTQ", nullcontext())):
            with method:
                took = _cpu_seconds(quantise)
            _, exact, found = check_runtimes(model, sample, (float32, int8))
            rows.append(
                [
                    name,
                    f"{took:.1f}",
                    f"{found.mean_cosine:.3f} ({found.min_cosine:.3f})",
                    " / ".join(f"{m:.1%}" for m in (exact.mAP, found.mAP, found.mixed_mAP)),
                    found.refusal or "passes",
                ]
            )
    headers = [str(folder), "CPU seconds", "cosine (least)", "mAP: float32 / int8 / mixed", "check"]
    print_table(headers, rows)


@cache
def _warm_job(data: Path, network: str, job: str, winograd: bool) -> Callable[[], object]:
    recipe, changes = NETWORKS[network]
    config = load_config(recipe, overrides=ONE_STEP | changes | {"winograd": winograd})
    plan = plan_for(load_data(data).split("train").take(range(640)), config)
    if job == "training step":
        work = partial(Loop(plan.network(), plan.train, plan.config, CPU).run_epoch, 0)
    else:
        encoder = Encoder(Model(plan.network(), plan.card), CPU)
        work = partial(encoder.embed, plan.train.take(range(64)))
    work()
    return work


def _seconds_of_job(data: Path, network: str, job: str, winograd: bool) -> float:
    return _cpu_seconds(_warm_job(data, network, job, winograd))


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--rounds", type=int, default=11, help="0 skips the timings")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.rounds:
        speeds(arguments.data, arguments.rounds)
    for each in arguments.models:
        rounding(arguments.data, each)
