import shutil

import numpy as np
import pytest

from cityguard_ray.data.load import load_data
from cityguard_ray.data.pixels import ImageCache
from cityguard_ray.errors import BudgetError, ConflictError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.gallery.governance import audit
from cityguard_ray.ingest import add_recordings as adding
from cityguard_ray.ingest import checkpoints
from cityguard_ray.ingest.provision import create_gallery
from cityguard_ray.ingest.recordings import VideoOptions, find_recordings
from cityguard_ray.ingest.tracking.config import TrackingConfig
from cityguard_ray.ingest.tracking.passages import Passage
from tests.builders import all_bytes, spent, stored
from tests.videos import walk, write_walks

WALKS = {
    (220, 20, 20): walk(1, 30, 3, 7),
    (20, 220, 20): walk(41, 70, 230, -7),
    (20, 20, 220): walk(81, 110, 3, 7),
}


@pytest.fixture
def gallery(model_folder, tmp_path):
    return create_gallery(tmp_path / "g", model_folder, Policy(epsilon=20), dim=8)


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
    records.erase(gallery, track="gate/1970-01-01T00:16:40Z/a.mkv/2")
    assert counts(add(write_walks(video.with_name("copy.mkv"), WALKS, 120))) == (0, 2)
    monkeypatch.setattr(adding, "Passages", None)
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


@pytest.mark.parametrize("dies_at", [2, 3])
def test_a_kill_between_a_commit_and_its_checkpoint_costs_nothing(
    add, gallery, video, monkeypatch, dies_at
):
    def save(gallery, done, *rest):
        if done.tracks == dies_at:
            raise KeyboardInterrupt
        checkpoint(gallery, done, *rest)

    checkpoint = checkpoints.save_checkpoint
    monkeypatch.setattr(adding, "_TRACKS_PER_COMMIT", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save_checkpoint", save)
        add(video)
    assert counts(add(video)) == (3 - dies_at, dies_at)
    assert [spent(gallery, name, "gate") for name in stored(gallery)] == [20] * 3


def test_the_ledger_refuses_other_settings_where_no_checkpoint_was_saved(add, video, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_checkpoint", lambda *_: None)
        add(video)
    with pytest.raises(BudgetError):
        add(video, masks=("0,0,40,96",))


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


def test_a_track_that_the_longer_file_parts_is_not_charged_again():
    done = checkpoints.Checkpoint("gate", 0, "", "", tracks=1, last_start=2, last_end=60)
    first_part, second_part, newcomer = (Passage(n, n + 9, None, None) for n in (2, 30, 57))
    assert [done.covers(p) for p in (first_part, second_part, newcomer)] == [True, True, False]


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
def test_ray_data_adds_a_table_of_recordings(cli, gallery, filmed_city):
    command = ("gallery", "add", gallery.path, filmed_city / "recordings.csv", "--workers", 1)
    assert cli(*command)["added"] == 12
    assert cli(*command)["duplicates"] == 12
    assert [spent(gallery, name, name.partition("/")[0]) for name in stored(gallery)] == [20] * 12
