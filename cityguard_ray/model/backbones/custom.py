"""Wrap a backbone that the user wrote.

Its code comes from the caller, and never from a folder.
"""

import copy
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.model.backbones.config import CUSTOM

# A module, or a class or function that makes one without arguments.
ModuleSource: TypeAlias = nn.Module | Callable[[], nn.Module]

_CONTRACT = (
    "A backbone takes images (B, 3, H, W), and returns a map (B, C, h, w), a list of maps, or "
    "vectors (B, C)."
)


def own_copy(source: ModuleSource) -> nn.Module:
    """Training and loading never change the caller's module."""
    try:
        module = source if isinstance(source, nn.Module) else source()
    except TypeError as error:
        raise InputError(
            f"`backbone` must be a module, or make one without arguments: {error}."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"`backbone` made a {type(module).__name__}. It must make an nn.Module.")
    return copy.deepcopy(module)


def name_of(module: nn.Module) -> str:
    """For `model.backbone.name`. It is only ever shown and compared."""
    return CUSTOM + type(module).__name__


class CustomBackbone(nn.Module):
    """This gives the last two maps of the user's module. A lone map or a vector serves as both."""

    def __init__(self, source: ModuleSource, size: tuple[int, int]) -> None:
        super().__init__()
        self.trunk = own_copy(source)
        try:
            with torch.no_grad():
                self.channels = [maps.shape[1] for maps in self.eval()(torch.zeros(2, 3, *size))]
        except RuntimeError as error:
            raise InputError(
                f"`backbone` fails on images of {size[0]}×{size[1]}, which model.height and "
                f"model.width set: {error}"
            ) from error
        self.train()

    def early_stages(self) -> tuple[list[nn.Module], tuple[int, ...]]:
        """They are not known."""
        return [], ()

    def forward(self, images: Tensor) -> list[Tensor]:
        found = self.trunk(images.contiguous())
        last = found[-2:] if isinstance(found, list | tuple) and found else [found]
        for each in last:
            if not isinstance(each, Tensor):
                raise InputError(f"`backbone` returned a {type(each).__name__}. {_CONTRACT}")
            if each.ndim not in (2, 4) or each.shape[0] != images.shape[0]:
                raise InputError(f"`backbone` returned the shape {tuple(each.shape)}. {_CONTRACT}")
        return [each if each.ndim == 4 else each[..., None, None] for each in (last[0], last[-1])]
