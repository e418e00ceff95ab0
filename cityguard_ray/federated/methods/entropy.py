"""With these losses, SNR and DACS rank the entropies of a classifier's outputs."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy of each softmax over (..., classes)."""
    return -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1)


def rising(*values: Tensor) -> Tensor:
    """Return the sum of softplus(a - b) over neighbours, which is low where the values rise."""
    return torch.stack([F.softplus(low - high) for low, high in pairwise(values)]).sum()
