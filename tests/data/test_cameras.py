import math
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.spatial.transform import Rotation

from cityguard_ray.data.cameras import Camera, CameraMap, read_camera_map
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import InputError
from tests.builders import REAL_DATA, moved, needs_real_data

LINE = CameraMap(
    cameras={
        "a": Camera(x=0, y=0, heading=0),
        "b": Camera(x=10, y=0, heading=90),
        "c": Camera(x=20, y=0),
        "far": Camera(x=5000, y=0),
    }
)


def graph(camera_map):
    return camera_map.log_affinity(sorted(camera_map.cameras), sorted(camera_map.cameras))


def test_affinity_by_hand():
    assert graph(LINE)[0] == pytest.approx([0, -0.5 - 0.5, -2, -8])


@given(st.floats(-1e5, 1e5), st.floats(-1e5, 1e5), st.floats(0, 360))
def test_moving_or_turning_the_map_changes_nothing(east, north, degrees):
    assert graph(moved(LINE, east, north, degrees)) == pytest.approx(graph(LINE), abs=1e-6)


def test_latitude_and_longitude_become_metres_even_across_the_date_line(tmp_path):
    (tmp_path / "map.csv").write_text(
        "camera,lat,lon\na,60,179.9995\nb,60,-179.9995\nc,60.001,179.9995"
    )
    distances = read_camera_map(tmp_path / "map.csv").distances(["a"], ["b", "c"])
    assert distances[0] == pytest.approx([55.6, 111.2], abs=0.05)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("camera,x,y\ncam01,0,0\ncam03,1,1\ncam04,2,2", "lacks cameras.*'cam02'"),
        ("camera,x,y\ngate,0,0\ngate,1,1", "repeats cameras: 'gate'"),
        ("camera,lat,lon\ngate,91,0", "impossible for camera 'gate'"),
        ("camera,x,y\ngate,0,", "camera 'gate' has none"),
        ("camera,x,y\ngate,inf,0", "row 2, column x"),
    ],
)
def test_bad_maps_name_their_cameras(text, message, city_folder, tmp_path):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_data(city_folder, tmp_path / "map.csv")


def real_pose(file):
    root = ElementTree.parse(file).getroot()
    if (tsai := root.find("Extrinsic")) is not None:
        rotation = Rotation.from_euler("xyz", [float(tsai.get(f"r{axis}")) for axis in "xyz"])
        translation = np.array([float(tsai.get(f"t{axis}")) for axis in "xyz"]) / 1000
    else:
        rotation = Rotation.from_rotvec(np.array(root.findtext("rvec").split(), float))
        translation = np.array(root.findtext("tvec").split(), float) / 100
    x, y, z = -rotation.inv().apply(translation)
    east, north, _ = rotation.inv().apply([0, 0, 1])
    return Camera(x=x, y=y, z=z, heading=math.degrees(math.atan2(east, north)))


@needs_real_data
@pytest.mark.parametrize("site", ["wildtrack", "pets2009"])
def test_real_poses_give_a_graph_that_neither_underflows_nor_saturates(site):
    files = sorted((REAL_DATA / "calibration" / site).glob("*.xml"))
    camera_map = CameraMap(cameras={file.stem: real_pose(file) for file in files})
    assert all(1 < camera.z < 20 for camera in camera_map.cameras.values())
    affinity = np.exp(graph(camera_map)) - np.eye(len(files))
    assert affinity == pytest.approx(affinity.T)
    assert 0.2 < np.median(affinity.max(axis=1)) < 0.7
    assert graph(moved(camera_map, 4e5, 5e6, 37)) == pytest.approx(graph(camera_map), abs=1e-6)
