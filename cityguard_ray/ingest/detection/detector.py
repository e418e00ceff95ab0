"""Define what a detector does, and find the one that a name stands for."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from cityguard_ray.model.downloads import Download

DEFAULT_DETECTOR = "yolox-nano"
LISTED = {
    DEFAULT_DETECTOR: Download(
        "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx",
        "sha256:c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
    )
}


class Detections(NamedTuple):
    """Detections are the people found in one picture."""

    corners: np.ndarray  # (people, 4): left, top, right and bottom, in pixels.
    scores: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Detections":
        return Detections(self.corners[rows], self.scores[rows])

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(*map(np.concatenate, zip(NOBODY, *parts, strict=True)))


NOBODY = Detections(np.empty((0, 4)), np.empty(0))


class Detector(Protocol):
    """This finds people in pictures of any size."""

    side: int  # The pixels across to which it scales a picture.
    batch: int  # How many pictures it should be given at once.

    def __call__(self, images: Sequence[Image.Image], threshold: float) -> list[Detections]:
        """Find everybody whose score is above `threshold`, once each."""


def load_detector(name: str) -> Detector:
    """Load a listed detector, an ONNX file, or a model of transformers by name or folder."""
    path = Path(name)
    return _load(name, path.stat().st_mtime_ns if path.exists() else None)


@lru_cache(maxsize=1)  # The recordings of a table share one.
def _load(name: str, modified: int | None) -> Detector:
    from cityguard_ray.ingest.detection.hub import HubDetector
    from cityguard_ray.ingest.detection.yolo import YoloDetector

    if Path(name).is_file():
        return YoloDetector(Path(name))
    if name in LISTED:
        remedy = "Fetch it on another machine, and give that file as `detector=...`."
        return YoloDetector(LISTED[name].fetch(remedy))
    return HubDetector(name)
