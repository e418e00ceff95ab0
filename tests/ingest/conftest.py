import numpy as np
import pytest

from cityguard_ray.data.synth.city import CityConfig, synthesize


@pytest.fixture(scope="session")
def filmed_city(tmp_path_factory):
    """Twelve passages in front of two cameras."""
    folder = tmp_path_factory.mktemp("video") / "city"
    synthesize(folder, CityConfig(people=6, cameras=2, visits=2, hours=0.02, recordings=True))
    return folder


class ColourEncoder:
    """Tells people apart by their mean colour, so that a test knows who looks like whom."""

    size = (8, 4)

    def __init__(self):
        self.crops = 0

    def features(self, pixels, cameras):
        self.crops += len(pixels)
        noise = np.random.default_rng(self.crops).normal(0, 10, (len(pixels), 3))
        return (pixels.mean(axis=(1, 2)) + noise).astype(np.float32)


@pytest.fixture
def colours():
    return ColourEncoder()
