import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityguard_ray.data.imaging.images import decode
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.ingest import add as ingest
from cityguard_ray.library.gallery import create_gallery
from tests.builders import all_bytes, held, manifest_of, spent, stored, write_images


@pytest.mark.parametrize("mechanism", ["privunit", "gaussian", "none"])
def test_no_clean_vector_and_no_pixel_is_in_any_file(
    mechanism, model_folder, encoder, city, tmp_path
):
    """The gallery without noise shows that this search would find a clean vector."""
    epsilon = None if mechanism == "none" else 20
    policy = Policy(mechanism=mechanism, epsilon=epsilon)
    gallery = create_gallery(tmp_path / "g", model_folder, policy, dim=32, sealed=False)
    crops = city.split("gallery")
    assert ingest.add_data(gallery, encoder, crops).added == 40
    everything, pooled = all_bytes(gallery.path), encoder.embed(crops, tracks=True)
    clean = encoder.model.project(pooled.vectors, 32)
    leaks = [
        vector[:8].astype(kind).tobytes() in everything
        for vector in (*clean, *pooled.vectors, *encoder.embed(crops).vectors)
        for kind in ("<f2", "<f4", "<f8")
    ]
    assert any(leaks) == (mechanism == "none")
    kept = np.stack([stored(gallery)[name] for name in pooled.manifest.text("track")])
    assert ((kept * clean).sum(axis=1).max() > 0.99) == (mechanism == "none")
    for row in range(len(crops)):
        file = crops.source(row)[0]
        assert file.read_bytes()[-200:-150] not in everything
        assert decode(file, encoder.size)[16].tobytes() not in everything


def test_an_interrupted_add_is_finished_by_running_it_again(
    model_folder, encoder, city, tmp_path, monkeypatch
):
    def interrupt(event):
        if event.stage == "Adding tracks":
            raise KeyboardInterrupt

    monkeypatch.setattr(ingest, "_FRAMES_PER_COMMIT", 30)
    gallery, crops = (
        create_gallery(tmp_path / "g", model_folder, Policy(epsilon=20), dim=8),
        city.split("gallery"),
    )
    with pytest.raises(KeyboardInterrupt):
        ingest.add_data(gallery, encoder, crops, on_progress=interrupt)
    result = ingest.add_data(gallery, encoder, crops)
    assert (result.added, result.duplicates, result.refused) == (25, 15, [])


def test_bad_files_are_skipped_and_a_refusal_comes_before_any_work(model_folder, encoder, tmp_path):
    gallery = create_gallery(tmp_path / "g", model_folder, Policy(epsilon=20), dim=8)
    crops = write_images(tmp_path / "crops", "a.png")
    (crops / "broken.png").write_text("no image")
    result = ingest.add_data(gallery, encoder, load_data(crops))
    assert (result.added, [entry.path for entry in result.skipped]) == (1, ["broken.png"])
    assert ingest.add_data(gallery, encoder, load_data(crops)).duplicates == 1
    write_images(crops, "b.png", "a.png")
    with pytest.raises(BudgetError, match=r"crops/a\.png"):
        ingest.add_data(gallery, encoder, load_data(crops))
    assert records.count(gallery) == 1
    result = ingest.add_data(gallery, encoder, load_data(crops), skip_refused=True)
    assert (result.added, len(result.refused)) == (1, 1)


def test_a_file_of_embeddings_is_added_like_its_crops(cli, model_folder, city_folder, tmp_path):
    file, policy = tmp_path / "city.parquet", Policy(mechanism="none")
    cli("embed", city_folder, "--model", model_folder, "--out", file)
    one, other = (create_gallery(tmp_path / name, model_folder, policy, dim=32) for name in "ab")
    assert cli("gallery", "add", one.path, city_folder)["added"] == 40
    assert cli("gallery", "add", other.path, file)["added"] == 40
    assert cli("gallery", "add", other.path, file)["duplicates"] == 40
    from_crops, from_file = stored(one), stored(other)
    assert min(from_file[name] @ vector for name, vector in from_crops.items()) > 0.95

    cli("gallery", "export", one.path, "--to", tmp_path / "noised.parquet")
    pq.write_table(pa.table({"track": ["t"], "embedding": [[1.0] * 5]}), tmp_path / "short.parquet")
    pq.write_table(pa.table({"embedding": [[1.0] * 32]}), tmp_path / "unnamed.parquet")
    for name, word in {"noised": "clean output", "short": "5 values", "unnamed": "`track`"}.items():
        refusal = cli("gallery", "add", other.path, tmp_path / f"{name}.parquet", status=2)
        assert word in refusal["error"]
    pq.write_table(pa.table({"track": ["t"], "embedding": [[1.0] * 32]}), tmp_path / "bare.parquet")
    assert "no model" in cli("gallery", "add", other.path, tmp_path / "bare.parquet")["warnings"][0]


@pytest.mark.system
@pytest.mark.shared_cluster
def test_ray_data_stores_what_this_process_would_and_resumes(
    model_folder, encoder, city, tmp_path, monkeypatch, postgres
):
    def interrupt(event):
        if event.stage == "Adding tracks":
            raise KeyboardInterrupt

    monkeypatch.setattr(ingest, "_FRAMES_PER_COMMIT", 4)
    policy = Policy(epsilon=1000)
    here = create_gallery(tmp_path / "here", model_folder, policy, dim=8)
    there = create_gallery(
        tmp_path / "there", model_folder, policy, dim=8, store_url=postgres.new_database()
    )
    total = ingest.add_data(here, encoder, city).added
    with pytest.raises(KeyboardInterrupt):
        ingest.add_data(there, None, city, workers=1, on_progress=interrupt)
    result = ingest.add_data(there, None, city, workers=2)
    assert (result.added + result.duplicates, result.refused) == (total, [])
    assert result.duplicates > 0
    expected = stored(here)
    for name, vector in stored(there).items():
        assert vector == pytest.approx(expected.pop(name), abs=2e-3)
    assert {spent(there, record.track, record.camera) for record in held(there)} == {1000}
    assert not expected


def test_track_numbers_that_cameras_share_and_boxes_of_one_frame_stay_apart():
    box = {name: [None, None, None, 1, 2] for name in "xywh"}
    manifest = manifest_of(
        path=["v/f.jpg"] * 5, track=["7", "7", "8", None, None], camera=list("abaaa"), **box
    )
    names = ingest.with_track_names(manifest).text("track").tolist()
    assert names == ["a/7", "b/7", "8", "v/f.jpg#xywh=1,1,1,1", "v/f.jpg#xywh=2,2,2,2"]


def test_a_number_that_returns_hours_later_is_another_track(cli, model_folder, city, tmp_path):
    gallery, crops = tmp_path / "g", [city.source(row)[0] for row in range(4)]
    lines = [
        f"{crop},7,gate,{hours * 3600}"
        for crop, hours in zip(crops, (1, 1.01, 21, 21.01), strict=True)
    ]
    (tmp_path / "day.csv").write_text("\n".join(["path,track,camera,time", *lines]))
    (tmp_path / "yard.csv").write_text(f"path,track,camera,time\n{crops[0]},7,yard,3600")
    cameras = (
        "camera,x,y\n" + "".join(f"cam{n:02d},{n},0\n" for n in range(5)) + "gate,0,9\nyard,9,9"
    )
    (tmp_path / "map.csv").write_text(cameras)
    cli("gallery", "create", gallery, "--model", model_folder, "--epsilon", 50, "--dim", 8)
    assert cli("gallery", "add", gallery, tmp_path / "day.csv")["added"] == 2
    assert cli("gallery", "add", gallery, tmp_path / "day.csv")["duplicates"] == 2
    assert (
        cli("gallery", "add", gallery, tmp_path / "yard.csv", "--cameras", tmp_path / "map.csv")[
            "added"
        ]
        == 1
    )
    yard = cli("gallery", "info", gallery)["cameras"][-1]
    assert (yard["camera"], yard["x"], yard["records"]) == ("yard", 9, 1)
