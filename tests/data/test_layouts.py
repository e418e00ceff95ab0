import numpy as np
import pytest
from scipy.io import loadmat, savemat

from cityguard_ray.data.embeddings import Embeddings
from cityguard_ray.data.load import combine, load_data, read_data
from cityguard_ray.data.summary import explain, summarise
from cityguard_ray.errors import InputError
from cityguard_ray.evaluation.retrieval import evaluate
from tests.builders import REAL_DATA, needs_real_data, write_images


def market(root):
    names = [
        "bounding_box_train/0002_c1s1_000451_03.jpg",
        "bounding_box_train/0007_c2s3_070952_01.JPG",
        "query/0001_c1s1_001051_00.jpg",
        "bounding_box_test/0001_c2s1_000301_00.jpg",
        "bounding_box_test/0000_c1s1_000151_01.jpg",
        "bounding_box_test/-1_c1s1_000401_03.jpg",
        "query/._0001_c1s1_001051_00.jpg",
        "query/Thumbs.db",
    ]
    write_images(root / "Market-1501-v15.09.15", *names)


def msmt17(root):
    for listing, folder in (
        ("train", "train"),
        ("val", "train"),
        ("query", "test"),
        ("gallery", "test"),
    ):
        name = f"0000/0000_000_{len(listing):02d}_0303morning_0008_0.jpg"
        write_images(root / f"mask_{folder}_v2", name)
        (root / f"list_{listing}.txt").write_text(f"{name} 0\n")


def mars(root):
    (root / "info").mkdir()
    for half, people in (("train", ["0001"]), ("test", ["00-1", "0002", "0002"])):
        names = [f"{p}C{t + 1}T000{t}F00{f}.jpg" for t, p in enumerate(people) for f in (1, 2)]
        write_images(root / f"bbox_{half}", *(f"{name[:4]}/{name}" for name in names))
        (root / f"info/{half}_name.txt").write_text("\n".join(names))
        rows = [[2 * t + 1, 2 * t + 2, int(p.lstrip("0")), t + 1] for t, p in enumerate(people)]
        savemat(root / f"info/tracks_{half}_info.mat", {f"track_{half}_info": rows})
    savemat(root / "info/query_IDX.mat", {"query_IDX": [[2]]})


def sysu(root):
    write_images(
        root, *(f"cam{c}/000{p}/000{n}.jpg" for c in (1, 3, 4) for p in (1, 2, 3) for n in (1, 2))
    )
    (root / "exp").mkdir()
    for person, listing in enumerate(("train", "val", "test"), start=1):
        (root / f"exp/{listing}_id.txt").write_text(f"{person}\n")


def regdb(root):
    write_images(root, *(f"{m}/{p}/a.bmp" for m in ("visible", "thermal") for p in (0, 1)))
    (root / "idx").mkdir()
    for fold in range(1, 11):
        for half, person in (("train", fold % 2), ("test", 1 - fold % 2)):
            for modality in ("visible", "thermal"):
                (root / f"idx/{half}_{modality}_{fold}.txt").write_text(
                    f"{modality}/{person}/a.bmp {person}\n"
                )


def tree(*names):
    return lambda root: write_images(root, *names)


LAYOUTS = {
    "market1501": (market, (2, 1, 2)),
    "msmt17": (msmt17, (2, 1, 1)),
    "mars": (mars, (2, 2, 2)),
    "sysu-mm01": (sysu, (12, 2, 4)),
    "regdb": (regdb, (2, 1, 1)),
    "occluded-reid": (
        tree("occluded_body_images/001/001_01.tif", "whole_body_images/001/001_02.tif"),
        (0, 1, 1),
    ),
    "partial-reid": (
        tree("partial_body_images/001_001.jpg", "whole_body_images/001_002.jpg"),
        (0, 1, 1),
    ),
    "partial-ilids": (tree("Probe/1.jpg", "Gallery/1.jpg"), (0, 1, 1)),
    "cuhk02": (
        tree(*(f"P{p}/cam{c}/001_00{c}.png" for p in range(1, 6) for c in (1, 2))),
        (8, 1, 1),
    ),
    "viper": (tree(*(f"cam_{c}/00{p}_45.bmp" for c in "ab" for p in (0, 1))), (2, 1, 1)),
    "ward": (
        tree(*(f"000{p}000{c}000{n}.jpg" for p in (1, 2) for c in (1, 2) for n in (1, 2))),
        (4, 2, 2),
    ),
    "pku-reid": (
        tree(*(f"00{p}/0{c}_{n}.png" for p in (1, 2) for c in (1, 2) for n in (1, 2))),
        (4, 2, 2),
    ),
    "person-folders": (
        tree(*(f"{p}/crop {n}.JPEG" for p in ("007", "7", "Zoë 张") for n in (1, 2))),
        (4, 1, 1),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_kind_of_manifest(layout, tmp_path):
    build, sizes = LAYOUTS[layout]
    build(tmp_path)
    manifest = load_data(tmp_path)
    train, query, gallery = (manifest.split(name) for name in ("train", "query", "gallery"))
    assert (manifest.layout, len(train), len(query), len(gallery)) == (layout, *sizes)
    assert all(manifest.source(row)[0].is_file() for row in range(len(manifest)))
    assert not set(train.distinct("identity")) & set(query.distinct("identity"))
    assert set(query.distinct("identity")) <= set(gallery.distinct("identity"))
    meanings = [level["meaning"] for level in explain(read_data(tmp_path))["levels"]]
    assert len(meanings) == manifest.text("path")[0].count("/")
    assert "ignore" not in meanings


def test_sysu_draws_one_shot_per_camera_in_both_modes(tmp_path):
    sysu(tmp_path)
    trials = load_data(tmp_path).protocol.trials
    sizes = [(trial.name, len(trial.gallery)) for trial in trials]
    assert sizes == [("all-search", 2)] * 10 + [("indoor-search", 1)] * 10
    assert len({trial.gallery for trial in trials[:10]}) > 1


def test_regdb_folds_swap_people_and_score_both_directions(tmp_path):
    regdb(tmp_path)
    first, second = (load_data(tmp_path, fold=fold) for fold in (1, 2))
    assert first.split("train").distinct("identity") == second.split("query").distinct("identity")
    assert len(first.protocol.trials) == 20


def test_regdbs_labels_start_again_in_each_list_and_its_people_do_not(tmp_path):
    (tmp_path / "idx").mkdir()
    for fold in range(1, 11):
        people = np.random.default_rng(fold).permutation(6) + 1
        for half, some in (("train", people[:3]), ("test", people[3:])):
            for modality in ("visible", "thermal"):
                lines = (f"{modality.title()}/{p}/a.bmp {n}\n" for n, p in enumerate(some))
                (tmp_path / f"idx/{half}_{modality}_{fold}.txt").write_text("".join(lines))
    manifest = load_data(tmp_path)
    perfect = np.eye(7, dtype=np.float32)[[int(p.split("/")[1]) for p in manifest.text("path")]]
    assert (evaluate(Embeddings(manifest, perfect)).scores.ap == 1).all()
    assert len(manifest.distinct("identity")) == 6
    # A run on RegDB hashes these labels, in order to resume.
    assert manifest.split("train").text("identity").tolist() == ["0", "1", "2"] * 2


def test_files_that_are_numbered_within_a_persons_folder(tmp_path):
    halves = ("occluded_body_images", "whole_body_images")
    write_images(tmp_path, *(f"{half}/00{p}/01.tif" for half in halves for p in (4, 5)))
    assert load_data(tmp_path).distinct("identity") == ["4", "5"]


def test_a_plain_folder_is_unlabelled_and_a_link_loop_is_harmless(tmp_path):
    write_images(tmp_path, "a.jpg", "b.png")
    (tmp_path / "again").symlink_to(tmp_path)
    assert summarise(load_data(tmp_path))["splits"] == {
        "unlabelled": {"images": 2, "identities": 0, "cameras": 0, "tracks": 0}
    }


def test_missing_and_empty_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_data(tmp_path / "nowhere")
    with pytest.raises(InputError, match="holds no images"):
        load_data(tmp_path)


def test_combined_sets_keep_their_people_and_cameras_apart(tmp_path):
    sets = [load_data(write_images(tmp_path / n, "bounding_box_train/01_c1_1.jpg")) for n in "ab"]
    both = combine(sets)
    assert (both.distinct("identity"), both.distinct("camera")) == (
        ["a/01", "b/01"],
        ["a/1", "b/1"],
    )
    assert both.source(1)[0].is_file()


@needs_real_data
@pytest.mark.parametrize(
    ("name", "layout", "images", "people"),
    [
        ("cuhk03-np", "market1501", 14097, 1467),
        ("viper", "viper", 1264, 632),
        ("ward", "ward", 4786, 70),
        ("pku-reid", "pku-reid", 1184, 74),
    ],
)
def test_real_sets_have_their_published_sizes(name, layout, images, people):
    manifest = load_data(REAL_DATA / name)
    assert (manifest.layout, len(manifest), len(manifest.distinct("identity"))) == (
        layout,
        images,
        people,
    )


@needs_real_data
def test_the_real_mars_tables_give_the_official_queries(tmp_path):
    (tmp_path / "info").mkdir()
    for file in (REAL_DATA / "mars-info").iterdir():
        (tmp_path / "info" / file.name).write_bytes(file.read_bytes())
    for half in ("train", "test"):
        path = tmp_path / f"info/tracks_{half}_info.mat"
        rows = loadmat(path)[f"track_{half}_info"]
        rows[:, 0] = rows[:, 1] = np.arange(1, len(rows) + 1)  # One frame each is enough.
        savemat(path, {"rows": rows})
        (tmp_path / f"info/{half}_name.txt").write_text(
            "\n".join(f"{n:06d}.jpg" for n in rows[:, 0])
        )
    manifest = load_data(tmp_path)
    assert (len(manifest.split("train")), len(manifest.split("query"))) == (8298, 1980)
