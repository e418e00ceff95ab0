"""Finding people with any object-detection model of transformers."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cityguard_ray.data.parsing.box_columns import PERSON_NAMES
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.model.precision import default_device


class Detector:
    """Loads safetensors only, and runs no code that comes with the model."""

    def __init__(self, name: str | Path) -> None:
        try:
            from transformers import AutoImageProcessor, AutoModelForObjectDetection
        except ImportError:
            raise InputError(
                "Detecting people needs an extra: pip install transformers. "
                "Or give boxes that were found elsewhere."
            ) from None
        try:
            self.processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model = AutoModelForObjectDetection.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the detector {str(name)!r}. Give the name or the folder of an "
                "object-detection model of transformers, or give boxes that were found elsewhere. "
                f"The cause: {str(error).splitlines()[0]}"
            ) from None
        self.model, labels = model.to(default_device()).eval(), model.config.id2label
        self.people = [n for n, label in labels.items() if label.casefold() in PERSON_NAMES]
        if not self.people:
            raise InputError(
                f"The detector {str(name)!r} has no class for people, only "
                f"{some_of(labels.values())}. Choose another."
            )

    @torch.inference_mode()
    def __call__(self, image: Image.Image, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The x, y, w, h of each person, and its confidence."""
        inputs = self.processor(images=image, return_tensors="pt").to(self.model.device)
        (found,) = self.processor.post_process_object_detection(
            self.model(**inputs), threshold=threshold, target_sizes=[image.size[::-1]]
        )
        people = np.isin(found["labels"].cpu(), self.people)
        corners, scores = (
            found[name].cpu().double().numpy()[people] for name in ("boxes", "scores")
        )
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]), scores


load_detector = lru_cache(maxsize=1)(Detector)  # The recordings of a table share one.
