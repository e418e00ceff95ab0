"""Define the settings of `adapt`, and load them from its recipes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from cityguard_ray.data.imaging.augment import AugmentConfig
from cityguard_ray.model.precision import Precision
from cityguard_ray.runtime.capacity import Device
from cityguard_ray.settings import Settings
from cityguard_ray.training.recipe_files import recipe_folder, recipe_layers

RECIPES = recipe_folder("adaptation")


class SelfTrainingConfig(Settings):
    lr: float = Field(2e-3, gt=0, description="Peak rate, for a tensor whose values are near 0.1")
    steps: int = Field(50, ge=1, description="Per epoch; fewer where that is more than one pass")
    people: int = Field(32, ge=2, description="Per step and worker, with two images each")
    temperature: float = Field(0.07, ge=0.02)
    remembered: int = Field(5, ge=2, le=32, description="Latest features kept of each track")
    least_chance: float = Field(0.3, gt=0, lt=1, description="Of a pair that is trained on")
    freeze_early: bool = Field(True, description="Leave the stem and the first stage as they are")
    blend: float | None = Field(
        None, gt=0, le=1, description="Share of the change that is kept. Default: by the site"
    )
    held_out: float = Field(0.15, gt=0, le=0.5, description="Share of people kept for the check")
    max_tracks: int = Field(6000, ge=16, description="A larger site trains on a sample")
    augment: AugmentConfig = AugmentConfig(zoom=0.1, jitter=0.1, erase=0.3)


class AdaptConfig(Settings):
    """These settings control `adapt`. `load_adapt_config` reads them from a recipe."""

    epochs: int | None = Field(
        None, ge=0, description="Of self-training; 0 is the linear fit. Default: by the site"
    )
    frames: int = Field(16, ge=1, le=128, description="At most this many of each track are read")
    whitening: float = Field(0.2, ge=0, lt=1, description="Its strength; 0 leaves it out")
    release_dims: tuple[int, ...] = (8, 16, 24, 32, 48, 64, 96, 128)
    release_steps: int = Field(100, ge=0, description="Of each projection head, under noise")
    self_training: SelfTrainingConfig = SelfTrainingConfig()
    fold: int = Field(1, ge=1, le=10, description="For data sets with ten train/test splits")
    seed: int = Field(0, ge=0, lt=2**31)
    workers: int = Field(1, ge=1)
    device: Device = Field("auto", description="auto takes GPUs if the cluster can have any")
    precision: Precision = "auto"
    cache_mb: int = Field(4096, ge=0, description="Of decoded images, per worker")
    max_failures: int = Field(2, ge=0, description="Lost workers to recover from")

    @property
    def encoder_device(self) -> Device:
        """Name the device that embeds on this machine, which need not have the workers' GPU."""
        return "cpu" if self.device == "cpu" else "auto"


def load_adapt_config(
    recipe: str | None = None,
    file: Path | str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> AdaptConfig:
    """Make the settings of `adapt` from a recipe, then a file, and then overrides.

    Args:
        recipe: The name of a recipe that ships with the package.
        file: A YAML file of settings. It may name its own base with `recipe: NAME`.
        overrides: Settings, nested or by their dotted names.

    Returns:
        The checked settings.

    Raises:
        InputError: The recipe or a setting is unknown, or a value is outside its limits.
    """
    return AdaptConfig.from_layers(*recipe_layers(RECIPES, recipe, file), overrides or {})
