"""The card, `model.json`, holds everything about a model that is not a tensor."""

from typing import Literal

from pydantic import Field

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.model.network import ModelConfig
from cityguard_ray.model.site import Adaptation
from cityguard_ray.model.transit import TransitPrior
from cityguard_ray.settings import Settings


class Source(Settings):
    """A source is a data set that the model was trained on."""

    name: str
    layout: str
    fold: int = 1


class Origin(Settings):
    """The origin names the weights that the model began with.

    Their terms hold for all that is made from them.
    """

    source: str  # An address, or a file's name.
    sha256: str | None = None
    trained_on: str | None = None
    terms: str | None = None


class ScoreHistogram(Settings):
    """Held-out pairs' cosines are counted in equal bins over [-1, 1]. Nobody's vector is kept."""

    same: list[int]
    different: list[int]
    tracks: "ScoreHistogram | None" = None  # Of whole tracks on both sides, as flows compare them.


class TrainingPrivacy(Settings):
    epsilon: float
    delta: float
    unit: Literal["identity"] = "identity"
    noise_multiplier: float
    sample_rate: float
    steps: int


class ModelCard(Settings):
    """A card says where a model comes from, whose data it has seen and how it scores."""

    model: ModelConfig
    cameras: tuple[str, ...] = ()
    camera_map: CameraMap | None = None
    origin: Origin | None = None  # None: random weights, or the card is older than this field.
    sources: tuple[Source, ...] = ()
    earlier_adaptations: tuple[Adaptation, ...] = ()  # Of the model that `train --from` took.
    adaptations: tuple[Adaptation, ...] = ()  # The last is the site that it is now fitted to.
    transit: TransitPrior | None = None
    scores: dict[int, ScoreHistogram] = Field(default_factory=dict)  # By dimension.
    privacy: TrainingPrivacy | None = None  # None: training gave no formal guarantee.

    @property
    def imported(self) -> bool:
        """Tell whether somebody else trained it, so that it has no run and no recipe."""
        return self.origin is not None and not self.sources
