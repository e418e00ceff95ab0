"""`model.json`: everything about a model that is not a tensor."""

from typing import Literal

from pydantic import Field

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.model.network import ModelConfig
from cityguard_ray.model.site import Adaptation
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.settings import Settings


class Source(Settings):
    """A data set that the model was trained on."""

    name: str
    layout: str
    fold: int = 1


class ScoreHistogram(Settings):
    """Cosines of held-out pairs, in equal bins over [-1, 1]. It holds nobody's vector."""

    same: list[int]
    different: list[int]


class TrainingPrivacy(Settings):
    epsilon: float
    delta: float
    unit: Literal["identity"] = "identity"
    noise_multiplier: float
    sample_rate: float
    steps: int


class ModelCard(Settings):
    model: ModelConfig
    cameras: tuple[str, ...] = ()
    camera_map: CameraMap | None = None
    sources: tuple[Source, ...] = ()
    adaptations: tuple[Adaptation, ...] = ()  # The last is the site that it is now fitted to.
    transit: TransitPrior | None = None
    scores: dict[int, ScoreHistogram] = Field(default_factory=dict)  # By dimension.
    privacy: TrainingPrivacy | None = None  # None: training gave no formal guarantee.
