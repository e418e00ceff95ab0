"""These collectives also work in a lone process, so that the loop needs no Ray."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def workers() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather(values: Tensor) -> Tensor:
    """Return every worker's rows, which must be equally many, in rank order."""
    if workers() == 1:
        return values
    parts = [torch.empty_like(values) for _ in range(workers())]
    dist.all_gather(parts, values.contiguous())
    return torch.cat(parts)


def gather_objects(value: T) -> list[T]:
    parts: list[Any] = [value] * workers()
    if workers() > 1:
        dist.all_gather_object(parts, value)
    return parts


def adopt_first_buffers(module: torch.nn.Module) -> None:
    """BatchNorm statistics differ between workers after a step. The first worker's are kept."""
    for buffer in module.buffers() if workers() > 1 else ():
        dist.broadcast(buffer, src=0)
