"""Centre each camera within a batch, so that a loss sees what a search will see."""

import torch.nn.functional as F
from torch import Tensor

_PRIOR = 8  # Images' worth of the fallback in a camera's centre, since a batch has few of each.


def centre_by_camera(directions: Tensor, cameras: Tensor, fallback: Tensor) -> Tensor:
    """Take each camera's mean off its unit features (B, dim), and normalise them again.

    The mean is drawn towards `fallback`, which is (dim,) or (B, dim).
    """
    same = (cameras[:, None] == cameras).to(directions.dtype)
    centres = (same @ directions + _PRIOR * fallback) / (same.sum(dim=1, keepdim=True) + _PRIOR)
    return F.normalize(directions - centres)
