"""Restyle images from every site's statistics (CO-EVO's style diversification, Eq. 5-6).

A style is six numbers: the mean and the standard deviation of each channel, in [0, 1] RGB.
"""

import math
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from cityguard_ray.privacy.accounting import DEFAULT_DELTA, calibrate_sigma
from cityguard_ray.privacy.checks import require_delta, require_epsilon
from cityguard_ray.privacy.randomness import SYSTEM, Randomness
from cityguard_ray.settings import Settings

NEUTRAL = np.array([0.4] * 3 + [0.2] * 3)  # Public: it depends on no site's data.
_LOWEST, _HIGHEST = np.repeat([0.0, 0.02], 3), np.repeat([1.0, 0.5], 3)
LEAST_PEOPLE = 5  # The template of a camera that saw fewer would show what they wore.
_RANDOM_STYLES = 256
_LEAST_COUNT = 4  # Standard deviations of its noise. Smaller counts shrink a template to NEUTRAL.


class StyleConfig(Settings):
    bank: Literal["global", "local", "random"] = "global"
    epsilon: float | None = Field(None, description="Per person; makes the templates private")
    delta: float = DEFAULT_DELTA
    clip: float = Field(0.25, gt=0, description="Bound on a person's distance from a neutral style")

    @model_validator(mode="after")
    def _check_privacy(self) -> Self:
        require_delta(self.delta)
        if self.epsilon is not None:
            require_epsilon(self.epsilon, "styles.epsilon")
            if self.bank != "global":
                raise ValueError("Only the global bank is shared. Leave out styles.epsilon.")
        return self


def styles_of(images: Tensor) -> Tensor:
    """Reduce images (B, 3, H, W) to styles (B, 6)."""
    return torch.cat([images.mean(dim=(2, 3)), images.std(dim=(2, 3), correction=0)], dim=1)


def restyle(images: Tensor, styles: Tensor) -> Tensor:
    """Give each of (B, 3, H, W) its row of (B, 6), and clamp to valid colours (Eq. 6)."""
    own_mean, own_std = styles_of(images)[..., None, None].chunk(2, dim=1)
    mean, std = styles[..., None, None].chunk(2, dim=1)
    return ((images - own_mean) * (std / (own_std.square() + 1e-6).sqrt()) + mean).clamp_(0, 1)


def camera_templates(styles: np.ndarray, cameras: np.ndarray) -> np.ndarray:
    """Average the images' (n, 6) styles into one row for each camera (Eq. 5)."""
    return np.stack([styles[cameras == camera].mean(axis=0) for camera in np.unique(cameras)])


def shared_templates(styles: np.ndarray, cameras: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return the templates that may leave a site without noise: those of enough people."""
    seen = np.array([len(set(people[cameras == camera])) for camera in np.unique(cameras)])
    return camera_templates(styles, cameras)[seen >= LEAST_PEOPLE]


def random_templates(seed: int) -> np.ndarray:
    """Return the ablation's bank, which knows nothing of any camera."""
    spread = np.random.default_rng(seed).uniform(-0.5, 0.5, (_RANDOM_STYLES, 6))
    return NEUTRAL * (1 + spread)


def private_templates(
    styles: np.ndarray,
    cameras: np.ndarray,
    people: np.ndarray,
    config: StyleConfig,
    rng: Randomness = SYSTEM,
) -> np.ndarray:
    """Return templates that are together (ε, δ)-private for one person, with all of their images.

    Neighbouring sites train on the same people but one. The list of cameras is public, and
    nothing else that a client sends is covered.
    """
    assert config.epsilon is not None
    totals = bounded_totals(styles, cameras, people, config.clip)
    sigma = calibrate_sigma(config.epsilon, config.delta, math.sqrt(2) * config.clip)
    sums, counts = np.hsplit(totals + sigma * rng.standard_normal(totals.shape), [6])
    offsets = config.clip * sums / np.maximum(counts, _LEAST_COUNT * sigma)
    return np.clip(NEUTRAL + offsets, _LOWEST, _HIGHEST)


def bounded_totals(
    styles: np.ndarray, cameras: np.ndarray, people: np.ndarray, clip: float
) -> np.ndarray:
    """Sum people's offsets from NEUTRAL by camera, and append `clip` times their number.

    Offsets are clipped, and somebody in k cameras weighs 1/√k in each. So one person moves the
    whole (cameras, 7) table by at most √2 `clip`.
    """
    names, rows = np.unique(cameras, return_inverse=True)
    totals = np.zeros((len(names), 7))
    for person in np.unique(people):
        own = people == person
        offsets = camera_templates(styles[own], rows[own]) - NEUTRAL
        offsets *= clip / np.maximum(clip, np.linalg.norm(offsets, axis=1, keepdims=True))
        share = np.column_stack([offsets, np.full(len(offsets), clip)]) / math.sqrt(len(offsets))
        totals[np.unique(rows[own])] += share
    return totals
