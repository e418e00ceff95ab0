"""Augment whole batches for training, on whichever device holds them."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from cityguard_ray.settings import Settings


class AugmentConfig(Settings):
    flip: float = Field(0.5, ge=0, le=1, description="Probability of a mirror image")
    shift: float = Field(0.08, ge=0, le=0.5, description="Largest shift, as a share of the width")
    zoom: float = Field(0.0, ge=0, le=0.5, description="Largest change of scale")
    jitter: float = Field(0.0, ge=0, le=1, description="Largest change of brightness and contrast")
    erase: float = Field(0.5, ge=0, le=1, description="Probability of random erasing")


def to_images(pixels: Tensor) -> Tensor:
    """Turn uint8 (B, H, W, 3) into float (B, 3, H, W) in [0, 1], which stays channels-last."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def augment(images: Tensor, config: AugmentConfig) -> Tensor:
    """Draw from torch's global generator, which the loop seeds for each epoch and worker."""
    images = _move(images, config)
    if config.jitter:
        brightness, contrast = (1 + config.jitter * _signed(images, 2)).T[..., None, None, None]
        mean = images.mean(dim=(1, 2, 3), keepdim=True)
        images = ((images - mean) * contrast + mean).mul_(brightness).clamp_(0, 1)
    if config.erase:
        images = erase(images, config.erase)
    return images.contiguous(memory_format=torch.channels_last)


def erase(images: Tensor, probability: float, generator: torch.Generator | None = None) -> Tensor:
    """Paint a grey rectangle over 3% to 38% of the image."""
    count, _, height, width = images.shape
    source = generator.device if generator else images.device
    draws = torch.rand(5, count, 1, generator=generator, device=source).to(images.device)

    def band(length: int, extent: Tensor, place: Tensor) -> Tensor:
        position = torch.arange(length, device=images.device) / length
        start = place * (1 - extent)
        return (position >= start) & (position < start + extent)

    rows = band(height, 0.125 + 0.375 * draws[0], draws[1]) & (draws[4] < probability)
    columns = band(width, 0.25 + 0.5 * draws[2], draws[3])
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0.45)


def _move(images: Tensor, config: AugmentConfig) -> Tensor:
    count, _, height, width = images.shape
    mirror = torch.where(torch.rand(count, device=images.device) < config.flip, -1.0, 1.0)
    scale = 1 + config.zoom * _signed(images, 1)[:, 0]
    pixels = (config.shift * width * _signed(images, 2)).round()  # Whole pixels stay sharp.
    if not (config.shift or config.zoom):  # Resampling would cost more than a frozen stage does.
        return images.flip(3).where(mirror[:, None, None, None] < 0, images)
    theta = images.new_zeros(count, 2, 3)
    theta[:, 0, 0], theta[:, 1, 1] = mirror * scale, scale
    theta[:, 0, 2], theta[:, 1, 2] = 2 * pixels[:, 0] / width, 2 * pixels[:, 1] / height
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _signed(images: Tensor, columns: int) -> Tensor:
    return 2 * torch.rand(len(images), columns, device=images.device) - 1
