"""MixStyle and CrossStyle move styles between the images of one batch."""

import torch
from torch import Tensor, nn

from cityguard_ray.errors import InputError
from cityguard_ray.federated.config import FederationConfig
from cityguard_ray.federated.methods.averaging import FedPav
from cityguard_ray.model.network import ReidNetwork

_LEAST_SIDE = 0.3  # Of a rectangle, as a share of the image's.


class MixStyle(FedPav):
    """The early stages mix the feature statistics of random pairs of images (Zhou et al., 2021)."""

    def __init__(self, network: ReidNetwork, config: FederationConfig) -> None:
        super().__init__(network, config)
        stages, self._axes = network.backbone.early_stages()
        if not stages:
            raise InputError("MixStyle needs a built-in backbone. Set model.backbone.name to one.")
        for stage in stages:
            stage.register_forward_hook(self._mix)

    def _mix(self, stage: nn.Module, _: object, maps: Tensor) -> Tensor:
        config = self.config.baselines
        if not stage.training or torch.rand(()) >= config.mixstyle_probability:
            return maps
        variance, mean = torch.var_mean(maps.detach().float(), self._axes, keepdim=True)
        std = (variance + 1e-6).sqrt()
        shares = torch.distributions.Beta(config.mixstyle_alpha, config.mixstyle_alpha)
        other_share = shares.sample([len(maps)] + [1] * (maps.ndim - 1)).to(maps.device)
        others = torch.randperm(len(maps))
        mixed_mean, mixed_std = (own.lerp(own[others], other_share) for own in (mean, std))
        return ((maps - mean) * (mixed_std / std) + mixed_mean).to(maps.dtype)


class CrossStyle(FedPav):
    """A rectangle of each image takes the colours of one in another image (Tang et al., 2021)."""

    def views(self, images: Tensor) -> list[Tensor]:
        others = images.roll(int(torch.randint(1, len(images), ())), dims=0)
        return [cross_style(images, rectangles(images), others, rectangles(images))]


def rectangles(images: Tensor) -> Tensor:
    """Return a random Boolean mask (B, 1, H, W) for each image."""

    def band(length: int) -> Tensor:
        extents = torch.randint(round(_LEAST_SIDE * length), length + 1, (len(images), 1))
        starts = (torch.rand(len(images), 1) * (length - extents + 1)).long()
        places = torch.arange(length)
        return ((places >= starts) & (places < starts + extents)).to(images.device)

    return band(images.shape[2])[:, None, :, None] & band(images.shape[3])[:, None, None, :]


def cross_style(images: Tensor, inside: Tensor, others: Tensor, theirs: Tensor) -> Tensor:
    """Give each image, `inside` its mask, the means and deviations of another within `theirs`."""

    def statistics(pixels: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        shares = mask / mask.sum(dim=(2, 3), keepdim=True)
        mean = (pixels * shares).sum(dim=(2, 3), keepdim=True)
        return mean, (((pixels - mean).square() * shares).sum((2, 3), keepdim=True) + 1e-6).sqrt()

    (own_mean, own_std), (mean, std) = statistics(images, inside), statistics(others, theirs)
    return ((images - own_mean) * (std / own_std) + mean).clamp(0, 1).where(inside, images)
