"""Choose how an encoder computes: by its arguments, the environment, then the hardware."""

import os
from dataclasses import dataclass
from typing import Self, cast, get_args

import torch

from cityguard_ray.errors import InputError
from cityguard_ray.inference.runtimes import requested_runtime
from cityguard_ray.model.folder import Model
from cityguard_ray.model.precision import Precision, compute_dtype, default_device, named_device

MAX_BATCH = 4096
_CPU_BATCH, _GPU_BATCH = 32, 128


@dataclass(frozen=True)
class Execution:
    device: torch.device
    runtime: str  # As `choose_runtime` takes it.
    dtype: torch.dtype  # Of the backbone, in PyTorch.
    batch_size: int

    @classmethod
    def choose(
        cls,
        model: Model,
        device: torch.device | str | None = None,
        runtime: str | None = None,
        precision: str | None = None,
        batch_size: int | None = None,
    ) -> Self:
        """A choice that cannot be followed is refused, and never passed over."""
        # A model in training has no folder, so CITYGUARD_RUNTIME cannot mean it.
        runtime = requested_runtime(runtime if model.folder else runtime or "torch")
        exported = runtime not in ("auto", "torch")
        if device and device != "auto":
            device = named_device(device)
        else:
            device = torch.device("cpu") if exported else default_device()
        on_cpu = device.type == "cpu"
        dtype = _dtype(device, precision or _for_gpus("CITYGUARD_GPU_PRECISION", on_cpu))
        needs_torch = not on_cpu or dtype != torch.float32
        if exported and needs_torch:
            raise InputError(
                f"The {runtime} runtime runs on a CPU, in its own precision. Leave out "
                "`device=...` and `precision=...`, or set CITYGUARD_RUNTIME=torch."
            )
        if not model.trainable:
            dtype = torch.float32  # An imported ONNX file has its own.
        size = _for_gpus("CITYGUARD_GPU_BATCH_SIZE", on_cpu) if batch_size is None else batch_size
        return cls(device, "torch" if needs_torch else runtime, dtype, _batch_size(size, on_cpu))


def _for_gpus(variable: str, on_cpu: bool) -> str | None:
    """Read a variable only for a GPU, so that CPU and GPU nodes can share one environment."""
    return None if on_cpu else os.environ.get(variable) or None


def _dtype(device: torch.device, precision: str | None) -> torch.dtype:
    if precision not in (None, *get_args(Precision)):
        raise InputError(
            f"`precision=...` or CITYGUARD_GPU_PRECISION is {precision!r}. "
            "Use float32, bfloat16, float16 or auto."
        )
    if precision == "auto" and device.type == "cpu":
        return torch.float32  # On a CPU, speed comes from the runtimes that `export` has checked.
    return compute_dtype(device, cast(Precision, precision or "float32"))


def _batch_size(size: int | str | None, on_cpu: bool) -> int:
    if size is None:
        return _CPU_BATCH if on_cpu else _GPU_BATCH
    if not (str(size).isdecimal() and len(str(size)) < 10 and 1 <= int(size) <= MAX_BATCH):
        raise InputError(
            f"`batch_size=...` or CITYGUARD_GPU_BATCH_SIZE is {size!r}. "
            f"Give a whole number from 1 to {MAX_BATCH}."
        )
    return int(size)
