"""Device and precision follow from the hardware."""

from typing import Literal

import torch

from cityguard_ray.errors import InputError
from cityguard_ray.runtime.capacity import Device
from cityguard_ray.runtime.cluster import may_use_gpu
from cityguard_ray.runtime.internals import cpu_has_bfloat16

Precision = Literal["auto", "float32", "bfloat16", "float16"]


def default_device(setting: Device = "auto") -> torch.device:
    """Return a GPU if this process has one and a run's `device` setting is not cpu.

    A Ray worker has only the GPUs that it was given.
    """
    on_gpu = setting != "cpu" and may_use_gpu() and torch.cuda.is_available()
    return torch.device("cuda" if on_gpu else "cpu")


def named_device(name: torch.device | str) -> torch.device:
    """Parse `gpu`, or any of PyTorch's names."""
    try:
        device = torch.device("cuda" if name == "gpu" else name)
    except RuntimeError:
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, gpu or cuda:N.") from None
    if device.type == "cuda":
        count = torch.cuda.device_count() if default_device().type == "cuda" else 0
        if (device.index or 0) >= count:
            raise InputError(
                f"`device=...` is {name}, but this process has {count or 'no'} GPU(s). "
                "Check NVIDIA's driver and CUDA_VISIBLE_DEVICES, or use the CPU."
            )
    return device


def compute_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Choose half precision only where it is native, since emulated it is slower than float32.

    On a GPU, float32 turns off TF32 for the whole process. PyTorch would otherwise round the inputs
    of convolutions to ten bits, and a GPU's vectors would differ from a CPU's.
    """
    if precision == "float32" and device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled)
