"""Predict a model's misses and false alarms from its card alone."""

from functools import partial
from typing import TypedDict

from cityguard_ray.evaluation.open_set import EPSILON
from cityguard_ray.model.folder import Model
from cityguard_ray.privacy.mechanisms import PrivUnit
from cityguard_ray.scoring.tables import ScoreTables, best_dim
from cityguard_ray.scoring.verdict import PER_SEARCH

_SIZES = (100, 1000, 10_000, 1_000_000)
CAVEAT = (
    "A miss is a track of the person that does not match, though it is often on the shortlist. "
    "These are estimates from the model's held-out pairs, and tend to flatter a hard site. "
    "`cityguard evaluate --open-set` measures them on labelled people."
)


class ExpectedErrors(TypedDict):
    epsilon: float
    records: int
    false_alarms: float
    misses: float


def expected_errors(model: Model, epsilon: float = EPSILON) -> list[ExpectedErrors]:
    """Estimate them for galleries of several sizes. A model without a threshold gives none."""
    noise = partial(PrivUnit, epsilon)
    dim = best_dim(model, epsilon, noise)
    if not (tables := ScoreTables.of(model.card, dim, noise(dim))):
        return []
    return [
        ExpectedErrors(
            epsilon=epsilon,
            records=size,
            false_alarms=PER_SEARCH.value,
            misses=tables.misses(PER_SEARCH, size),
        )
        for size in _SIZES
    ]
