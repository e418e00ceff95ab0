"""The settings of tracking. The defaults were chosen on the first half of PETS."""

import math

from pydantic import Field

from cityguard_ray.settings import Settings


class TrackingConfig(Settings):
    detector: str = Field("ustc-community/dfine-small-coco", min_length=1)
    confidence: float = Field(0.5, description="A box with less can only continue a track")
    every: int = Field(1, ge=1, description="Look at every nth frame")
    min_height: float = Field(16, ge=1, description="Of a box, in pixels")
    min_frames: int = Field(10, ge=1, description="In which a track was seen")
    overlap: float = Field(0.3, gt=0, lt=1, description="The IoU that continues a tracklet")
    lost_seconds: float = Field(0.5, ge=0, le=60, description="Unseen, before a tracklet ends")
    sample_seconds: float = Field(1.0, ge=0, description="Between a lone person's embeddings")
    split: float = Field(0.6, description="Cut a tracklet where its likeness falls below this")
    join: float = Field(0.4, description="Join tracklets whose likeness is above this")
    gap_seconds: float = Field(15, ge=0, le=600, description="The longest that a join may bridge")
    mend_given: bool = Field(False, description="Split and join another tool's tracks too")

    @property
    def min_boxes(self) -> int:
        """Those that span `min_frames`, when frames are skipped."""
        return math.ceil((self.min_frames - 1) / self.every) + 1
