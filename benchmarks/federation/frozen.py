"""What frozen layers make of an image is the same in every run, and so is computed once.

That is most of OSNet's work, and all of the image tower's. The results are unchanged.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor, nn

from cityguard_ray.federated.methods.towers import StandInTowers
from cityguard_ray.model.backbones.osnet import OSNet

_FRONT, _BACK = ("conv1", "conv2", "pool2", "conv3", "pool3"), ("conv4", "conv5")
_MOST_IMAGES = 100_000  # Of 25 kB each at 256x128, or twice that in float32.


class Memory:
    """A function's result for each image, which is known by every fourth row and column."""

    def __init__(self) -> None:
        self.results: dict[tuple[bool, bytes], Tensor] = {}

    def __call__(self, function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        samples = images[:, :, ::4, ::4].contiguous().cpu().numpy()
        half = torch.is_autocast_enabled(images.device.type)
        keys = [(half, hashlib.sha1(sample).digest()) for sample in samples]
        if len(self.results) > _MOST_IMAGES:
            self.results.clear()
        if new := {key: row for row, key in enumerate(keys) if key not in self.results}:
            with torch.no_grad():
                self.results.update(zip(new, function(images[list(new.values())]), strict=True))
        return torch.stack([self.results[key] for key in keys])


@contextmanager
def remembering(start: nn.Module, fronts: Memory, towers: Memory) -> Iterator[None]:
    """Within the block, for every OSNet whose front is still that of the trunk `start`."""
    forward, see = OSNet.forward, StandInTowers._see
    first = _fixed_values(_front(start).requires_grad_(False).eval())

    def forward_from_memory(trunk: OSNet, images: Tensor) -> list[Tensor]:
        front = _front(trunk)
        values = None if images.requires_grad else _fixed_values(front)
        if values is None or not torch.equal(values, first):
            return forward(trunk, images)
        maps = fronts(front, images).contiguous(memory_format=torch.channels_last)
        return [maps, nn.Sequential(*map(trunk.get_submodule, _BACK))(maps)]

    def see_from_memory(own: StandInTowers, images: Tensor) -> Tensor:
        return towers(lambda new: see(own, new), images)

    with (
        patch.object(OSNet, "forward", forward_from_memory),
        patch.object(StandInTowers, "_see", see_from_memory),
    ):
        yield


def _front(trunk: nn.Module) -> nn.Sequential:
    return nn.Sequential(*map(trunk.get_submodule, _FRONT))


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
