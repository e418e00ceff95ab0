"""Adversarial training attacks part of each batch before the step sees it."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from cityguard_ray.evaluation.robustness import attack
from cityguard_ray.model.precision import autocast
from cityguard_ray.settings import Settings
from cityguard_ray.training.step.objective import Batch, Learner


class AttackConfig(Settings):
    radius: float = Field(4.0, gt=0, le=64, description="Largest change of a pixel, out of 255")
    ramp: float = Field(0.0, ge=0, le=1, description="Share of all steps over which it grows to it")
    steps: int = Field(1, ge=1, le=100, description="One is FGSM, and more are PGD")


def attacked(
    learner: Learner, batch: Batch, share: float, config: AttackConfig, done: float
) -> Batch:
    """Attack from a random start (Wong et al., 2020), away from each identity's prototype.

    `done` is the share of all steps that are taken.
    """
    images, network = batch.images.clone(), learner.network.eval()
    chosen = torch.randperm(len(images), device=images.device)[: max(1, round(share * len(images)))]

    def embed(moved: Tensor) -> Tensor:
        with autocast(moved.device, learner.dtype):
            maps = network.backbone(moved)
        return network.head([scale.float() for scale in maps], batch.bias[chosen])

    images[chosen] = attack(
        embed,
        images[chosen],
        learner.prototypes.detach()[batch.labels[chosen]],
        config.steps,
        config.radius / 255 * (done / config.ramp if done < config.ramp else 1),
        random_start=True,
    )
    network.train()
    return replace(batch, images=images)
