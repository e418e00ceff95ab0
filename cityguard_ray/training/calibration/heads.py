"""Train projection heads with the gallery's noise in the loop."""

from itertools import cycle, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cityguard_ray.privacy.mechanisms import PrivUnit

_EPSILON_PER_DIMENSION = 0.9  # About where a head of each size is the best choice.
_PEOPLE_PER_STEP, _BATCHES = 384, 25
_TEMPERATURE = 0.07
# With few people a head learns them by heart, so it gets half of the full rate at this many.
_RATE, _HALF_RATE_PEOPLE = 0.015, 250


def open_set_loss(cosines: Tensor) -> Tensor:
    """Ask each true match to beat the impostors of every search, as one threshold requires.

    `cosines` is (queries, records), with the true matches on its diagonal.
    """
    logits = cosines / _TEMPERATURE
    impostors = logits.masked_fill(torch.eye(len(logits), dtype=torch.bool), -1e4).logsumexp(dim=1)
    return F.softplus(impostors - logits.diagonal()[:, None]).mean()


def trained_heads(
    heads: dict[int, np.ndarray],
    vectors: np.ndarray,
    people: np.ndarray,
    cameras: np.ndarray,
    steps: int,
) -> dict[int, np.ndarray]:
    """Train each (D, dim) head so that a clean query finds its person's noised record."""
    members = np.split(np.argsort(people, kind="stable"), np.bincount(people).cumsum()[:-1])
    members = [rows for rows in members if len(rows) > 1]
    if len(members) < 2 or not (steps and heads):
        return heads
    rng, features = np.random.default_rng(0), torch.from_numpy(vectors)
    batches = [
        np.array(
            [
                _pair(members[n], cameras, rng)
                for n in rng.permutation(len(members))[:_PEOPLE_PER_STEP]
            ]
        )
        for _ in range(min(steps, _BATCHES))
    ]
    rate = _RATE * len(members) / (len(members) + _HALF_RATE_PEOPLE) / features.shape[1] ** 0.5

    def trained(start: np.ndarray) -> np.ndarray:
        head, dim = torch.tensor(start, requires_grad=True), start.shape[1]
        kept = PrivUnit(_EPSILON_PER_DIMENSION * dim, dim).expected_cosine
        optimizer, generator = torch.optim.Adam([head], rate), torch.Generator().manual_seed(0)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for pairs in islice(cycle(batches), steps):
            queries, records = F.normalize(features[pairs.T] @ head, dim=2)
            noise = F.normalize(torch.randn(records.shape, generator=generator))
            optimizer.zero_grad()
            open_set_loss(queries @ (kept * records + (1 - kept**2) ** 0.5 * noise).T).backward()
            optimizer.step()
            schedule.step()
        return head.detach().numpy()

    return {dim: trained(start) for dim, start in heads.items()}


def _pair(rows: np.ndarray, cameras: np.ndarray, rng: np.random.Generator) -> tuple[int, int]:
    first = rows[rng.integers(len(rows))]
    elsewhere = rows[cameras[rows] != cameras[first]]
    others = elsewhere if len(elsewhere) else rows[rows != first]
    return first, others[rng.integers(len(others))]
