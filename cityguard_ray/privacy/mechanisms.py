"""Each of these mechanisms releases one unit vector.

The protected unit is the vector, which is one track's appearance. Any two unit vectors are
neighbours: the output is nearly as likely whoever the track showed. Nothing here covers the
track's name, camera or time, other tracks of the same person, or the model's training data.
"""

import math
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from cityguard_ray.errors import InputError
from cityguard_ray.privacy.accounting import DEFAULT_DELTA, Spend, calibrate_sigma
from cityguard_ray.privacy.checks import require_delta, require_epsilon, unit_rows
from cityguard_ray.privacy.randomness import SYSTEM, Randomness
from cityguard_ray.privacy.sphere import log_cap_moment, log_depth

MechanismName = Literal["privunit", "gaussian", "none"]
SENSITIVITY = 2.0  # The greatest distance between two unit vectors.
# Keeps the chance of leaving the cap above 1e-6, where a 52-bit draw can still honour it.
_MAX_CAP_LOGIT = 13.0


class Mechanism(ABC):
    dim: int
    cost: Spend

    def release(self, vectors: np.ndarray, rng: Randomness = SYSTEM) -> np.ndarray:
        """Noise each row of (n, dim) independently, and return float32 unit rows.

        A seeded `rng` is for simulation only: whoever knows the seed can undo the noise.
        """
        noised = self._noise(unit_rows(vectors, self.dim), rng)
        return unit_rows(noised, self.dim).astype(np.float32)

    @abstractmethod
    def _noise(self, vectors: np.ndarray, rng: Randomness) -> np.ndarray: ...


class PrivUnit(Mechanism):
    """PrivUnit is ε-private, with no δ (Bhowmick et al., 2018).

    With probability p, draw uniformly from the cap around the vector that covers a share q of the
    sphere; otherwise draw from the rest. Then ε = logit p - logit q. Of the pairs that give ε,
    this takes the one with the greatest expected cosine.
    """

    def __init__(self, epsilon: float, dim: int) -> None:
        require_epsilon(epsilon)
        if dim < 2:
            raise InputError(f"PrivUnit needs at least 2 dimensions, and got {dim}.")
        self.epsilon, self.dim, self.cost = epsilon, dim, Spend(pure=epsilon)
        best = minimize_scalar(
            lambda logit_p: -self._expected_cosine(logit_p),
            bounds=(0, min(epsilon, _MAX_CAP_LOGIT)),
            method="bounded",
        )
        self.p, self.log_q = float(expit(best.x)), float(log_expit(best.x - epsilon))
        self.expected_cosine = float(-best.fun)

    def _expected_cosine(self, logit_p: float) -> float:
        log_q = log_expit(logit_p - self.epsilon)
        moment = log_cap_moment(log_depth(np.array([log_q]), self.dim), self.dim)[0]
        # p/q - (1 - p)/(1 - q) = (p/q)(1 - e^-ε)
        return math.exp(moment + log_expit(logit_p) - log_q) * -math.expm1(-self.epsilon)

    def _noise(self, vectors: np.ndarray, rng: Randomness) -> np.ndarray:
        coin, place = rng.random((2, len(vectors)))
        inside = coin < self.p
        # The rest of the sphere is the cap around the opposite pole.
        log_share = np.log(place) + np.where(inside, self.log_q, math.log1p(-math.exp(self.log_q)))
        depth = np.exp(log_depth(log_share, self.dim))[:, None]
        cosine = np.where(inside, 1, -1)[:, None] * (1 - 2 * depth)
        sideways = rng.standard_normal(vectors.shape)
        sideways -= (sideways * vectors).sum(axis=1, keepdims=True) * vectors
        return cosine * vectors + 2 * np.sqrt(depth * (1 - depth)) * unit_rows(sideways, self.dim)


class Gaussian(Mechanism):
    """The analytic Gaussian mechanism is CityGuard's Eq. 20, with the exact σ for (ε, δ)."""

    def __init__(self, epsilon: float, dim: int, delta: float = DEFAULT_DELTA) -> None:
        self.dim, self.sigma = dim, calibrate_sigma(epsilon, delta, SENSITIVITY)
        self.cost = Spend(mu_squared=(SENSITIVITY / self.sigma) ** 2)

    def _noise(self, vectors: np.ndarray, rng: Randomness) -> np.ndarray:
        return vectors + self.sigma * rng.standard_normal(vectors.shape)


class NoNoise(Mechanism):
    """This gives no guarantee at all, and so has nothing to account for."""

    def __init__(self, dim: int) -> None:
        self.dim, self.cost = dim, Spend()

    def _noise(self, vectors: np.ndarray, rng: Randomness) -> np.ndarray:
        return vectors


def make_mechanism(
    name: MechanismName, epsilon: float | None, dim: int, delta: float = DEFAULT_DELTA
) -> Mechanism:
    require_delta(delta)
    if name == "none":
        return NoNoise(dim)
    if epsilon is None:
        raise InputError(f"The mechanism {name} needs an epsilon. Give one, or choose 'none'.")
    return PrivUnit(epsilon, dim) if name == "privunit" else Gaussian(epsilon, dim, delta)
