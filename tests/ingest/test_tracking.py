import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from cityguard_ray.adaptation.reading import site_tracks
from cityguard_ray.data.imaging.pixels import drop_unreadable
from cityguard_ray.data.load import load_data
from cityguard_ray.data.video.files import VideoFile
from cityguard_ray.errors import InputError
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.links import link, require_template
from cityguard_ray.gallery.store.tables.rows import Record
from cityguard_ray.ingest.add_recordings import add_recordings
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings, recording
from cityguard_ray.ingest.tracked import load_tracks, track
from cityguard_ray.ingest.tracking import tracker
from cityguard_ray.ingest.tracking.appearance import Scene
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.footage import Footage
from cityguard_ray.ingest.tracking.tracklets import BOX, best_frames
from cityguard_ray.library.gallery import create_gallery
from tests.ingest.conftest import BLUE, GREEN, RED
from tests.videos import walk, write_video, write_walks


def options(video, masks=(), **settings):
    boxes, tracking = video.with_suffix(".txt"), TrackingConfig(**settings)
    return VideoOptions("gate", "2026-05-04T08:00:00Z", boxes, masks, tracking=tracking)


def spans(video, encoder=None, **settings):
    manifest = track(video, options(video, **settings), encoder).manifest
    return [tuple(manifest.frames[rows[[0, -1]]].tolist()) for rows in manifest.tracks()]


def test_the_drawn_passages_are_found_in_their_detections(cli, filmed_city, tmp_path):
    result = cli("track", filmed_city / "recordings.csv", "--out", tmp_path / "found.csv")
    found, truth = load_data(tmp_path / "found.csv"), load_data(filmed_city)
    assert result["tracks"] == len(truth.tracks()) == 12
    assert all("It pauses for" in warning for warning in result["warnings"])  # While nobody passes.
    assert len(drop_unreadable(found)) == result["boxes"]
    pairs = set()
    for row, time in enumerate(truth.times):
        same_frame = (found.times == time) & (found.text("camera") == truth.text("camera")[row])
        box = np.array(truth.source(row)[1])
        (match,) = (
            n for n in np.flatnonzero(same_frame) if abs(found.source(n)[1] - box).max() < 9
        )
        assert found.frames[match] == truth.frames[row]
        pairs.add((truth.text("track")[row], found.text("track")[match]))
    assert len(pairs) == len({name for _, name in pairs}) == 12


def test_a_broken_track_is_joined_by_appearance_and_filled_in(tmp_path, colours):
    walks = {RED: walk(1, 80, 30, 2), BLUE: walk(1, 15, 225, 0)}
    video = write_walks(tmp_path / "a.avi", walks, 80, unseen={(RED, n) for n in range(30, 55)})
    assert spans(video) == [(2, 29), (2, 15), (56, 80)]
    found = track(video, options(video), colours).manifest
    red, _ = found.tracks()
    assert found.frames[red].tolist() == list(range(2, 81))
    assert found.source(red[40])[1] == pytest.approx((112, 20, 20, 50), abs=1)
    assert (found.text("visible")[red[40]], found.text("visible")[red[5]]) == ("0.00", "1.00")
    assert colours.crops < 20


def test_a_swapped_track_is_split_and_impostors_stay_apart(tmp_path, colours):
    walks = {RED: walk(1, 40, 30, 2), GREEN: walk(41, 80, 116, 2), BLUE: walk(1, 15, 225, 0)}
    video = write_walks(tmp_path / "a.avi", walks, 80)
    assert spans(video) == [(2, 80), (2, 15)]
    assert spans(video, colours) == [(2, 40), (2, 15), (41, 80)]


def test_whoever_comes_in_after_somebody_left_is_another_passage(tmp_path, colours):
    video = write_walks(tmp_path / "a.avi", {RED: walk(1, 20, 60, -3) | walk(45, 64, 3, 3)}, 70)
    assert spans(video, colours) == [(2, 20), (46, 64)]


@pytest.mark.parametrize(("nearest", "passages"), [(0, 2), (20, 1)])
def test_look_alikes_who_pass_each_other_at_a_side_stay_apart(tmp_path, colours, nearest, passages):
    out_and_in = walk(1, 30, nearest + 87, -3) | walk(31, 60, nearest, 3)
    video = write_walks(tmp_path / "a.avi", {RED: out_and_in}, 60)
    assert len(spans(video, colours)) == passages


def test_people_come_and_go_at_the_edge_of_where_anybody_is_seen():
    scene, boxes = Scene((1920, 1080)), np.zeros(3, BOX)
    boxes["xywh"] = [[0, 300, 20, 50], [300, 300, 20, 50], [600, 300, 20, 50]]
    scene.observe(boxes["xywh"][1:2])
    assert scene.at_edge(boxes).tolist() == [True, False, False]
    scene.observe(boxes["xywh"])
    assert scene.at_edge(boxes).tolist() == [True, False, True]


def test_given_tracks_stay_as_they_are_unless_short_or_masked(tmp_path, colours):
    walks = {RED: walk(1, 15, 30, 2) | walk(60, 70, 9, 0), GREEN: walk(3, 6, 99, 0)}
    video = write_walks(tmp_path / "a.avi", walks | {BLUE: walk(5, 30, 200, 0)}, 70, numbered=True)
    found = track(video, options(video), colours)
    assert [len(rows) for rows in found.manifest.tracks()] == [26, 26]
    assert found.warnings == ["a.avi: Left out 1 track(s) shorter than min_seconds=0.9."]
    picture = np.full((96, 256), 255, np.uint8)
    picture[:, 190:] = 0
    Image.fromarray(picture).save(tmp_path / "mask.png")
    for mask in ("190,0,66,96", str(tmp_path / "mask.png")):
        assert spans(video, masks=(mask,)) == [(1, 70)]


@pytest.mark.parametrize("skipping", [{"every": 4}, {"interval": 0.4}])
def test_the_frames_between_looks_are_filled_in(tmp_path, skipping):
    video = write_walks(tmp_path / "a.avi", {RED: walk(1, 40, 30, 3)}, 40)
    found = track(video, options(video, **skipping)).manifest
    assert found.frames.tolist() == list(range(5, 38))
    assert found.frames[found.text("visible") != "0.00"].tolist() == list(range(5, 41, 4))
    assert np.diff(found.times) == pytest.approx(0.1, abs=1e-5)
    assert found.table["x"].to_numpy() == pytest.approx(27 + 3 * found.frames, abs=0.5)


def test_looks_follow_the_clock_when_the_rate_changes(tmp_path):
    stamps = [*range(0, 1400, 40), *range(1400, 2600, 200)]  # 25 frames a second, and then 5.
    video = write_video(tmp_path / "a.mkv", milliseconds=stamps)
    video.with_suffix(".txt").write_text("".join(f"{n},-1,30,9,20,50,0.9\n" for n in range(1, 42)))
    found = track(video, options(video, interval=0.2)).manifest
    assert np.diff(found.times[found.text("visible") != "0.00"]) == pytest.approx([0.2] * 11)


def test_passages_come_out_while_the_recording_is_read(tmp_path, colours, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_TRACK_SECONDS", 15)
    video = write_walks(
        tmp_path / "a.avi", {RED: walk(1, 260, 99, 0), BLUE: walk(5, 30, 9, 0)}, 260
    )
    footage = Footage(find_recordings(video, options(video, gap_seconds=2))[0].opened(), colours)
    batches = [*(footage.settle() for _ in footage.read()), footage.settle(end=True)]
    assert [[p.boxes["frame"][0] for p in batch] for batch in batches] == [[2, 6], [153]]


def test_the_best_frames_are_whole_uncovered_and_few(filmed_city):
    areas, visible = np.array([20, 100, 100, 100, 100.0]), np.array([1, 1, 0.3, 0, 0.9])
    assert best_frames(areas, visible).tolist() == [1, 4]
    assert len(best_frames(np.full(500, 100), np.ones(500))) == 16
    best = load_tracks(filmed_city / "recordings.csv")
    assert set(Counter(best.text("camera")[[rows[0] for rows in best.tracks()]]).values()) == {6}
    assert min(map(float, best.text("visible"))) >= 0.7
    assert sorted(best.camera_map.cameras) == ["cam01", "cam02"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"min_height": 80}, "lower than min_height=80"),
        ({"masks": ("0,0,99,96",)}, "every box lay in a mask"),
        ({"confidence": 0.95}, "no box reached confidence=0.95"),
        ({"every": 3}, "followed for min_seconds=0.9, with one look in 0.3 s at its 1.1 s"),
    ],
)
def test_tracking_nobody_has_a_cause(tmp_path, settings, cause):
    video = write_walks(tmp_path / "a.avi", {RED: walk(1, 12, 30, 2)}, 12)
    assert spans(video) == [(2, 12)]
    assert cause in track(video, options(video, **settings)).warnings[0]


def test_boxes_too_far_apart_to_follow_are_named(tmp_path):
    unseen = {(RED, n) for n in range(80) if n % 20}
    video = write_walks(tmp_path / "a.avi", {RED: walk(1, 80, 30, 2)}, 80, unseen=unseen)
    assert "Its boxes are 2.0 s apart" in "".join(track(video, options(video)).warnings)


def test_adapting_to_recordings_opens_parses_and_decodes_each_once(
    filmed_city, model_folder, encoder, tmp_path, monkeypatch
):
    calls = Counter()
    for owner, name in ((VideoFile, "__init__"), (VideoFile, "frames"), (recording, "read_boxes")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name), calls))
    manifest = load_tracks(filmed_city / "recordings.csv", encoder=encoder)
    reused = site_tracks(encoder, manifest, frames=4)
    assert calls == {"__init__": 2, "frames": 2, "read_boxes": 2}
    decoded = site_tracks(encoder, manifest.plain(), frames=4)
    assert calls["frames"] == 4 and type(reused.manifest) is type(decoded.manifest)
    assert np.allclose(reused.means, decoded.means, atol=2e-3)
    calls.clear()
    gallery = create_gallery(tmp_path / "g", model_folder, Policy(mechanism="none"))
    assert add_recordings(gallery, encoder, find_recordings(filmed_city / "recordings.csv")).added
    assert (calls["__init__"], calls["read_boxes"]) == (2, 2)


def counted(function, calls):
    return lambda *a, **named: calls.update([function.__name__]) or function(*a, **named)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--start 0", "needs --camera, and --start"),
        ("--camera a --start 03/04/2026", "ambiguous"),
        ("--camera a --start 0 --mask 0.1,0.1,0.5,0.5", "Cannot read the mask"),
        ("--camera a --start 0 --mask 900,900,5,5", "covers none"),
        ("--camera a --start 0 --tracking jion=1", "Did you mean 'join'"),
        ("--camera a --start 0 --fps 0", "fps cannot be 0"),
        ("--camera a --start 0 --every 40", "one frame in 4.0 s, and most people would be missed"),
        ("--camera a --start 0 --every 2 --interval 1", "--every and --interval say the same"),
        ("--camera a --start 0 --detector lost.onnx", "The detector lost.onnx does not exist"),
        ("--camera a --start 0", "Fetch it on another machine, and give that file as --detector"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, flags, message):
    video, out = write_video(tmp_path / "a.mp4", 3), tmp_path / "a.csv"
    assert message in cli("track", video, "--out", out, *flags.split(), status=2)["error"]


def test_a_table_names_the_row_that_lacks_something(tmp_path):
    (tmp_path / "day.csv").write_text("Path;Camera;Start\nday\\a.mp4;gate;0\nb.mp4;gate;\n")
    with pytest.raises(InputError, match="row 3, column start"):
        find_recordings(tmp_path / "day.csv")
    (tmp_path / "crops.csv").write_text("path,camera,start\na.jpg,gate,early\n")
    assert find_recordings(tmp_path / "crops.csv") == []


def test_a_server_without_gl_is_told_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trackers", None)
    with pytest.raises(InputError, match="apt-get install libgl1"):
        spans(write_walks(tmp_path / "a.avi", {RED: walk(1, 3, 30, 2)}, 3))


def test_a_link_leads_to_the_recording_and_the_offset_also_from_a_released_name():
    def linked(name, time=112.5, *place):
        return link(template, Record(1, 0, 0, name, "hall/east", time, 0, b"", b"", *place))

    require_template(template := "https://video.example/{recording}#t={offset}")
    name = "hall/east/1970-01-01T00:01:40Z/day 1/a.mp4/7"
    expected = "https://video.example/day%201/a.mp4#t=12.5"
    assert linked("t7", 0, "day 1/a.mp4", 12.5) == linked(name) == expected
    assert linked(name, 100).endswith("#t=0")
    assert linked("t7", 0, "../a.mp4", 1) is None
    for other in ("t000017", name.replace("day 1", ".."), name.replace("01-01", "13-45")):
        assert linked(other) is None
