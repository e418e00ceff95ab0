"""Files as they come off other people's machines, through the commands that users run."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from cityguard_ray.data.embeddings import read_embeddings
from cityguard_ray.data.load import load_data
from cityguard_ray.runtime import cluster
from tests.builders import stored, write_images

PEOPLE = [f"{person}/{n}.jpg" for person in ("Ann Lee", "Zoë", "张伟") for n in (1, 2)]


def saved(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def turned(image, orientation, stored_as, kind, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(image.transpose(stored_as), kind, exif=exif, **options)


@pytest.fixture
def twins(city):
    """Each file's name, its bytes and the plain RGB image that it shows."""
    rgb = Image.open(city.split("query").source(0)[0]).convert("RGB")
    grey, palette, turn = rgb.convert("L"), rgb.quantize(), Image.Transpose
    deep = np.asarray(grey).astype(np.uint16) * 257
    fine = {"quality": 100, "subsampling": 0}
    return {
        "grey.png": (saved(grey), grey),
        "grey and alpha.png": (saved(grey.convert("LA")), grey),
        "palette.png": (saved(palette, transparency=bytes([255] * 256)), palette),
        "rgba.png": (saved(rgb.convert("RGBA")), rgb),
        "cmyk.jpg": (saved(rgb.convert("CMYK"), "JPEG", **fine), rgb),
        "cmyk.tif": (saved(rgb.convert("CMYK"), "TIFF"), rgb),
        "16-bit.png": (saved(Image.fromarray(deep)), grey),
        "16-bit.tiff": (saved(Image.fromarray(deep.astype(">u2")), "TIFF"), grey),
        "16-bit.pgm": (saved(Image.fromarray(deep), "PPM"), grey),
        "turned.JPG": (turned(rgb, 6, turn.ROTATE_90, "JPEG", **fine), rgb),
        "turned.png": (turned(rgb, 8, turn.ROTATE_270, "PNG"), rgb),
        "turned.tif": (turned(rgb, 6, turn.ROTATE_90, "TIFF"), rgb),
        "mirrored.webp": (turned(rgb, 2, turn.FLIP_LEFT_RIGHT, "WEBP", lossless=True), rgb),
        "plain.webp": (saved(rgb, "WEBP", lossless=True), rgb),
        "packed.TIFF": (saved(rgb, "TIFF", compression="tiff_lzw"), rgb),
        "really a jpeg.png": (saved(rgb, "JPEG", **fine), rgb),
    }


@pytest.fixture
def embed(cli, model_folder, tmp_path):
    """Gives the vectors by path, and the reasons for skipping by path."""

    def call(data):
        out = tmp_path / "résultat 结果.parquet"
        printed = cli("embed", data, "--model", model_folder, "--out", out, "--overwrite")
        found = read_embeddings(out)
        skipped = {entry["path"]: entry["reason"] for entry in printed["skipped"]}
        return dict(zip(found.manifest.text("path"), found.vectors, strict=True)), skipped

    return call


def test_every_kind_of_image_embeds_like_its_rgb_twin_here_and_over_http(
    twins,
    embed,
    start,
    encoder,
    tmp_path,
):
    (folder := tmp_path / "crops").mkdir()
    for name, (file, shown) in twins.items():
        (folder / name).write_bytes(file)
        shown.convert("RGB").save(folder / f"{name}.bmp")
    vectors, skipped = embed(folder)
    assert not skipped
    api = start(mechanism="none")
    for name, (file, _) in twins.items():
        is_lossy = file.startswith(b"\xff\xd8")
        assert vectors[name] @ vectors[f"{name}.bmp"] > (0.999 if is_lossy else 0.999999), name
        assert api.post("records", [file], track=name, camera="new").is_success
    uploaded = stored(api.service.gallery)
    for name in twins:
        wanted = encoder.model.project(vectors[name], api.service.gallery.config.dim)
        assert uploaded[name] == pytest.approx(wanted, abs=1e-3), name


def test_a_nested_folder_full_of_clutter_and_foreign_names(embed, tmp_path):
    root = write_images(tmp_path / "Téléchargements (2)" / "数据 集", *PEOPLE, "Zoë/ÉTÉ 3.JPEG")
    for clutter in ("Thumbs.db", ".DS_Store", "Zoë/._1.jpg", "Zoë/desktop.ini", "../README.txt"):
        (root / clutter).write_bytes(b"\0\5\26\7")
    write_images(root.parent, "__MACOSX/数据 集/Zoë/1.jpg")
    (root.parent / "papers").mkdir()
    vectors, skipped = embed(root.parent)
    assert (sorted(vectors), skipped) == (sorted([*PEOPLE, "Zoë/ÉTÉ 3.JPEG"]), {})
    assert load_data(root.parent).distinct("identity") == ["Ann Lee", "Zoë", "张伟"]


def test_names_that_macos_decomposed_are_the_same_names(embed, tmp_path):
    root = write_images(tmp_path / "data", "Zoe\u0308/1.jpg", "Ann/1.jpg")
    assert load_data(root).distinct("identity") == ["Ann", "Zo\u00eb"]
    (root / "Manifest.CSV").write_text("path,camera\nZo\u00eb\\1.jpg,caf\u00e9\n", "utf-8")
    (root / "Cameras.csv").write_text("camera,x,y\ncafe\u0301,0,0\n", "utf-8")
    assert len(embed(root)[0]) == len(load_data(root).camera_map.cameras) == 1


def test_symbolic_links(embed, tmp_path):
    root = write_images(tmp_path / "data", *PEOPLE[:4])
    far = write_images(tmp_path / "far", *PEOPLE[4:])
    (root / "张伟").symlink_to(far / "张伟")
    (root / "Zoë/3.jpg").symlink_to(root / "Zoë/1.jpg")
    (root / "Zoë/broken.jpg").symlink_to(tmp_path / "gone.jpg")
    (root / "Zoë/loop").symlink_to(root)
    (root / "Latest").symlink_to(root / "Zoë")
    (tmp_path / "link").symlink_to(root)
    vectors, skipped = embed(tmp_path / "link")
    assert sorted(vectors) == sorted([*PEOPLE, "Zoë/3.jpg"])
    assert skipped == {"Zoë/broken.jpg": "the file does not exist"}


@pytest.mark.parametrize(
    ("link", "target"), [("data/list.csv", "cache/9f3c"), ("cache/list.csv", "data/list.csv")]
)
def test_a_linked_manifest_finds_its_images_at_either_end(link, target, embed, tmp_path):
    write_images(tmp_path, "data/a.jpg")
    (tmp_path / "cache").mkdir()
    (tmp_path / target).write_text("path\na.jpg\n")
    (tmp_path / link).symlink_to(tmp_path / target)
    assert list(embed(tmp_path / link)[0]) == ["a.jpg"]


def test_damaged_files_and_stray_boxes_are_skipped_and_named(embed, city, tmp_path):
    whole = city.source(0)[0].read_bytes()
    for name, content in {"whole": whole, "cut": whole[: len(whole) // 2], "empty": b""}.items():
        (tmp_path / f"{name}.jpg").write_bytes(content)
    boxes = {
        "inside": "0,0,40,100",
        "partly": "-20,-9,60,109",
        "outside": "70,0,40,100",
        "flat": "5,5,0,20",
        "fractions": "0.1,0.1,0.2,0.3",
    }
    rows = [f"{name}.jpg,,,," for name in ("cut", "empty", "missing", "whole")]
    for name, box in boxes.items():
        shutil.copy(tmp_path / "whole.jpg", tmp_path / f"{name}.jpg")
        rows.append(f"{name}.jpg,{box}")
    (tmp_path / "manifest.csv").write_text("\n".join(["path,x,y,w,h", *rows]))
    vectors, skipped = embed(tmp_path)
    assert list(vectors) == ["whole.jpg", "inside.jpg", "partly.jpg"]
    assert vectors["partly.jpg"] == pytest.approx(vectors["inside.jpg"], abs=1e-5)
    causes = {"cut": "truncated", "empty": "not an image", "missing": "does not exist"}
    causes |= {"outside": "outside", "flat": "no area", "fractions": "not in pixels"}
    assert all(cause in skipped[f"{name}.jpg"] for name, cause in causes.items()), skipped


def test_a_last_batch_of_one(embed, tmp_path):
    root = write_images(tmp_path / "crops", *(f"{n:02d}.png" for n in range(32)))
    shutil.copy(root / "00.png", root / "32.png")
    vectors, _ = embed(root)
    assert vectors["32.png"] == pytest.approx(vectors["00.png"], abs=1e-5)


def test_one_camera_no_split_and_people_with_one_image(cli, model_folder, tmp_path):
    """Of the six test people, three have a second image: a copy, which must come first."""
    write_images(tmp_path, *(f"{person:02d}/cam1_a.png" for person in range(20)))
    for person in load_data(tmp_path).split("gallery").distinct("identity")[:3]:
        shutil.copy(tmp_path / person / "cam1_a.png", tmp_path / person / "cam1_b.png")
    scores = cli("evaluate", tmp_path, "--model", model_folder)
    assert (scores["queries"], scores["gallery"], scores["camera_filter"]) == (3, 6, False)
    assert scores["rank1"] == scores["rank10"] == scores["mAP"] == 1


@pytest.mark.parametrize("flags", [(), ("--rerank",)])
def test_a_gallery_of_two_and_a_query_with_no_match(flags, cli, model_folder, tmp_path):
    write_images(tmp_path, "Query/ann/1.png", "Query/impostor/1.png", "gallery/bo/1.png")
    shutil.copytree(tmp_path / "Query/ann", tmp_path / "gallery/ann")
    scores = cli("evaluate", tmp_path, "--model", model_folder, *flags)
    assert (scores["queries"], scores["queries_without_match"], scores["gallery"]) == (1, 1, 2)
    assert scores["rank1"] == scores["rank10"] == 1
    shutil.move(tmp_path / "gallery/ann", tmp_path / "gallery/cy")
    refusal = cli("evaluate", tmp_path, "--model", model_folder, *flags, status=2)
    assert "No query has a true match" in refusal["error"]


def test_commands_that_need_no_cluster_start_none(
    cli, embed, model_folder, city_folder, monkeypatch
):
    monkeypatch.setattr(
        cluster, "connect", lambda *_, **__: pytest.fail("A cluster was asked for.")
    )
    assert cli("data", "inspect", city_folder)["layout"] == "manifest"
    assert len(embed(city_folder)[0]) == 300
    assert cli("evaluate", city_folder, "--model", model_folder)["queries"] == 40
