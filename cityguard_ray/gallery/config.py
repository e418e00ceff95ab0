"""Define a gallery's settings, as `gallery.json` shows them.

Only `CHANGEABLE` and the model can change.
"""

from functools import cache
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cityguard_ray.data.cameras import CameraMap
from cityguard_ray.gallery.links import require_template
from cityguard_ray.privacy.accounting import DEFAULT_DELTA
from cityguard_ray.privacy.checks import require_delta, require_epsilon
from cityguard_ray.privacy.mechanisms import Mechanism, MechanismName, make_mechanism
from cityguard_ray.privacy.scores import ScoreCalibration, without
from cityguard_ray.settings import Settings

IndexSetting = Literal["auto", "exact", "hnsw", "ivf-pq"]
CHANGEABLE = ("shards", "index", "video_url", "retention_days", "log_results", "camera_map")
_OF_A_MODEL = ("fingerprint", "dim", "record_scores")
_mechanism = cache(make_mechanism)


class Policy(Settings):
    """A policy holds the operator's choices for a gallery.

    Attributes:
        mechanism: The noise: "privunit", "gaussian" or "none".
        epsilon: The ε of each track's vector.
        delta: The δ of the Gaussian mechanism.
        query_epsilon: With one, each query is noised and charged too.
        track_budget: The ε that one track may spend. By default, that of one release.
        flow_budget: The ε for the flow counts of any one moment.
        gallery_budget: The ε for all noised queries and embeddings together.
        retention_days: Records that are older are erased.
        shards: Into how many parts a large gallery is split.
        index: How shards search. "auto" goes by their size.
        video_url: A template that links matches to your video.
        log_results: Whether the audit log notes which records each search returned.
    """

    mechanism: MechanismName = "privunit"
    epsilon: float | None = None
    delta: float = DEFAULT_DELTA
    query_epsilon: float | None = None
    track_budget: float | None = None
    flow_budget: float = 10.0
    gallery_budget: float | None = None
    retention_days: float | None = Field(None, gt=0)
    shards: int = Field(2, ge=1, le=256)
    index: IndexSetting = "auto"
    video_url: str | None = Field(None, max_length=2000)
    log_results: bool = False

    @property
    def track_limit(self) -> float | None:
        """Return the ε that one track may spend."""
        return self.track_budget or self.epsilon

    @property
    def release_epsilon(self) -> float | None:
        """Return the ε of a vector that is released to a key."""
        return self.query_epsilon or self.epsilon

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_delta(self.delta)
        if self.video_url:
            require_template(self.video_url)
        for name in ("epsilon", "query_epsilon", "track_budget", "flow_budget", "gallery_budget"):
            if (value := getattr(self, name)) is not None:
                require_epsilon(value, name)
        if self.mechanism == "none" and (self.epsilon or self.query_epsilon or self.track_budget):
            raise ValueError("The mechanism 'none' adds no noise, so leave out every epsilon.")
        if self.mechanism != "none" and self.epsilon is None:
            raise ValueError('Give `epsilon=...`, or `mechanism="none"` for no noise.')
        if self.track_budget and self.epsilon and self.track_budget < self.epsilon:
            raise ValueError("track_budget is below epsilon, so no track could be added. Raise it.")
        return self

    def record_mechanism(self, dim: int) -> Mechanism:
        return _mechanism(self.mechanism, self.epsilon, dim, self.delta)

    def query_mechanism(self, dim: int) -> Mechanism | None:
        if self.query_epsilon is None:
            return None
        return _mechanism(self.mechanism, self.query_epsilon, dim, self.delta)


class GalleryModel(Settings):
    """A gallery describes each of its models so. Vectors of two models cannot be compared."""

    number: int
    fingerprint: str
    dim: int
    record_scores: ScoreCalibration | None = None  # None: the model has no threshold.

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return without(given, "search_scores")

    @property
    def folder(self) -> str:
        """Name the folder of its copy, within the gallery's."""
        return f"model-{self.number}" if self.number else "model"


class GalleryConfig(Settings):
    """These settings hold a gallery's policy and its models, the newest at the top."""

    policy: Policy
    fingerprint: str
    dim: int
    store_url: str | None = None  # By default SQLite, inside the gallery's folder.
    camera_map: CameraMap | None = None
    record_scores: ScoreCalibration | None = None
    model_number: int = 0
    earlier_models: tuple[GalleryModel, ...] = ()  # Each is kept while it has records.

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        """Before format 4, a gallery kept a default rate per comparison, and thresholds for it."""
        if isinstance(given, dict) and "policy" in given:
            given = given | {"policy": without(given["policy"], "false_match_rate")}
        return without(given, "search_scores")

    @property
    def models(self) -> tuple[GalleryModel, ...]:
        """List the models, with the current one first."""
        own = {name: getattr(self, name) for name in _OF_A_MODEL}
        return GalleryModel(number=self.model_number, **own), *self.earlier_models

    def with_models(self, current: GalleryModel, *earlier: GalleryModel) -> Self:
        own = {name: getattr(current, name) for name in _OF_A_MODEL}
        return self.model_copy(
            update=own | {"model_number": current.number, "earlier_models": earlier}
        )

    def protected(self) -> dict[str, Any]:
        """Return all that may not be edited by hand. A database may move, or get a new password."""
        return self.model_dump(mode="json", exclude={"store_url"})
