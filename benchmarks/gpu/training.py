"""Training: the wait for data, images per second beside a bare loop, and torch.compile."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import psutil
import torch
import torch.nn.functional as F

from benchmarks.gpu.bench import Bench, print_header, print_row
from benchmarks.speed.measuring import ratio, spread
from cityguard_ray.model.precision import autocast, compute_dtype
from cityguard_ray.training.loop import Loop, freeze
from cityguard_ray.training.plan import Plan
from cityguard_ray.training.step.objective import Batch

_SLEEP_SECONDS, _SLEEPING_STEPS = 0.02, 100


class _Sleeping(Loop):
    def step(self, batch: Batch, done: float) -> dict[str, torch.Tensor]:
        time.sleep(_SLEEP_SECONDS)
        return {"none": torch.zeros(())}


def waiting(bench: Bench) -> None:
    """All of an uncached epoch beyond its 20 ms a step counts as waiting. The target is 10%."""
    print_header("batch", "waiting", "CPU ms a batch: worker", "decoders", "cores to keep up")
    for images, height in ((16, 128), (32, 128), (64, 128), (64, 256)):
        sizes = {"model.height": height, "model.width": height // 2}
        sampler = {"sampler.identities": images // 2, "sampler.steps": _SLEEPING_STEPS}
        plan = bench.plan("demo", sizes | sampler | {"cache_mb": 0})
        loop = _Sleeping(plan.network(), plan.train, plan.config, bench.device)
        for _ in loop.loader.batches(loop.sampler.epoch(1), 16):
            pass  # Decoders start once in a run.
        before = _cpu_seconds()
        seconds = bench.seconds(partial(loop.run_epoch, 0))
        work = (_cpu_seconds() - before) / _SLEEPING_STEPS
        print_row(
            f"{images} at {height}×{height // 2}",
            f"{1 - _SLEEPING_STEPS * _SLEEP_SECONDS / seconds:.0%}",
            *(f"{1000 * each:.0f}" for each in work),
            f"{work.sum() / _SLEEP_SECONDS:.1f}",
        )


def _cpu_seconds() -> np.ndarray:
    """Of this process, and of its children together, whether they live or have ended."""
    own = psutil.Process()
    living = sum(sum(child.cpu_times()[:2]) for child in own.children())
    return np.array([time.process_time(), living + sum(own.cpu_times()[2:4])])


def rates(bench: Bench) -> None:
    print_header("images/s", "a bare loop", "cached", "uncached", "cached over bare")
    for recipe in bench.recipes:
        plan = _plan(bench, recipe)
        runs = {
            "bare": _bare_epoch(bench, plan),
            "cached": _epoch(bench, plan),
            "uncached": _epoch(bench, plan, cache_mb=0),
        }
        found = bench.rates(_batch(plan) * plan.config.sampler.steps, runs)
        print_row(recipe, *map(spread, found.values()), ratio(found["cached"], found["bare"]))


def compiled(bench: Bench) -> None:
    if not bench.on_gpu:
        return print("Left out: on a CPU, compiling takes minutes.")
    print_header("images/s", "eager", "compiled", "compiled over eager", "first epoch, seconds")
    for recipe in bench.recipes[:1]:
        plan = _plan(bench, recipe)
        runs = {"eager": _epoch(bench, plan), "compiled": _epoch(bench, plan, compile=True)}
        first = bench.seconds(runs["compiled"])
        found = bench.rates(_batch(plan) * plan.config.sampler.steps, runs)
        gain = ratio(found["compiled"], found["eager"])
        print_row(recipe, *map(spread, found.values()), gain, f"{first:.0f}")
    return None


def _plan(bench: Bench, recipe: str) -> Plan:
    return bench.plan(recipe, {"sampler.steps": 30 if bench.on_gpu else 2})


def _batch(plan: Plan) -> int:
    return plan.config.sampler.identities * plan.config.sampler.images


def _epoch(bench: Bench, plan: Plan, **changes: Any) -> Callable[[], object]:
    loop = Loop(plan.network(), plan.train, plan.config.updated(changes), bench.device)
    epochs = count()
    return lambda: loop.run_epoch(next(epochs))


def _bare_epoch(bench: Bench, plan: Plan) -> Callable[[], None]:
    """The same backbone and precision, on one batch that is on the device, with a softmax alone."""
    device, dtype, network = bench.device, compute_dtype(bench.device), plan.network()
    freeze(network, plan.config.optimizer.freeze)
    backbone = network.backbone.to(device, memory_format=network.memory_format)
    classifier = torch.nn.Linear(backbone.channels[1], _batch(plan), device=device)
    optimizer = torch.optim.AdamW([*backbone.parameters(), *classifier.parameters()], fused=True)
    images = torch.rand(_batch(plan), *plan.config.model.size, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.arange(len(images), device=device)

    def epoch() -> None:
        for _ in range(plan.config.sampler.steps):
            with autocast(device, dtype):
                features = backbone(images)[1].mean(dim=(2, 3))
            optimizer.zero_grad()
            F.cross_entropy(classifier(features.float()), labels).backward()
            optimizer.step()

    return epoch
