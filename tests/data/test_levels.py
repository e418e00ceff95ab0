"""Folders of crops as trackers and people arrange them."""

import pytest
from PIL import Image

from cityguard_ray.data.load import load_data, read_data
from cityguard_ray.data.summary import explain, whole_frame_warning
from cityguard_ray.errors import InputError
from tests.builders import write_images


def crossed(*levels, file="a.jpg"):
    """Every name of each level, under every name of the level above."""
    paths = [""]
    for names in levels:
        paths = [f"{path}{name}/" for path in paths for name in names.split()]
    return [path + file for path in paths]


def counts(manifest):
    return tuple(len(manifest.distinct(column)) for column in ("identity", "camera", "track"))


CLASSES = [*crossed("crops", "0", "17 18 19 20"), *crossed("crops", "2", "21 22")]


@pytest.mark.parametrize(
    ("paths", "levels", "people_cameras_tracks"),
    [
        (crossed("cam01 cam02", "person00 person01 person02"), "camera/identity", (3, 2, 0)),
        (crossed("cam_a cam_b", "ann bo cy"), "camera/identity", (3, 2, 0)),
        (crossed("C1 C2", "0001 0002 0003"), "camera/identity", (3, 2, 0)),
        (crossed("ann bo", "cam1 cam2 cam3"), "identity/camera", (2, 3, 0)),
        (crossed("ann bo", "cam1 cam2", "1 2"), "identity/camera/track", (2, 2, 8)),
        (crossed("ann bo cy", "front back"), "identity/ignore", (3, 0, 0)),
        (crossed("0001 0002", "0001 0002 0003"), "identity/track", (2, 0, 6)),
        (crossed("Camera-1 Camera-2"), "camera", (0, 2, 0)),
        (crossed("cam1 cam2", "track_1 track_2"), "camera/track", (0, 2, 4)),
        (crossed("2026-05-14 2026-05-15", "ch1 ch2"), "ignore/camera", (0, 2, 0)),
        (crossed("20260101 20260102"), "identity", (2, 0, 0)),
        (crossed("crops", "0", "17 18"), "track", (0, 0, 2)),
        (crossed("crops", "person car", "17 18"), "class/track", (0, 0, 2)),
        (crossed("train test", "ann bo"), "split/identity", (2, 0, 0)),
        (crossed("train valid", "images"), "split/ignore", (0, 0, 0)),
        (crossed("ann bo cy train test"), "identity", (5, 0, 0)),
        (crossed("query gallery", "0007 0008", "0001 0002"), "split/identity/track", (2, 0, 8)),
        (crossed("bounding_box_train bounding_box_test", "1 2"), "split/identity", (2, 0, 0)),
    ],
)
def test_names_that_leave_no_doubt(paths, levels, people_cameras_tracks, tmp_path):
    reading = read_data(write_images(tmp_path, *paths))
    assert "/".join(level["meaning"] for level in explain(reading)["levels"]) == levels
    assert counts(reading.manifest) == people_cameras_tracks


@pytest.mark.parametrize(
    ("paths", "levels", "people_cameras_tracks"),
    [
        (CLASSES, "ignore/track", (0, 0, 6)),
        (CLASSES, "class/track", (0, 0, 4)),
        (crossed("gate hall", "ann bo cy"), "camera/identity", (3, 2, 0)),
        (crossed("gate hall", "person1 person2"), "camera/identity", (2, 2, 0)),
        (crossed("cam1 cam2", "1 2 3"), "camera/track", (0, 2, 6)),
        (crossed("query gallery", "gate hall", "a b c"), "split/camera/identity", (3, 2, 0)),
    ],
)
def test_a_doubt_is_refused_with_the_flag_that_settles_it(
    paths, levels, people_cameras_tracks, tmp_path
):
    with pytest.raises(InputError, match=f'several ways.*levels="{levels}'):
        load_data(write_images(tmp_path, *paths))
    assert counts(load_data(tmp_path, levels=levels)) == people_cameras_tracks


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ("camera/who", "unknown word 'who'"),
        ("identity", "lie under 2"),
        ("split/identity", "None of 'cam1', 'cam2' is a split"),
        ("class/track", "its class is cam1"),
    ],
)
def test_levels_that_do_not_fit(levels, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_data(write_images(tmp_path, *crossed("cam1 cam2", "ann bo")), levels=levels)


def test_inspect_saves_what_it_understood(cli, tmp_path):
    root = write_images(tmp_path / "data", *crossed("gate hall", "ann bo cy dee", "1 2"))
    flags = ("--levels", "camera/identity/track", "--out", tmp_path / "saved/m.csv")
    shown = cli("data", "inspect", root, *flags)
    assert shown["levels"][0] == {"meaning": "camera", "names": 2, "examples": ["gate", "hall"]}
    saved, direct = load_data(flags[-1]), load_data(root, levels=flags[1])
    assert saved.table.drop_columns("path") == direct.table.drop_columns("path")
    assert saved.source(0)[0].samefile(root / "gate/ann/1/a.jpg")
    assert "--overwrite" in cli("data", "inspect", root, *flags, status=2)["error"]


def test_crops_cut_from_sequences_have_people_but_no_cameras(tmp_path):
    names = [f"000000{p}_MOT17-02-FRCNN_000001{n}_acc_data.bmp" for p in (1, 2) for n in (0, 1)]
    write_images(tmp_path, *(f"bounding_box_{s}/{n}" for s in ("train", "test") for n in names))
    reading = read_data(tmp_path)
    assert (counts(reading.manifest), len(reading.manifest.split("query"))) == ((2, 0, 0), 2)
    assert "train and test splits share 2 people" in explain(reading)["notes"][0]


def test_a_no_break_space_around_a_folders_name_is_a_space(tmp_path):
    write_images(tmp_path, "query\xa0/ann\xa0/a.jpg", "gallery/\xa0ann /a.jpg", "gallery/ann/a.jpg")
    manifest = load_data(tmp_path)
    assert (manifest.distinct("identity"), len(manifest.split("query"))) == (["ann"], 1)


@pytest.mark.parametrize(
    ("size", "box", "warns"),
    [
        ((768, 576), {}, True),
        ((720, 1280), {}, True),
        ((768, 576), {"x": 1, "y": 1, "w": 64, "h": 128}, False),
        ((384, 384), {}, False),
        ((720, 1800), {}, False),
        ((90, 60), {}, False),
    ],
)
def test_a_whole_frame_without_a_box_gets_a_warning(size, box, warns, tmp_path):
    Image.new("L", size).save(tmp_path / "a.jpg")
    warning = whole_frame_warning(load_data([{"path": "a.jpg", **box}], root=tmp_path))
    assert ("whole frame" in (warning or "")) == warns
