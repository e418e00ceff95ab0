"""The settings of a training run, and the recipes that ship with the package."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from cityguard_ray.data.imaging.augment import AugmentConfig
from cityguard_ray.data.sampler import SamplerConfig
from cityguard_ray.inference.importing import start_folder
from cityguard_ray.model.downloads import WeightsUnavailableError
from cityguard_ray.model.network import ModelConfig
from cityguard_ray.model.precision import Precision
from cityguard_ray.progress import OnProgress, Progress, silent
from cityguard_ray.runtime.capacity import Device
from cityguard_ray.settings import Settings, flatten
from cityguard_ray.training.calibration.labelled import CalibrationConfig
from cityguard_ray.training.private import PrivateConfig
from cityguard_ray.training.recipe_files import recipe_folder, recipe_layers
from cityguard_ray.training.step.hardening import AttackConfig
from cityguard_ray.training.step.objective import LossConfig
from cityguard_ray.training.step.optimizer import OptimizerConfig

RECIPES = recipe_folder("training")


class TrainConfig(Settings):
    """These settings control `train`. `load_config` reads them from a recipe."""

    start: str | None = Field(
        None, description="A listed model to train on from, in place of `model`"
    )
    model: ModelConfig = ModelConfig()
    sampler: SamplerConfig = SamplerConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    private: PrivateConfig = PrivateConfig()
    epochs: int = Field(120, ge=0, description="0 only calibrates")
    blend: float = Field(1.0, gt=0, le=1, description="Share of training's change that is kept")
    adversarial: float = Field(0.0, ge=0, le=1, description="Share of each batch that is attacked")
    attack: AttackConfig = AttackConfig()
    validation: float = Field(0.1, ge=0, lt=1, description="Share of people to hold out")
    validate_every: int = Field(1, ge=1, description="Epochs")
    fold: int = Field(1, ge=1, le=10, description="For data sets with ten train/test splits")
    seed: int = Field(0, ge=0, lt=2**31)
    workers: int = Field(1, ge=1)
    device: Device = Field("auto", description="auto takes GPUs if the cluster can have any")
    precision: Precision = "auto"
    winograd: bool = Field(False, description="Faster 3x3 convolutions on a CPU in float32")
    compile: bool = Field(False, description="torch.compile the backbone; needs a C++ compiler")
    cache_mb: int = Field(2048, ge=0, description="Of decoded images, per worker")
    max_failures: int = Field(2, ge=0, description="Lost workers to recover from")


def load_config(
    recipe: str | None = None,
    file: Path | str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> TrainConfig:
    """Make the settings of `train` from a recipe, then a file, and then overrides.

    Args:
        recipe: The name of a recipe that ships with the package.
        file: A YAML file of settings. It may name its own base with `recipe: NAME`.
        overrides: Settings, nested or by their dotted names.

    Returns:
        The checked settings.

    Raises:
        InputError: The recipe or a setting is unknown, or a value is outside its limits.
    """
    return TrainConfig.from_layers(*recipe_layers(RECIPES, recipe, file), overrides or {})


def default_config(
    overrides: Mapping[str, Any],
    has_start: bool,
    on_progress: OnProgress = silent,
    varied: Sequence[str] = (),
) -> TrainConfig:
    """Return `accurate`, or `cpu` if a set or `varied` name shapes a model, or without a start."""
    names = (*dict(flatten(overrides)), *varied)
    if any(name.startswith(("model.", "private.")) for name in names):
        return load_config("cpu", None, overrides)
    config = load_config("accurate", None, overrides)
    try:
        if config.start and not has_start:
            start_folder(config.start)
    except WeightsUnavailableError as error:
        on_progress(Progress(f"Warning: {error} This run takes the far less accurate cpu recipe."))
        return load_config("cpu", None, overrides)
    return config
