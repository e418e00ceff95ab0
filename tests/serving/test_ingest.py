import numpy as np
import pytest

from cityguard_ray.data.images import decode
from cityguard_ray.data.load import load_data
from cityguard_ray.errors import BudgetError
from cityguard_ray.gallery import records
from cityguard_ray.gallery.config import Policy
from cityguard_ray.serving import ingest
from cityguard_ray.serving.provision import create_gallery
from tests.builders import all_bytes, manifest_of, stored, write_images


@pytest.mark.parametrize("mechanism", ["privunit", "gaussian", "none"])
def test_no_clean_vector_and_no_pixel_is_in_any_file(
    mechanism, model_folder, encoder, city, tmp_path
):
    """The gallery without noise shows that this search would find a clean vector."""
    epsilon = None if mechanism == "none" else 20
    gallery = create_gallery(
        tmp_path / "g", model_folder, Policy(mechanism=mechanism, epsilon=epsilon), dim=32
    )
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
    def interrupt(_):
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


def test_track_numbers_that_cameras_share_and_boxes_of_one_frame_stay_apart():
    box = {name: [None, None, None, 1, 2] for name in "xywh"}
    manifest = manifest_of(
        path=["v/f.jpg"] * 5, track=["7", "7", "8", None, None], camera=list("abaaa"), **box
    )
    names = ingest.with_track_names(manifest).text("track").tolist()
    assert names == ["a/7", "b/7", "8", "v/f.jpg#xywh=1,1,1,1", "v/f.jpg#xywh=2,2,2,2"]
