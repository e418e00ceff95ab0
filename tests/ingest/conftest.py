import numpy as np
import pytest

from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.gallery.config import Policy
from cityguard_ray.ingest.recordings import VideoOptions
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.library.gallery import create_gallery
from tests.videos import block_detector, walk, write_cut

RED, GREEN, BLUE = (220, 20, 20), (20, 220, 20), (20, 20, 220)
# In files of 40 frames, the first crosses a cut, the second two, and the last just reaches one.
CROSSING = {RED: walk(26, 55, 30, 3), GREEN: walk(66, 125, 220, -2), BLUE: walk(117, 146, 10, 2)}
START = 1777881600  # 2026-05-04 08:00 UTC.
FILES = [f"gate/{START + 4 * n}.mkv" for n in range(4)]


@pytest.fixture
def gallery(model_folder, tmp_path):
    return create_gallery(tmp_path / "g", model_folder, Policy(epsilon=20), dim=8)


@pytest.fixture
def cut(tmp_path):
    """A recorder's folder with the walks of `CROSSING`."""
    write_cut([tmp_path / "nvr" / name for name in FILES], CROSSING, 40)
    return tmp_path / "nvr"


@pytest.fixture(scope="session")
def detected(tmp_path_factory):
    detector = block_detector(tmp_path_factory.mktemp("detector") / "blocks.onnx")
    return VideoOptions(tracking=TrackingConfig(detector=detector))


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
