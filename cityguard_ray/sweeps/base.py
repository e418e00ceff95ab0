"""Choose the settings that a sweep's trials start from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cityguard_ray.adaptation.config import AdaptConfig, load_adapt_config
from cityguard_ray.model.folder import load_model
from cityguard_ray.progress import OnProgress, silent
from cityguard_ray.sweeps.space import Space
from cityguard_ray.training.config import TrainConfig, default_config, load_config
from cityguard_ray.training.runs.run_folder import config_of_model


def base_config(
    space: Space,
    recipe: str | None,
    file: Path | None,
    overrides: Mapping[str, Any],
    start_from: Path | None,
    on_progress: OnProgress = silent,
) -> TrainConfig | AdaptConfig:
    """Take a named recipe or file, or else the start's own settings, or else `train`'s default."""
    recipe = recipe or space.options.recipe
    if space.options.job == "adapt":
        return load_adapt_config(recipe, file, space.settings | dict(overrides))
    changes = space.fixed() | dict(overrides)
    if recipe or file:
        return load_config(recipe, file, changes)
    if start_from and not load_model(start_from).card.imported:
        return config_of_model(start_from).updated(changes)
    varied = () if start_from else space.names
    return default_config(changes, start_from is not None, on_progress, varied)
