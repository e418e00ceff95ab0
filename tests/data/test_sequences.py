"""MOTChallenge's and CVAT's folders as DATA."""

import av
import pytest
from PIL import Image

from cityguard_ray.data.imaging.pixels import drop_unreadable
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import InputError
from tests.builders import REAL_DATA, needs_real_data, write_images

TRUTH = "2,1,1,2,4,8,1,1,1\n3,1,2,2,4,8,1,1,1\n3,2,0,0,3,3,1,2,1\n"


def sequence(root, images=("000002.jpg", "000003.jpg"), labels="person\ncar"):
    write_images(root, *(f"img1/{name}" for name in images))
    (root / "gt").mkdir(parents=True)
    (root / "gt/gt.txt").write_text(TRUTH)
    if labels:
        (root / "gt/labels.txt").write_text(labels)
    return root


@pytest.mark.parametrize("others", [(), ("000000.jpg",)])
def test_an_export_is_cut_by_the_boxes_of_its_people(others, tmp_path):
    root = sequence(tmp_path / "task", ("000002.jpg", "000003.jpg", *others))
    manifest = load_data(tmp_path if others else root)
    assert [manifest.source(row) for row in manifest.tracks()[0]] == [
        (root / "img1/000002.jpg", (1, 2, 4, 8)),
        (root / "img1/000003.jpg", (2, 2, 4, 8)),
    ]
    assert (manifest.distinct("track"), manifest.table["time"].null_count) == (["task/1"], 2)


def test_times_come_from_a_start_and_the_frame_rate(tmp_path):
    info = sequence(tmp_path) / "seqinfo.ini"
    info.write_text("[Sequence]\nframeRate=4\n")
    assert load_data(tmp_path).table["time"].null_count == 2
    info.write_text("[Sequence]\r\nframeRate=4\r\nstart = 1970-01-02T00:00Z\r\n")
    assert load_data(tmp_path).times.tolist() == [86400.25, 86400.5]


def test_each_of_several_sequences_is_a_camera_and_a_lost_frame_is_named(tmp_path):
    sequence(tmp_path / "train/a", labels=None)
    sequence(tmp_path / "train/b", ["000002.jpg"], labels=None)
    manifest = load_data(tmp_path)
    assert (manifest.text("camera").tolist(), len(manifest.tracks())) == (["a", "a", "b"], 2)
    assert [(s.path, s.reason) for s in manifest.skipped] == [("train/b/img1", "it has no frame 3")]


def test_a_video_beside_its_tracks_is_data_and_a_bare_one_is_not(tmp_path):
    with av.open(tmp_path / "gate.avi", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=32, height=32)
        for frame in [*(av.VideoFrame.from_image(Image.new("RGB", (32, 32))) for _ in "123"), None]:
            container.mux(stream.encode(frame))
    (tmp_path / "list.csv").write_text("path\ngate.avi")
    for bare in (tmp_path, tmp_path / "gate.avi", tmp_path / "list.csv"):
        with pytest.raises(InputError, match="cityguard track"):
            load_data(bare)
    assert drop_unreadable(load_data(sequence(tmp_path, ()))).frames.tolist() == [2, 3]


def test_what_needs_tracking_or_a_flag_is_sent_to_track(tmp_path):
    with pytest.raises(InputError, match=r"'worker'.*--person-class.*cityguard track"):
        load_data(sequence(tmp_path, labels="worker\ncar"))
    (tmp_path / "gt").rename(tmp_path / "det")
    (tmp_path / "det/gt.txt").rename(tmp_path / "det/det.txt")
    with pytest.raises(InputError, match=r"no tracks.*cityguard track"):
        load_data(tmp_path)


@needs_real_data
def test_pets_has_its_published_passages():
    manifest = load_data(REAL_DATA / "pets-s2l1")
    assert (len(manifest), len(manifest.tracks()), manifest.frames.max()) == (4650, 19, 795)
