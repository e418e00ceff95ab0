import os
from datetime import datetime

import pytest

from cityguard_ray.data.load import load_data
from cityguard_ray.data.parsing.times import format_time
from cityguard_ray.errors import InputError
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings
from cityguard_ray.ingest.recordings.recorders import RecorderFolder
from cityguard_ray.ingest.tracked import load_tracks, track
from tests.builders import write_images
from tests.ingest.conftest import CROSSING, FILES, RED
from tests.videos import walk, write_cut, write_video, write_walks

BERLIN = VideoOptions(zone="Europe/Berlin")


def folder_with(root, *names, **how):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_video(root / name, 3, **how)
    return root


def starts(data, options=None):
    return [(each.camera, format_time(each.start)) for each in find_recordings(data, options)]


def test_a_recorder_s_times_need_a_zone_unless_it_is_known(tmp_path):
    local = folder_with(tmp_path / "local", "gate/2026-05-04_08-00-00.mp4")
    with pytest.raises(InputError, match="nothing says in which time zone"):
        find_recordings(local)
    assert starts(local, BERLIN) == [("gate", "2026-05-04T06:00:00Z")]
    frigate = folder_with(tmp_path / "frigate", "2026-05-04/08/gate/00.10.mp4")
    assert starts(frigate) == starts(frigate / "2026-05-04") == [("gate", "2026-05-04T08:00:10Z")]
    assert "Frigate's paths, in UTC" in find_recordings(frigate).understood
    assert "Frigate writes" in find_recordings(frigate, BERLIN).warnings[0]
    with pytest.raises(InputError, match="such as Europe/Berlin"):
        find_recordings(local, VideoOptions(zone="berln"))


def test_a_given_start_without_a_zone_is_utc_and_says_so(tmp_path):
    video = write_video(tmp_path / "a.mp4", 3)
    found = find_recordings(video, VideoOptions("gate", "2026-05-04 08:00"))
    assert "read as UTC" in found.warnings[0]
    zoned = VideoOptions("gate", "2026-05-04 08:00", zone="Europe/Berlin")
    assert (found[0].start - find_recordings(video, zoned)[0].start) == 7200


def test_the_repeated_and_the_missing_hour_are_resolved_or_named(tmp_path):
    names = [f"gate/2026-10-25_02-{minute}-00.mp4" for minute in (10, 20, 30)]
    root = folder_with(tmp_path / "nvr", *names, "gate/2026-03-29_02-30-00.mp4")
    for name, written in zip(names, ("02:10:01+01:00", "02:20:01+02:00"), strict=False):
        os.utime(root / name, (datetime.fromisoformat(f"2026-10-25T{written}").timestamp(),) * 2)
    assert starts(root, BERLIN) == [
        ("gate", "2026-10-25T00:20:00Z"),
        ("gate", "2026-10-25T01:10:00Z"),
    ]
    missing, repeated = (each.reason for each in find_recordings(root, BERLIN).skipped)
    assert "skips when summer time begins" in missing and "repeats when summer time" in repeated
    (root / "day.csv").write_text(f"path,camera,start\n{names[0]},gate,2026-10-25 02:30\n")
    with pytest.raises(InputError, match=r"row 2.*02:30:00\+02:00 or .*02:30:00\+01:00"):
        find_recordings(root / "day.csv", BERLIN)


def test_metadata_gives_a_start_and_a_file_without_any_is_named(cli, tmp_path):
    root = folder_with(tmp_path, "gate/0002.mp4")
    assert "--pattern" in cli("data", "inspect", root, status=2)["error"]
    write_video(root / "gate/0001.mp4", 3, created="2026-05-04T08:00:00Z")
    summary = cli("data", "inspect", root)
    assert [(c["camera"], c["since"], c["until"]) for c in summary["cameras"]] == [
        ("gate", "2026-05-04T08:00:00Z", "2026-05-04T08:00:00.300000Z")
    ]
    assert [each["path"] for each in summary["skipped"]] == ["gate/0002.mp4"]
    assert "metadata" in summary["warnings"][0]
    assert "gate/0001.mp4" in cli("data", "inspect", root, as_json=False)


def test_crops_with_a_stray_video_stay_crops(tmp_path):
    write_images(tmp_path, *(f"{n}/{n}.png" for n in range(12)))
    assert not find_recordings(folder_with(tmp_path, "1777882530.mp4"))


def test_a_poll_gives_each_file_once_and_lists_only_changed_folders(tmp_path, monkeypatch):
    folder = RecorderFolder(folder_with(tmp_path, "a/1.mp4", "b/1.mp4", "b/.2.mp4"), VideoOptions())
    (tmp_path / "b/loop").symlink_to(tmp_path)
    for each in (tmp_path, tmp_path / "a", tmp_path / "b"):
        os.utime(each, (0, 0))
    assert folder.poll() == ["a/1.mp4", "b/1.mp4"]
    folder_with(tmp_path, "b/2.mp4")
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    assert (folder.poll(), folder.poll(), set(listed)) == (["b/2.mp4"], [], {f"{tmp_path}/b/"})


def spans(manifest):
    return [tuple((manifest.times[rows[[0, -1]]] % 60).round(1)) for rows in manifest.tracks()]


def test_a_folder_of_short_files_gives_the_tracks_of_the_whole(
    cli, cut, detected, colours, tmp_path
):
    whole = write_walks(tmp_path / "1777881600.mkv", CROSSING, 40 * len(FILES))
    one = track(whole, VideoOptions("gate", tracking=detected.tracking), colours).manifest
    found = track(cut, detected, colours)
    assert spans(found.manifest) == spans(one) and len(one.tracks()) == 3
    assert found.warnings == []
    cli("track", cut, "--detector", detected.tracking.detector, "--out", tmp_path / "found.csv")
    written = load_data(tmp_path / "found.csv")
    first = written.take(written.tracks()[0])
    assert sorted(set(first.text("recording"))) == FILES[:2]
    assert (first.frames.max(), first.frames.min()) == (40, 1)
    assert len(load_tracks(cut, detected).tracks()) == 3


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("seconds", [(0, 4, 8, 12), (0, 5, 8, 13)])
def test_given_boxes_go_on_across_cuts_whose_starts_are_rounded(tmp_path, numbered, seconds):
    rows = ["path,camera,start,boxes"]
    for n, path in enumerate(paths := [tmp_path / f"{n}.mkv" for n in range(4)]):
        walks = dict(reversed(CROSSING.items())) if n % 2 else CROSSING  # Other numbers.
        (tmp_path / f"{n}").mkdir()
        own = write_cut([tmp_path / f"{n}/{p.name}" for p in paths], walks, 40, numbered=numbered)[
            n
        ]
        rows.append(f"{n}/{path.name},gate,{1000 + seconds[n]},{own.with_suffix('.txt')}")
    (tmp_path / "day.csv").write_text("\n".join(rows))
    found = track(tmp_path / "day.csv").manifest
    assert [len(rows) + (not numbered) for rows in found.tracks()] == [30, 60, 30]


@pytest.mark.parametrize(("numbers", "tracks"), [((6, 7), 2), ((6, 6), 1), ((6, 1), 1)])
def test_a_tool_that_counts_on_across_a_cut_is_believed(tmp_path, numbers, tracks):
    rows = ["path,camera,start,boxes"]
    for n, number in enumerate(numbers):
        video = write_walks(tmp_path / f"{n}.mkv", {RED: walk(1, 40, 40 * n, 1)}, 40)
        lines = [line.split(",") for line in video.with_suffix(".txt").read_text().splitlines()]
        numbered = (",".join([frame, str(number), *box]) for frame, _, *box in lines)
        video.with_suffix(".txt").write_text("\n".join(numbered))
        rows.append(f"{n}.mkv,gate,{1000 + 4 * n},{n}.txt")
    (tmp_path / "day.csv").write_text("\n".join(rows))
    assert len(track(tmp_path / "day.csv").manifest.tracks()) == tracks
