"""Follow boxes from frame to frame, with ByteTrack from Roboflow's `trackers`."""

from types import ModuleType

import numpy as np

from cityguard_ray.errors import InputError
from cityguard_ray.ingest.tracking.config import TrackingConfig

_BUFFER_A_SECOND = 1.0  # By which boxes are widened, so that they overlap across skipped frames.


def import_trackers() -> ModuleType:
    try:
        import trackers
    except ImportError as error:
        raise InputError(
            f"The tracker cannot load OpenCV: {error}. On Debian or Ubuntu, run "
            "`apt-get install libgl1 libglib2.0-0`. Tracks that were made elsewhere need neither."
        ) from None
    return trackers


class MotionTracker:
    """`step` is the usual time between the frames that it is shown, in seconds."""

    def __init__(self, config: TrackingConfig, step: float, lost_seconds: float) -> None:
        trackers = import_trackers()
        self._tracker = trackers.ByteTrackTracker(
            lost_track_buffer=round(lost_seconds * 30),  # It counts frames at 30 a second.
            frame_rate=1 / step,
            track_activation_threshold=config.confidence,
            high_conf_det_threshold=config.confidence,
            minimum_consecutive_frames=1,
            minimum_iou_threshold=config.overlap,
            iou=trackers.BIoU(float(np.clip(_BUFFER_A_SECOND * (step - 0.1), 0, 1))),
        )

    def __call__(self, xywh: np.ndarray, confidence: np.ndarray, seconds: float) -> np.ndarray:
        """Return each box's tracklet, or -1."""
        from supervision import Detections

        corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
        boxes = Detections(corners, confidence=confidence, data={"row": np.arange(len(xywh))})
        tracked, numbers = self._tracker.update(boxes, timestamp=seconds), np.full(len(xywh), -1)
        if len(tracked):
            numbers[tracked.data["row"]] = tracked.tracker_id
        return numbers
