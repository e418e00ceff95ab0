"""Device and precision follow from the hardware."""

from typing import Literal

import torch

from cityguard_ray.runtime.internals import cpu_has_bfloat16

Precision = Literal["auto", "float32", "bfloat16", "float16"]


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compute_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Half precision only where it is native: emulated, it is slower than float32."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled=enabled)
