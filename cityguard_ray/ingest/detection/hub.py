"""Detect people with any object-detection model of transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from cityguard_ray.data.parsing.box_columns import PERSON_NAMES
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.ingest.detection.detector import Detections
from cityguard_ray.model.precision import default_device

_COMMITS = {"facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"}
_GPU_BATCH = 8


class HubDetector:
    """This runs a model of transformers in float32, on a GPU if there is one.

    It loads safetensors only, and runs no code that comes with the model.

    Args:
        name: A folder, or a name on the hub. `NAME@COMMIT` pins the hub's revision.
    """

    def __init__(self, name: str) -> None:
        try:
            from transformers import AutoImageProcessor, AutoModelForObjectDetection, logging
        except ImportError:
            raise InputError(
                f"The detector {name!r} is no file, and a model of the hub needs an extra: "
                "pip install transformers."
            ) from None
        logging.disable_progress_bar()
        source, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
        pinned: dict[str, Any] = {
            "revision": revision or _COMMITS.get(source),
            "trust_remote_code": False,
        }
        try:
            self.processor = AutoImageProcessor.from_pretrained(source, **pinned)
            model = AutoModelForObjectDetection.from_pretrained(
                source, use_safetensors=True, **pinned
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the detector {name!r}. Give an ONNX file, or the name or the folder "
                "of an object-detection model of transformers. "
                f"The cause: {str(error).splitlines()[0]}"
            ) from None
        self.model, labels = model.to(default_device(), torch.float32).eval(), model.config.id2label
        self.people = [n for n, label in labels.items() if label.casefold() in PERSON_NAMES]
        if not self.people:
            raise InputError(
                f"The detector {name!r} has no class for people, only "
                f"{some_of(labels.values())}. Choose another."
            )
        self.side = min(filter(None, dict(self.processor.size).values()))
        self.batch = _GPU_BATCH if self.model.device.type == "cuda" else 1

    def __call__(self, images: Sequence[Image.Image], threshold: float) -> list[Detections]:
        found: dict[int, Detections] = {}
        # Pictures of one size go together, since padding would change their boxes.
        for size in {image.size for image in images}:
            rows = [row for row, image in enumerate(images) if image.size == size]
            for start in range(0, len(rows), self.batch):
                batch = rows[start : start + self.batch]
                found.update(
                    zip(batch, self._run([images[n] for n in batch], threshold), strict=True)
                )
        return [found[row] for row in range(len(images))]

    @torch.inference_mode()
    def _run(self, images: list[Image.Image], threshold: float) -> list[Detections]:
        device = self.model.device
        inputs = self.processor(images=images, return_tensors="pt", device=device).to(device)
        results = self.processor.post_process_object_detection(
            self.model(**inputs), threshold, target_sizes=[image.size[::-1] for image in images]
        )
        return [
            Detections(*(each[name].cpu().double().numpy() for name in ("boxes", "scores"))).take(
                np.isin(each["labels"].cpu(), self.people)
            )
            for each in results
        ]
