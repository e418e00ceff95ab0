"""Infer the camera of a query that came without one."""

import numpy as np

from cityguard_ray.data.embeddings import unit
from cityguard_ray.model.network import ReidNetwork


def nearest_cameras(network: ReidNetwork, features: np.ndarray) -> list[str]:
    """Name the camera whose mean is nearest to each raw feature, or "" for the mean of them all."""
    centres, names = network.centres.cpu().numpy(), [*network.cameras, ""]
    nearness = unit(features) @ centres.T - (centres**2).sum(axis=1) / 2
    return [names[row] for row in nearness.argmax(axis=1)]
