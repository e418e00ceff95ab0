"""Test by shadow models whether a model's embeddings tell who it was trained on.

Several models are trained by one recipe, each on a random half of the people. Each is attacked in
turn by a classifier that learned from the others. So this tests a recipe, not one set of weights.
"""

from typing import Any, Protocol

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cityguard_ray.data.imaging.pixels import drop_unreadable
from cityguard_ray.data.manifest import Manifest
from cityguard_ray.data.splits import shuffled
from cityguard_ray.errors import InputError
from cityguard_ray.inference.encoder import Encoder
from cityguard_ray.model.folder import Model
from cityguard_ray.progress import OnProgress, Progress, silent

_MIN_PEOPLE = 8


class Recipe(Protocol):
    """A recipe is the way of training that is under attack."""

    @property
    def seed(self) -> int: ...

    @property
    def private(self) -> bool: ...

    def train(self, members: Manifest, seed: int, on_progress: OnProgress) -> tuple[Model, Model]:
        """Return the model before and after it is trained on these people."""


def membership_attack(
    manifest: Manifest,
    recipe: Recipe,
    shadows: int = 2,
    people: int = 200,
    on_progress: OnProgress = silent,
) -> dict[str, Any]:
    pool = _pool(manifest.split("train"), people)
    labels = pool.codes("identity")
    count = int(labels.max()) + 1
    rng = np.random.default_rng(recipe.seed)
    evidence, truth = [], []
    for number in range(shadows + 1):
        on_progress(Progress(f"Shadow model {number + 1} of {shadows + 1}"))
        members = rng.permutation(count) < count // 2
        first, trained = recipe.train(pool.take(members[labels]), recipe.seed + number, on_progress)
        if number == 0:  # Some people are simply easy to match, which the first weights show.
            untrained = _tightness(first, pool)
        evidence.append(np.hstack([_tightness(trained, pool), untrained]))
        truth.append(members)

    guesses = []
    for target in range(shadows + 1):
        others = [number for number in range(shadows + 1) if number != target]
        attacker = make_pipeline(StandardScaler(), LogisticRegression())
        attacker.fit(
            np.vstack([evidence[n] for n in others]), np.hstack([truth[n] for n in others])
        )
        guesses.append(attacker.decision_function(evidence[target]))
    false_rate, true_rate, _ = roc_curve(np.hstack(truth), np.hstack(guesses))
    return {
        "auc": float(roc_auc_score(np.hstack(truth), np.hstack(guesses))),
        "tpr_at_1_fpr": float(true_rate[false_rate <= 0.01].max()),
        "people": count,
        "models": shadows + 1,
        "private": recipe.private,
    }


def _pool(manifest: Manifest, people: int) -> Manifest:
    def with_pairs(rows: Manifest) -> list[str]:
        names, counts = np.unique(rows.text("identity").astype(str), return_counts=True)
        return [name for name in names[counts > 1].tolist() if name]

    chosen = shuffled(with_pairs(manifest), "membership")[:people]
    pool = drop_unreadable(manifest.take(np.isin(manifest.text("identity"), chosen)))
    if len(usable := with_pairs(pool)) < _MIN_PEOPLE:
        raise InputError(
            f"The attack needs {_MIN_PEOPLE} training people with two images each, and the data "
            f"has {len(usable)}. Give more, or pass `shadows=0`."
        )
    return pool.take(np.isin(pool.text("identity"), usable))


def _tightness(model: Model, pool: Manifest) -> np.ndarray:
    """Return each person's mean, spread and least of their own cosines, and the nearest others'."""
    vectors, labels = Encoder(model).embed(pool).vectors, pool.codes("identity")
    rows = []
    for person in range(labels.max() + 1):
        own = labels == person
        cosines = vectors[own] @ vectors.T
        pairs = cosines[:, own][np.triu_indices(own.sum(), k=1)]
        rows.append([pairs.mean(), pairs.std(), pairs.min(), cosines[:, ~own].max(axis=1).mean()])
    return np.array(rows) - np.mean(rows, axis=0)
