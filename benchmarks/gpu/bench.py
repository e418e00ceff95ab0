"""What the parts share: the device, drawn crops, models with random weights, and the clock."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed.measuring import alternate
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.runtime.cluster import cores
from cityguard_ray.training.config import load_config
from cityguard_ray.training.plan import Plan, make_plan

_ROUNDS = 3


@dataclass(frozen=True)
class Bench:
    device: torch.device
    scratch: Path

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def recipes(self) -> tuple[str, ...]:
        return ("accurate", "paper", "cpu") if self.on_gpu else ("demo",)

    @property
    def hardware(self) -> str:
        name = torch.cuda.get_device_name() if self.on_gpu else "No GPU, so a small run"
        return f"{name}; {cores()} core(s); PyTorch {torch.__version__}."

    @cached_property
    def city(self) -> Path:
        if not (folder := self.scratch / "city").exists():
            synthesize(folder, CityConfig(people=100, cameras=4, visits=3, frames=2))
        return folder

    def plan(self, recipe: str, changes: Mapping[str, Any] | None = None) -> Plan:
        """Winograd is off, since a bare loop has none."""
        fixed = {"model.backbone.pretrained": False, "validation": 0, "winograd": False}
        return make_plan([self.city], load_config(recipe, overrides={**fixed, **(changes or {})}))

    def seconds(self, work: Callable[[], object]) -> float:
        """Until the device has done it too."""
        start = time.perf_counter()
        work()
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def rates(self, items: int, runs: Mapping[str, Callable[[], object]]) -> dict[str, list[float]]:
        """Items per second, in turns, after a round that warms each run up."""
        timed = {name: partial(self.seconds, run) for name, run in runs.items()}
        found = alternate(timed, 1 + _ROUNDS)
        return {name: [items / each for each in seconds[1:]] for name, seconds in found.items()}


def print_header(*names: str) -> None:
    """Rows are printed as they are measured, so that a part that is stopped keeps them."""
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")
