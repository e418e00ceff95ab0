"""Learn camera-invariant semantic anchors (CO-EVO Eq. 1-4), and align to them (Eq. 9)."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.sampler import IdentitySampler, SamplerConfig
from cityguard_ray.federated.methods.towers import TowerConfig
from cityguard_ray.settings import Settings

TextTower = Callable[[Tensor], Tensor]
_PROMPT_STD = 0.02
_PROMPTS_AT_ONCE = 256


class AnchorConfig(Settings):
    towers: TowerConfig = TowerConfig()
    tokens: int = Field(4, ge=1, le=32, description="L, learned for each identity")
    epochs: int = Field(120, ge=1, description="Of prompt learning")
    lr: float = Field(3.5e-4, gt=0)
    sampler: SamplerConfig = SamplerConfig()
    temperature: float = Field(0.07, gt=0)
    consistency: float = Field(0.1, ge=0, description="Weight of Eq. 3")
    weight: float = Field(1.0, ge=0, description="Of Eq. 9 in the local objective")
    dynamic: bool = Field(False, description="Refit the prompts to the model before each round")


def similarity_logits(features: Tensor, texts: Tensor, temperature: float) -> Tensor:
    """Turn (B, D) and (Y, D) into cosines over the temperature, (B, Y)."""
    return F.normalize(features) @ F.normalize(texts).T / temperature


def image_to_text_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute Eq. 1, summed over images. The columns are the batch's distinct identities."""
    return F.cross_entropy(logits, labels, reduction="sum")


def text_to_image_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute Eq. 2, summed over identities."""
    own = F.one_hot(labels, logits.shape[1])
    return -((logits.log_softmax(dim=0) * own).sum(dim=0) / own.sum(dim=0)).sum()


def cross_camera_loss(logits: Tensor, labels: Tensor, cameras: Tensor) -> Tensor:
    """Compute Eq. 3 over ordered pairs. On cosines, which hardly differ, it would do nothing."""
    own = logits.gather(1, labels[:, None])
    pairs = (labels[:, None] == labels) & (cameras[:, None] != cameras)
    return ((own - own.T).square() * pairs).sum()


def alignment_loss(features: Tensor, anchors: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Compute Eq. 9, averaged over images.

    `anchors` has a row for each of the site's identities.
    """
    return F.cross_entropy(similarity_logits(features, anchors, temperature), labels)


def first_prompts(people: int, width: int, tokens: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return _PROMPT_STD * torch.randn(people, tokens, width, generator=generator)


def learn_prompts(
    prompts: Tensor,
    read: TextTower,
    features: Tensor,
    manifest: Manifest,
    config: AnchorConfig,
    seed: int,
    epochs: Iterable[int],
) -> tuple[Tensor, Tensor]:
    """Fit (people, L, width) `prompts` to the images' fixed `features`.

    Returns the new prompts and their anchors (Eq. 4), which have unit length.
    """
    prompts = prompts.to(features.device, copy=True).requires_grad_()
    optimizer = torch.optim.Adam([prompts], config.lr, fused=True)
    sampler = IdentitySampler(manifest, config.sampler, seed)
    identities, cameras = (
        torch.tensor(manifest.codes(column), device=features.device)
        for column in ("identity", "camera")
    )

    def loss(rows: np.ndarray) -> Tensor:
        people, labels = identities[rows].unique(return_inverse=True)
        logits = similarity_logits(features[rows], read(prompts[people]), config.temperature)
        contrast = image_to_text_loss(logits, labels) + text_to_image_loss(logits, labels)
        return contrast + config.consistency * cross_camera_loss(logits, labels, cameras[rows])

    for epoch in epochs:
        for rows in sampler.epoch(epoch):
            optimizer.zero_grad()
            loss(rows).backward()
            optimizer.step()
    prompts = prompts.detach()
    return prompts, F.normalize(torch.cat([read(part) for part in prompts.split(_PROMPTS_AT_ONCE)]))
