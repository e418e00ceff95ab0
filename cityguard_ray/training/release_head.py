"""Release heads: linear maps to few dimensions, fitted with the noise in the loop."""

import numpy as np
import torch
import torch.nn.functional as F

from cityguard_ray.privacy.mechanisms import PrivUnit

_EPSILON_PER_DIMENSION = 0.8  # About where a head of each size is the best choice.
_BATCH = 512
_TEMPERATURE = 0.07


def fit_release_head(
    vectors: np.ndarray, labels: np.ndarray, cameras: np.ndarray, dim: int, steps: int
) -> np.ndarray:
    """Start from the principal directions, then train clean queries to find noised matches.

    Returns a (D, dim) matrix.
    """
    features = torch.from_numpy(vectors)
    # In float32 the decomposition can fail where there are fewer images than dimensions.
    scatter = features.double().T @ features.double()
    head = torch.linalg.eigh(scatter).eigenvectors[:, -dim:].flip(1).float()
    head = head.contiguous().requires_grad_()
    kept = PrivUnit(_EPSILON_PER_DIMENSION * dim, dim).expected_cosine
    optimizer = torch.optim.Adam([head], lr=0.03 / len(head) ** 0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(steps, 1))
    rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for _ in range(steps):
        people = rng.permutation(len(members))[:_BATCH]
        first, second = np.array([_pair(members[person], cameras, rng) for person in people]).T
        queries, stored = F.normalize(features[first] @ head), F.normalize(features[second] @ head)
        noise = F.normalize(torch.randn(stored.shape, generator=generator))
        stored = kept * stored + (1 - kept**2) ** 0.5 * noise
        loss = F.cross_entropy(queries @ stored.T / _TEMPERATURE, torch.arange(len(people)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return head.detach().numpy()


def _pair(rows: np.ndarray, cameras: np.ndarray, rng: np.random.Generator) -> tuple[int, int]:
    first = rows[rng.integers(len(rows))]
    elsewhere = rows[cameras[rows] != cameras[first]]
    others = elsewhere if len(elsewhere) else rows
    return first, others[rng.integers(len(others))]
