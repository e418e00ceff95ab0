from datetime import datetime
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from cityguard_ray.data.imaging import pixels
from cityguard_ray.data.load import load_data
from cityguard_ray.data.video import files, packets, pictures
from cityguard_ray.data.video.frames import VideoError, is_video_file
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.errors import InputError
from tests.builders import manifest_of, write_images
from tests.videos import number_of, numbered_frame, write_dav, write_video

KINDS = [
    ("a.mp4", "libx264"),
    ("a.MOV", "libx265"),
    ("a.mkv", "libx265"),
    ("a.mkv", "libx264"),
    ("a.avi", "libx264"),
    ("a.avi", "mpeg4"),
    ("a.ts", "libx264"),
    ("a.ts", "libx265"),
    ("a.mpg", "libx264"),
    ("a.flv", "libx264"),
    ("a.h264", "libx264"),
    ("a.hevc", "libx265"),
]


@pytest.fixture
def decoded(monkeypatch):
    """The numbers of the frames that FFmpeg has had to decode."""
    numbers, frame = [], pictures.Frame
    monkeypatch.setattr(pictures, "Frame", lambda n, *rest: numbers.append(n) or frame(n, *rest))
    return numbers


def listing(folder, *rows):
    lines = [f"{path},{frame},0,0,20,20" for path, frame in rows]
    (folder / "manifest.csv").write_text("\n".join(["path,frame,x,y,w,h", *lines]))
    return load_data(folder)


def shown(batches):
    return [(row, number_of(crop)) for batch in batches for row, crop in zip(*batch, strict=True)]


@pytest.mark.parametrize(("name", "codec"), KINDS)
def test_frames_count_from_one_in_order_and_after_a_seek(tmp_path, name, codec):
    video = open_video(write_video(tmp_path / name, codec=codec))
    frames = list(video.frames())
    assert [(f.number, number_of(f.image())) for f in frames] == [(n, n) for n in range(1, 31)]
    assert [f.seconds for f in frames] == pytest.approx(np.arange(30) / 10)
    assert (video.size, video.cut_off, video.damaged) == ((96, 64), False, 0)
    for wanted in ([30], [2, 9, 16, 17, 27], [18]):
        assert [number_of(f.image()) for f in video.frames(wanted)] == wanted


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_times_come_from_the_timestamps(tmp_path, name):
    video = open_video(write_video(tmp_path / name, milliseconds=[500, 540, 580, 2500, 2600]))
    assert [f.seconds for f in video.frames()] == pytest.approx([0, 0.04, 0.08, 2, 2.1])
    assert not video.cut_off


def test_recorders_own_containers_are_read_under_any_name(tmp_path):
    program_stream = write_video(tmp_path / "a.vob").read_bytes()
    (tmp_path / "hikvision.mp4").write_bytes(b"IMKH".ljust(40, b"\0") + program_stream)
    (tmp_path / "export.bin").write_bytes(program_stream)
    write_dav(
        tmp_path / "a.dav", write_video(tmp_path / "a.h264"), start := datetime(2026, 5, 4, 8)
    )
    for name in ("hikvision.mp4", "export.bin", "a.dav"):
        frames = list(open_video(tmp_path / name).frames())
        assert is_video_file(tmp_path / name)
        assert [number_of(f.image()) for f in frames] == list(range(1, 31))
        assert [f.seconds for f in frames] == pytest.approx(np.arange(30) / 10)
    assert files.stated_start(tmp_path / "a.dav") == start


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_turned_or_mirrored_video_is_shown_as_a_player_shows_it(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mp4", 1, display=(degrees, mirrored), aspect=Fraction(2))
    video, wanted = open_video(path), np.rot90(numbered_frame(1), degrees // 90)
    wanted, frame = wanted[:, ::-1] if mirrored else wanted, next(video.frames())
    assert np.abs(np.asarray(frame.image(), int) - wanted).mean() < 3
    assert np.abs(frame.thumbnail(video.size).astype(int) - wanted[..., 0]).mean() < 3
    assert video.aspect == (0.5 if degrees % 180 else 2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_cut_off_file_gives_what_it_has_and_says_so(tmp_path, name):
    muxing = {"movflags": "faststart"} if name == "a.mp4" else {}
    whole = write_video(tmp_path / name, 40, "mpeg4", **muxing).read_bytes()
    starts = [n for n in range(len(whole)) if whole.startswith(b"\0\0\1\xb6", n)]
    (tmp_path / name).write_bytes(whole[: starts[20] + 5])
    usable = pixels.drop_unreadable(listing(tmp_path, (name, 10), (name, 35)))
    assert usable.frames.tolist() == [10]
    assert usable.skipped[0].reason == "it is cut off before frame 35"


def test_only_a_video_file_is_opened(tmp_path):
    write_video(tmp_path / "real.mkv")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mkv\n")
    with pytest.raises(VideoError, match="not an MP4"):
        open_video(tmp_path / "list.mp4")
    with pytest.raises(VideoError, match="does not exist"):
        open_video(f"concat:{tmp_path}/real.mkv")


def test_the_limits_are_stated(tmp_path, monkeypatch):
    monkeypatch.setattr(packets, "MAX_FRAMES", 5)
    with pytest.raises(VideoError, match="more than 5 frames"):
        list(open_video(write_video(tmp_path / "a.mp4")).frames())
    monkeypatch.setattr(files, "MAX_PIXELS", 1000)
    with pytest.raises(VideoError, match="more than 1,000 pixels"):
        open_video(tmp_path / "a.mp4")


@pytest.mark.parametrize("first", [0, 1])
def test_a_folder_of_numbered_frames_is_a_recording(tmp_path, first):
    (tmp_path / "seq/img1").mkdir(parents=True)
    (tmp_path / "seq/seqinfo.ini").write_text("[Sequence]\nframeRate=4\n")
    for n in range(12):
        Image.fromarray(numbered_frame(n + 1)).save(tmp_path / f"seq/img1/cam2_{n + first}.png")
    manifest = listing(tmp_path, ("seq", 10), ("seq/img1", 2))
    assert sorted(shown(pixels.decode_batches(manifest, (8, 8), {}))) == [(0, 10), (1, 2)]
    assert next(open_video(tmp_path / "seq").frames([3])).seconds == 0.5


def test_rows_grouped_by_track_keep_their_order_and_share_one_reading(tmp_path, decoded, encoder):
    write_video(tmp_path / "a.mp4")
    Image.fromarray(numbered_frame(33)).save(tmp_path / "still.png")
    frames = [5, 12, 20, 33, 3, 13, 4]
    manifest = listing(tmp_path, *[("still.png" if n == 33 else "a.mp4", n) for n in frames])
    found = shown(pixels.decode_batches(manifest, (8, 8), {}, 3))
    assert sorted(found) == list(enumerate(frames))
    assert decoded == list(range(1, 21))
    each = [encoder.raw(manifest.take([row]))[1][0] for row in range(len(frames))]
    assert encoder.raw(manifest)[1] == pytest.approx(np.array(each), abs=1e-4)


def test_a_cache_is_filled_in_one_pass_and_seeks_for_the_rest(tmp_path, decoded):
    write_video(tmp_path / "a.mp4")
    manifest = listing(tmp_path, *[("a.mp4", n) for n in (28, 3, 11, 19)])
    cache = pixels.ImageCache(manifest, (8, 8), 3 * 8 * 8 * 3)
    assert [number_of(cache[[row]][0]) for row in (1, 2, 0)] == [3, 11, 28]
    assert decoded == list(range(1, 29))
    assert number_of(cache[[3]][0]) == 19
    assert len(decoded) < 28 + 9


def test_threads_that_share_a_cache_read_a_recording_once(tmp_path, decoded):
    write_video(tmp_path / "a.mp4")
    frames = [28, 3, 11, 19]
    cache = pixels.ImageCache(listing(tmp_path, *[("a.mp4", n) for n in frames]), (8, 8), 1 << 20)
    assert list(pixels.prefetched(lambda row: number_of(cache[[row]][0]), range(4), 4)) == frames
    assert decoded == list(range(1, 29))


def test_a_frame_that_cannot_be_is_named(tmp_path):
    write_video(tmp_path / "a.mp4")
    usable = pixels.drop_unreadable(listing(tmp_path, ("a.mp4", 1), ("a.mp4", 31)))
    assert [entry.reason for entry in usable.skipped] == ["it has no frame 31"]
    with pytest.raises(InputError, match=r"row 2, column frame: '0' is not a frame\. Count from 1"):
        listing(tmp_path, ("a.mp4", 0))


def test_beside_images_a_frame_column_is_a_group(tmp_path):
    manifest = listing(write_images(tmp_path, "a.png", "b.png"), ("a.png", "007"), ("b.png", "day"))
    assert manifest.distinct("frame") == ["007", "day"]
    assert len(pixels.drop_unreadable(manifest)) == 2
    assert "frame" not in manifest_of(path=["a.png"]).table.column_names


def test_a_missing_column_is_added():
    manifest = manifest_of(path=["a", "b"]).with_text("person", ["7", None])
    assert manifest.text("person").tolist() == ["7", ""]


def test_a_no_break_space_around_a_name_is_not_part_of_it():
    manifest = manifest_of(identity=["ann", "ann\xa0"], camera=["\u202fgate 1", "gate 1"])
    assert (manifest.distinct("identity"), manifest.distinct("camera")) == (["ann"], ["gate 1"])
