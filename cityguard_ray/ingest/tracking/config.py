"""Define the settings of tracking.

The defaults were chosen on the first half of PETS.
"""

from pydantic import Field

from cityguard_ray.errors import InputError
from cityguard_ray.ingest.detection.detector import DEFAULT_DETECTOR
from cityguard_ray.settings import Settings

DETECTOR_INTERVAL = 0.3
MAX_INTERVAL = 1.0  # In longer, a walker moves too far to be followed.


class TrackingConfig(Settings):
    """These settings control how people are found and followed."""

    detector: str = Field(DEFAULT_DETECTOR, min_length=1)
    confidence: float = Field(0.6, description="A box with less can only continue a track")
    interval: float | None = Field(
        None, ge=0, description="Seconds between looks. Default: 0.3, or all of the given boxes"
    )
    every: int | None = Field(None, ge=1, description="That interval, in frames")
    min_height: float = Field(16, ge=1, description="Of a box, in pixels")
    min_seconds: float = Field(0.9, ge=0, description="From a track's first box to its last")
    overlap: float = Field(0.2, gt=0, lt=1, description="The IoU that continues a tracklet")
    lost_seconds: float = Field(0.5, ge=0, le=60, description="Unseen, before a tracklet ends")
    sample_seconds: float = Field(1.5, ge=0, description="Between a lone person's embeddings")
    split: float = Field(0.45, description="Cut a tracklet where its likeness falls below this")
    join: float = Field(0.3, description="Join tracklets whose likeness is above this")
    gap_seconds: float = Field(15, ge=0, le=600, description="The longest that a join may bridge")
    mend_given: bool = Field(False, description="Split and join another tool's tracks too")

    def stride(self, rate: float, detecting: bool) -> int:
        """Return how many frames usually lie between looks, at this many frames a second."""
        if self.every and self.interval is not None:
            raise InputError("`every=...` and `interval=...` say the same. Give one of them.")
        interval = DETECTOR_INTERVAL * detecting if self.interval is None else self.interval
        stride = self.every or max(1, round(interval * rate))
        if stride > 1 and (self.every / rate if self.every else interval) > MAX_INTERVAL + 0.01:
            raise InputError(
                f"That looks at one frame in {stride / rate:.1f} s, and most people would be "
                f"missed. Give an `interval=...` of at most {MAX_INTERVAL:g} s."
            )
        return stride
