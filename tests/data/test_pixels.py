import io

import numpy as np
import pytest
import torch
from PIL import Image

from cityguard_ray.data.imaging import decoders, pixels
from cityguard_ray.data.imaging.augment import AugmentConfig, augment
from cityguard_ray.data.imaging.images import ImageError, decode, open_frame
from cityguard_ray.data.load import load_data
from cityguard_ray.data.synth.city import CityConfig, synthesize
from cityguard_ray.errors import TooLargeError
from tests.builders import write_images

GREY = Image.fromarray(np.arange(128, dtype=np.uint8).reshape(16, 8) * 2)


def encoded(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def test_boxes_are_clipped_to_the_frame_or_refused():
    assert (decode(encoded(GREY), (4, 4), (-3, -3, 7, 7))[..., 0] == np.asarray(GREY)[:4, :4]).all()
    with pytest.raises(ImageError, match="outside"):
        decode(encoded(GREY), (4, 4), (8, 0, 5, 5))


def test_the_boxes_of_one_frame_share_one_decoding(tmp_path, monkeypatch):
    GREY.save(tmp_path / "a.png")
    (tmp_path / "manifest.csv").write_text("path,x,y,w,h\na.png,0,0,4,4\na.png,4,8,4,4\n")
    opened = []
    monkeypatch.setattr(pixels, "open_frame", lambda path: opened.append(path) or open_frame(path))
    ((_, crops),) = pixels.decode_batches(load_data(tmp_path), (4, 4), {})
    assert (crops[1, ..., 0] == np.asarray(GREY)[8:12, 4:]).all()
    assert len(opened) == 1


def test_too_many_pixels_are_refused():
    with pytest.raises(TooLargeError):
        decode(encoded(Image.new("1", (7000, 7000))), (4, 4))


def test_unreadable_files_are_skipped_and_named(tmp_path):
    write_images(tmp_path, "good.jpg", "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:100])
    (tmp_path / "empty.jpg").touch()
    usable = pixels.drop_unreadable(load_data(tmp_path))
    assert usable.text("path").tolist() == ["good.jpg"]
    assert [entry.path for entry in usable.skipped] == ["cut.jpg", "empty.jpg"]


def test_the_cache_decodes_once_within_its_limit(city, monkeypatch):
    decoded = []
    monkeypatch.setattr(decoders, "decode", lambda *given: decoded.append(1) or decode(*given))
    cache = pixels.ImageCache(city, (8, 4), limit_bytes=3 * 96 + 50)
    assert (cache[range(5)] == cache[range(5)]).all()
    assert (len(decoded), cache.nbytes) == (5 + 2, 3 * 96)


def test_a_flip_is_an_exact_mirror():
    images = torch.rand(2, 3, 16, 8)
    flipped = augment(images, AugmentConfig(flip=1, shift=0, erase=0))
    torch.testing.assert_close(flipped, images.flip(3))


def test_the_city_depends_on_its_seed_alone(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        synthesize(tmp_path / name, CityConfig(people=4, frames=1, seed=seed))
    a, b, c = (
        [file.read_bytes() for file in sorted((tmp_path / name).rglob("*.*"))] for name in "abc"
    )
    assert a == b != c
