"""Hold a calibration, and put it into a model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cityguard_ray.model.card import ScoreHistogram
from cityguard_ray.model.folder import Model

SCORE_BINS = 400


@dataclass(frozen=True)
class Calibration:
    """`centres` has a row for each camera and then one for any other, or else one row for all."""

    centres: np.ndarray
    whitening: np.ndarray | None = None
    heads: dict[int, np.ndarray] = field(default_factory=dict)
    scores: dict[int, ScoreHistogram] = field(default_factory=dict)

    def apply(self, model: Model, **card: Any) -> Model:
        """Change the model's network in place, and return it with these fields of its card."""
        network = model.network
        network.centres.copy_(torch.from_numpy(self.centres))
        whitening = None if self.whitening is None else torch.from_numpy(self.whitening)
        network.whitening = None if whitening is None else whitening.to(network.centres)
        described = model.card.model_copy(update={"scores": self.scores, **card})
        return replace(model, card=described, heads=self.heads)


def histogram_of(counts: Any, tracks: ScoreHistogram | None = None) -> ScoreHistogram:
    """Make a histogram from the (2, SCORE_BINS) counts of genuine and of impostor scores."""
    same, different = counts.tolist()
    return ScoreHistogram(same=same, different=different, tracks=tracks)
