"""Define the settings of a federation, and load them from its recipes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cityguard_ray.federated.aggregation import AggregationConfig
from cityguard_ray.federated.methods.anchors import AnchorConfig
from cityguard_ray.federated.methods.styles import StyleConfig
from cityguard_ray.federated.site import CameraConfig, CapConfig
from cityguard_ray.settings import Settings
from cityguard_ray.training.config import TrainConfig
from cityguard_ray.training.recipe_files import recipe_folder, recipe_layers

RECIPES = recipe_folder("federated")

MethodName = Literal[
    "co-evo",
    "anchors",
    "styles",
    "fedpav",
    "fedprox",
    "scaffold",
    "moon",
    "mixstyle",
    "crossstyle",
    "fedreid",
    "snr",
    "dacs",
    "sscu",
    "alone",
    "pooled",
]


class BaselineConfig(Settings):
    fedprox_mu: float = Field(0.01, ge=0)
    moon_mu: float = Field(1.0, ge=0)
    moon_temperature: float = Field(0.5, gt=0)
    mixstyle_probability: float = Field(0.5, ge=0, le=1)
    mixstyle_alpha: float = Field(0.1, gt=0)
    fedreid_temperature: float = Field(3.0, gt=0)
    snr_weight: float = Field(0.1, ge=0)
    dacs_diversity: float = Field(1.0, ge=0)
    sscu_momentum: float = Field(0.5, gt=0, le=1, description="Share of a prototype that stays")
    sscu_temperature: float = Field(0.07, gt=0)


class PairingConfig(Settings):
    """These settings are for a site without labels."""

    every: int = Field(2, ge=1, description="Rounds after which its tracks are paired again")
    frames: int = Field(8, ge=1, le=128, description="At most this many of each track are read")
    max_tracks: int = Field(6000, ge=16, description="A larger site trains on a sample")


class OwnModelConfig(Settings):
    """These settings say how each site makes its own model from the final shared one."""

    enabled: bool = True
    epochs: int = Field(0, ge=0, description="On the site's data alone, before the fit")
    compare: bool = Field(True, description="Also train alone for as long, and report on both")
    mix: float = Field(0.0, ge=0, lt=1, description="Share of those weights in the federated model")


class FederationConfig(TrainConfig):
    """These settings control `federate`. Those of `TrainConfig` set up each site's loop."""

    method: MethodName = "co-evo"
    protocol: Literal["I", "II", "III"] | None = None
    rounds: int = Field(60, ge=1)
    epochs: int = Field(1, ge=1, description="At each site, in each round")
    validate_every: int = Field(1, ge=1, description="Rounds")
    quorum: int | None = Field(None, ge=1, description="Sites that a round needs; default most")
    timeout: float = Field(3600, gt=0, description="Seconds that a site has for a round")
    frozen_statistics: bool = Field(False, description="Frozen BatchNorms keep their statistics")
    anchors: AnchorConfig = AnchorConfig()
    styles: StyleConfig = StyleConfig()
    baselines: BaselineConfig = BaselineConfig()
    cameras: CameraConfig = CameraConfig()
    cap: CapConfig = CapConfig()
    aggregation: AggregationConfig = AggregationConfig()
    pairing: PairingConfig = PairingConfig()
    own: OwnModelConfig = OwnModelConfig()

    @property
    def anchored(self) -> bool:
        return self.method in ("co-evo", "anchors")

    @property
    def restyled(self) -> bool:
        return self.method in ("co-evo", "styles")

    @property
    def batch_size(self) -> int:
        return self.sampler.identities * self.sampler.images

    def steps(self, images: int) -> int:
        """Return about how many a site of this size takes in an epoch."""
        return self.sampler.steps or math.ceil(images / self.batch_size)

    def needed(self, sites: int) -> int:
        return max(min(self.quorum or sites // 2 + 1, sites), 2 * self.aggregation.trim + 1)

    @model_validator(mode="after")
    def _refuse_what_cannot_be_federated(self) -> Self:
        refusals = {
            "Each site is one worker. Leave out workers.": self.workers > 1,
            "A federation's weights cannot be private. Leave out private.epsilon, or "
            'train at one site with `recipe="private"`.': self.private.epsilon is not None,
            "A shared model knows no site's cameras. Turn off model.camera_attention.enabled and "
            "calibration.per_camera.": (
                self.model.camera_attention.enabled or self.calibration.per_camera
            ),
            f"{self.method} has no style bank. Leave out styles.epsilon.": (
                self.styles.epsilon is not None and not self.restyled
            ),
            "SSCU judges each round on held-out people. Set validation above 0.": (
                self.method == "sscu" and not self.validation
            ),
            "A private bank needs true camera labels. Leave out cameras.noise.": (
                self.styles.epsilon is not None and self.cameras.noise
            ),
        }
        for remedy, applies in refusals.items():
            if applies:
                raise ValueError(remedy)
        return self


def load_federation_config(
    recipe: str | None = None,
    file: Path | str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> FederationConfig:
    """Make the settings of `federate` from a recipe, then a file, and then overrides.

    Args:
        recipe: The name of a recipe that ships with the package.
        file: A YAML file of settings. It may name its own base with `recipe: NAME`.
        overrides: Settings, nested or by their dotted names.

    Returns:
        The checked settings.

    Raises:
        InputError: The recipe or a setting is unknown, or a value is outside its limits.
    """
    return FederationConfig.from_layers(*recipe_layers(RECIPES, recipe, file), overrides or {})
