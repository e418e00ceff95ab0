"""What frozen layers make of an image is the same in every run, and so is computed once.

That is half or more of OSNet's forward pass, and all of the image tower's.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain
from unittest.mock import patch

import torch
from torch import Tensor, nn

from cityguard_ray.federated.methods.towers import StandInTowers
from cityguard_ray.model.backbones.osnet import OSNet

_DEPTHS = 3, 2  # Of the frozen fronts that are looked for, in stages.
_MOST_BYTES = 3 << 30


class Memory:
    """A function's result for each image, which is known by every fourth row and column."""

    def __init__(self) -> None:
        self.results: dict[Hashable, Tensor] = {}
        self._bytes = 0

    def __call__(self, function: Callable[[Tensor], Tensor], images: Tensor, name: str) -> Tensor:
        samples = images[:, :, ::4, ::4].contiguous().cpu().numpy()
        half = torch.is_autocast_enabled(images.device.type)
        keys = [(name, half, hashlib.sha1(sample).digest()) for sample in samples]
        if self._bytes > _MOST_BYTES:
            self.results, self._bytes = {}, 0
        if new := {key: row for row, key in enumerate(keys) if key not in self.results}:
            with torch.no_grad():
                found = function(images[list(new.values())])
            self.results.update(zip(new, found, strict=True))
            self._bytes += found.nbytes
        return torch.stack([self.results[key] for key in keys])


@contextmanager
def remembering(start: OSNet, fronts: Memory, towers: Memory) -> Iterator[None]:
    """Within the block, for every OSNet whose first stages are still those of the trunk `start`."""
    forward, see = OSNet.forward, StandInTowers._see
    start.requires_grad_(False).eval()
    first = {depth: _fixed_values(_stages(start, 0, depth)) for depth in _DEPTHS}

    def forward_from_memory(trunk: OSNet, images: Tensor) -> list[Tensor]:
        for depth, known in first.items():
            front = _stages(trunk, 0, depth)
            values = None if images.requires_grad else _fixed_values(front)
            if values is not None and known is not None and torch.equal(values, known):
                maps = fronts(front, images, f"{depth} stages")
                maps = _stages(trunk, depth, 3)(maps.contiguous(memory_format=torch.channels_last))
                return [maps, _stages(trunk, 3, 4)(maps)]
        return forward(trunk, images)

    def see_from_memory(own: StandInTowers, images: Tensor) -> Tensor:
        return towers(lambda new: see(own, new), images, "tower")

    with (
        patch.object(OSNet, "forward", forward_from_memory),
        patch.object(StandInTowers, "_see", see_from_memory),
    ):
        yield


def _stages(trunk: OSNet, first: int, end: int) -> nn.Sequential:
    return nn.Sequential(*map(trunk.get_submodule, chain(*trunk.stages[first:end])))


def _fixed_values(front: nn.Module) -> Tensor | None:
    """Its weights and statistics. None if it learns, reads the whole batch, or is hooked into."""
    values = []
    for module in front.modules():
        own = [*module._parameters.values(), *module._buffers.values()]
        own = [each for each in own if each is not None and each.ndim]
        learns = torch.is_grad_enabled() and any(each.requires_grad for each in own)
        by_batch = module.training and isinstance(module, nn.BatchNorm2d)
        if learns or by_batch or module._forward_hooks:
            return None
        values += [each.detach().flatten() for each in own]
    return torch.cat(values).cpu()
