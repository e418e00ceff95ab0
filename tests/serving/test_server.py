import pytest

from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance.keys import create_key
from cityguard_ray.library.gallery import create_gallery
from cityguard_ray.runtime import cluster
from cityguard_ray.serving.client import Client
from cityguard_ray.serving.server import running


@pytest.mark.system
def test_one_process_serves_twice_each_time_on_a_cluster_of_its_own(tmp_path, model_folder, city):
    gallery = create_gallery(
        tmp_path / "gallery", model_folder, Policy(epsilon=50, shards=1), dim=8
    )
    key, crop = create_key(gallery, "desk", "search"), city.source(0)[0]
    for turn in (1, 2):
        assert not cluster.is_connected()
        gallery.add(crop, f"track-{turn}", "cam01")
        with running(str(gallery.path), port=0) as url, Client(url, key) as client:
            assert client.search(crop, "test", camera="cam01", time=0)["searched"] == turn
