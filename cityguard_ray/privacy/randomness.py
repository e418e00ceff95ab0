"""Supply the randomness from which noise is drawn."""

import math
import os
from typing import Protocol

import numpy as np
from scipy.special import ndtri


class Randomness(Protocol):
    """A mechanism draws from such a source. Simulations pass a seeded `numpy.random.Generator`."""

    def random(self, size: tuple[int, ...], /) -> np.ndarray: ...

    def standard_normal(self, size: tuple[int, ...], /) -> np.ndarray: ...


class SystemRandomness:
    """The operating system's cryptographic generator has no seed."""

    def random(self, size: tuple[int, ...], /) -> np.ndarray:
        words = np.frombuffer(os.urandom(8 * math.prod(size)), np.uint64).reshape(size)
        return ((words >> np.uint64(12)) + 0.5) / 2.0**52

    def standard_normal(self, size: tuple[int, ...], /) -> np.ndarray:
        return ndtri(self.random(size))


SYSTEM = SystemRandomness()
