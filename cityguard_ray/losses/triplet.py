"""These losses work on the pairs of a batch, with cosine dissimilarity."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Mining = Literal["semi-hard", "hard"]


def cosine_distances(features: Tensor) -> Tensor:
    """Turn features (B, D) into distances (B, B)."""
    directions = F.normalize(features)
    return 1 - directions @ directions.T


def triplet_loss(
    distances: Tensor, labels: Tensor, margins: Tensor | float, mining: Mining = "hard"
) -> Tensor:
    """Compute CityGuard's Eq. 15-17. `distances` is (B, B); `labels` and `margins` are (B,).

    Each anchor takes its farthest positive. Semi-hard mining takes the nearest negative beyond
    that one, and the nearest of all where there is none.
    """
    same = labels[:, None] == labels
    positive = distances.masked_fill(~same, 0).amax(dim=1)
    negatives = distances.masked_fill(same, torch.inf)
    negative = negatives.amin(dim=1)
    if mining == "semi-hard":
        beyond = negatives.masked_fill(negatives <= positive[:, None], torch.inf).amin(dim=1)
        negative = torch.where(beyond.isfinite(), beyond, negative)
    return F.relu(positive - negative + margins).mean()


def contrastive_loss(
    distances: Tensor, labels: Tensor, temperature: float, weights: Tensor | float = 1.0
) -> Tensor:
    """Average the supervised contrastive loss (Khosla et al., 2020) over the positive pairs.

    Every pair of the batch gives a gradient, which is what a short schedule needs. `weights`
    (B, B) says how far each positive pair is trusted.
    """
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_shares = (-distances / temperature).masked_fill(itself, -1e4).log_softmax(dim=1)
    positives = (labels[:, None] == labels) & ~itself
    return -(log_shares * positives * weights).sum() / positives.sum().clamp(min=1)
