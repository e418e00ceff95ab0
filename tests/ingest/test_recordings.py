import shutil
import time
from dataclasses import replace

import numpy as np
import pytest

from cityguard_ray.data.imaging.pixels import ImageCache
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import ConflictError, InputError
from cityguard_ray.gallery import camera_status, records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import audit
from cityguard_ray.gallery.links import link
from cityguard_ray.gallery.store.tables import recordings
from cityguard_ray.gallery.upkeep.changes import clean_up
from cityguard_ray.ingest import add_recordings as adding, checkpoints, feed
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.footage import Footage
from cityguard_ray.library.gallery import create_gallery
from tests.builders import all_bytes, held, logged, spent, stored
from tests.ingest.conftest import FILES, START
from tests.videos import walk, write_walks

WALKS = {
    (220, 20, 20): walk(1, 30, 3, 7),
    (20, 220, 20): walk(41, 70, 230, -7),
    (20, 20, 220): walk(81, 110, 3, 7),
}


@pytest.fixture
def video(tmp_path):
    return write_walks(tmp_path / "a.mkv", WALKS, 120)


@pytest.fixture
def add(gallery, encoder):
    def call(video, camera="gate", start=1000, masks=(), skip_refused=False, **settings):
        boxes, tracking = video.with_suffix(".txt"), TrackingConfig(**settings)
        found = find_recordings(video, VideoOptions(camera, start, boxes, masks, None, tracking))
        return adding.add_recordings(gallery, encoder, found, skip_refused=skip_refused)

    return call


def counts(result):
    return result.added, result.duplicates


def test_a_table_becomes_the_records_that_its_manifest_would(
    cli, filmed_city, model_folder, encoder, tmp_path
):
    one, other = (
        create_gallery(tmp_path / name, model_folder, Policy(mechanism="none")) for name in "ab"
    )
    table, manifest = filmed_city / "recordings.csv", tmp_path / "found.csv"
    assert cli("gallery", "add", one.path, table)["added"] == 12
    cli("track", table, "--model", model_folder, "--out", manifest)
    assert cli("gallery", "add", one.path, manifest)["duplicates"] == 12
    assert cli("gallery", "add", other.path, manifest)["added"] == 12
    places = ({(r.track, r.recording, r.offset) for r in held(each)} for each in (one, other))
    assert next(places) == next(places)
    direct, listed = stored(one), stored(other)
    similarity = np.stack([*direct.values()]) @ np.stack([listed[name] for name in direct]).T
    assert similarity.argmax(axis=1).tolist() == list(range(12))
    assert similarity.diagonal().min() > 0.9


def test_no_pixel_and_no_clean_vector_is_written(cli, gallery, filmed_city, encoder, monkeypatch):
    clean, add = [], records.add
    monkeypatch.setattr(records, "add", lambda g, t, v, *r: clean.extend(v) or add(g, t, v, *r))
    before = set(gallery.path.parent.rglob("*")) | set(filmed_city.rglob("*"))
    cli("gallery", "add", gallery.path, filmed_city / "recordings.csv")
    written = (set(gallery.path.parent.rglob("*")) | set(filmed_city.rglob("*"))) - before
    assert all(file.name.startswith("store.sqlite") for file in written)
    everything = all_bytes(gallery.path)
    assert len(clean) == 12 and not any(vector.tobytes()[:16] in everything for vector in clean)
    crops = ImageCache(load_data(filmed_city), encoder.size, 0)[range(12)]
    assert not any(crop[16].tobytes() in everything for crop in crops)
    assert audit.verify(gallery.store).problem is None


def test_a_finished_recording_is_not_read_again_even_after_an_erasure(
    add, gallery, video, monkeypatch
):
    assert counts(add(video)) == (3, 0)
    records.erase(gallery, track=held(gallery)[1].track)
    assert counts(add(write_walks(video.with_name("copy.mkv"), WALKS, 120))) == (0, 2)
    monkeypatch.setattr(adding, "Feed", None)
    again = add(video.with_name("copy.mkv"))
    assert (counts(again), again.gone, records.count(gallery)) == ((0, 2), 1, 2)


def test_footage_that_a_restore_lost_is_never_called_a_duplicate(cli, gallery, video, tmp_path):
    table, new = video.with_name("day.csv"), tmp_path / "new"
    table.write_text("path,camera,start,boxes\na.mkv,gate,0,a.txt\n")
    cli("gallery", "backup", gallery.path, "--out", tmp_path / "backup")
    cli("gallery", "add", gallery.path, table)
    cli("gallery", "restore", tmp_path / "backup", new, "--journal", gallery.path / "journal")
    first, second = (cli("gallery", "add", new, table, "--skip-refused") for _ in range(2))
    assert ["lost in a restore" in each for each in first["refused"]] == [True] * 3
    assert [second[name] for name in ("added", "duplicates", "gone")] == [0, 0, 3]


def add_folder(gallery, encoder, data, options):
    return adding.add_recordings(gallery, encoder, find_recordings(data, options))


def assert_each_paid_once(gallery, seconds=(2.7, 6.9, 12.0)):
    assert sorted(r.time - START for r in held(gallery)) == pytest.approx(seconds, abs=0.35)
    assert {spent(gallery, name, "gate") for name in stored(gallery)} == {20}


def test_a_recorder_s_folder_is_stored_once_with_links_and_status(cli, gallery, cut, detected):
    command = ("gallery", "add", gallery.path, cut, "--detector", detected.tracking.detector)
    assert [cli(*command)[name] for name in ("added", "duplicates")] == [3, 3]
    assert_each_paid_once(gallery)
    green = sorted(held(gallery), key=lambda record: record.time)[1]
    assert link("v://{recording}#t={offset}", green) == f"v://{FILES[1]}#t={green.offset:g}"
    assert green.offset == pytest.approx(green.time - START - 4, abs=1e-3)
    assert not logged(gallery, "recording")
    status = camera_status.footage(gallery)["gate"]
    assert (status["read_until"], status["gaps"]) == ("2026-05-04T08:00:16Z", [])


def test_files_that_are_added_one_by_one_charge_nobody_twice(gallery, encoder, cut, detected):
    options = replace(detected, camera="gate")
    added = [add_folder(gallery, encoder, cut / name, options).added for name in FILES]
    assert added == [1, 1, 0, 1]
    assert_each_paid_once(gallery)
    assert counts(add_folder(gallery, encoder, cut, detected)) == (0, 3)


@pytest.mark.parametrize("dies_at", range(1, 9))
def test_a_kill_at_any_commit_loses_and_repeats_nothing(
    gallery, encoder, cut, detected, monkeypatch, dies_at
):
    def save_or_die(*given):
        save(*given)
        if next(calls) == dies_at:
            raise KeyboardInterrupt

    save, calls = recordings.save, iter(range(1, 999))
    quick = replace(detected, tracking=detected.tracking.model_copy(update={"gap_seconds": 0}))
    monkeypatch.setattr(feed, "SETTLE_SECONDS", 1)
    monkeypatch.setattr(feed, "_SECONDS_PER_COMMIT", 2)
    monkeypatch.setattr(recordings, "save", save_or_die)
    with pytest.raises(KeyboardInterrupt):
        add_folder(gallery, encoder, cut, quick)
    before = records.count(gallery)
    assert counts(add_folder(gallery, encoder, cut, quick)) == (3 - before, before)
    assert_each_paid_once(gallery)


def test_a_long_file_is_resumed_near_where_it_stopped(
    gallery, encoder, detected, tmp_path, monkeypatch
):
    def die(self, frame, *boxes):
        if frame.seconds > 75 and not seen:
            raise KeyboardInterrupt
        seen.extend([frame.seconds] * bool(seen))
        follow(self, frame, *boxes)

    walks = {(220, 20, 20): walk(1, 30, 3, 3) | walk(580, 780, 20, 1)}
    video = write_walks(tmp_path / f"{START}.mkv", walks, 800)
    follow, seen, options = Footage._follow, [], replace(detected, camera="gate")
    monkeypatch.setattr(Footage, "_follow", die)
    monkeypatch.setattr(feed, "_SECONDS_PER_COMMIT", 0)
    with pytest.raises(KeyboardInterrupt):
        add_folder(gallery, encoder, video, options)
    seen.append(999)
    assert counts(add_folder(gallery, encoder, video, options)) == (1, 1)
    assert 30 < min(seen) < 40
    assert_each_paid_once(gallery, (0.3, 58.2))


def test_two_readers_of_the_same_files_store_each_passage_once(gallery, encoder, cut, detected):
    tasks = [checkpoints.task_for(gallery, each, None) for each in find_recordings(cut, detected)]
    slower = feed.Feed(gallery, encoder, "test", skip_refused=True)
    for task in tasks:
        list(slower.read(task))
    add_folder(gallery, encoder, cut, detected)
    with pytest.raises(feed.OvertakenError):
        slower.finish()
    assert_each_paid_once(gallery)


def test_progress_expires_with_the_records_and_old_files_are_not_read(
    model_folder, encoder, cut, detected, tmp_path, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: now)
    now = START + 60
    gallery = create_gallery(tmp_path / "h", model_folder, Policy(epsilon=20, retention_days=1))
    assert add_folder(gallery, encoder, cut, detected).added == 3
    for _ in range(56):
        now += 1800
        clean_up(gallery)
    assert not checkpoints.around(gallery, "gate", 0, now)
    with pytest.raises(InputError, match=r"4 recording\(s\) are older than the retention period"):
        add_folder(gallery, encoder, cut, detected)
    shutil.copy(cut / FILES[0], cut / f"gate/{now - 9}.mkv")
    result = add_folder(gallery, encoder, cut, detected)
    assert result.added == 1 and "were not read" in result.warnings[-1]


def test_a_growing_file_adds_only_those_who_came_since(add, gallery, video):
    whole = video.read_bytes()
    starts = [n for n in range(len(whole)) if whole.startswith(b"\0\0\1\xb6", n)]
    results = []
    for frames in (56, 84, 119):  # Half of the second passage, then three frames of the third.
        video.write_bytes(whole[: starts[frames]] if frames < 119 else whole)
        results.append(add(video))
    assert [counts(result) for result in results] == [(2, 0), (0, 2), (1, 2)]
    assert ["cut off" in "".join(result.warnings) for result in results] == [True, True, False]
    assert records.count(gallery) == 3


def test_what_would_charge_a_passage_twice_is_refused(add, gallery, video, tmp_path):
    add(video)
    other = write_walks(tmp_path / "other.mkv", {(9, 99, 99): walk(1, 30, 99, 1)}, 120)
    shifted = shutil.copy(video, tmp_path / "shifted.mkv")
    shifted.with_suffix(".txt").write_text(
        video.with_suffix(".txt").read_text().replace("50", "48")
    )
    for arguments, message in [
        ({"video": video, "every": 2}, "other settings"),
        ({"video": video, "masks": ("0,0,9,9",)}, "other settings or masks"),
        ({"video": shifted}, "other boxes"),
        ({"video": other}, "Another video"),
        ({"video": video, "start": 1003}, "overlaps the recording"),
    ]:
        with pytest.raises(ConflictError, match=message):
            add(**arguments)
        assert message in add(**arguments, skip_refused=True).refused[0]
    assert records.count(gallery) == 3
    assert add(other, start=1011).added == 1
    assert "charged once more" in add(video, camera="hall").warnings[-1]


def test_an_overlap_of_starts_without_a_zone_names_the_repeated_hour(add, video, tmp_path):
    add(video, start="2026-10-25 02:30:00")
    other = write_walks(tmp_path / "other.mkv", {(9, 99, 99): walk(1, 30, 99, 1)}, 120)
    with pytest.raises(ConflictError, match="an hour is repeated when summer time ends"):
        add(other, start="2026-10-25 02:30:02")


def test_settings_that_found_nobody_may_change(add, video):
    assert "Nobody was tracked" in add(video, min_height=80).warnings[-1]
    assert add(video).added == 3


def test_a_bad_row_stops_a_table_before_any_work(cli, gallery, video):
    table = video.with_name("day.csv")
    table.write_text("path,camera,start,boxes\na.mkv,gate,0,a.txt\nlost.mkv,gate,99,a.txt\n")
    assert (
        "lost.mkv: the file does not"
        in cli("gallery", "add", gallery.path, table, status=2)["error"]
    )
    assert records.count(gallery) == 0
    result = cli("gallery", "add", gallery.path, table, "--skip-refused")
    assert (result["added"], len(result["refused"])) == (3, 1)


@pytest.mark.system
@pytest.mark.shared_cluster
def test_ray_data_adds_a_table_of_recordings(cli, gallery, filmed_city):
    command = ("gallery", "add", gallery.path, filmed_city / "recordings.csv", "--workers", 1)
    assert cli(*command)["added"] == 12
    assert cli(*command)["duplicates"] == 12
    assert [spent(gallery, name, name.partition("/")[0]) for name in stored(gallery)] == [20] * 12
