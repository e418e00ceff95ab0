import numpy as np
import pytest
from PIL import Image

from cityguard_ray.data.imaging.images import open_frame
from cityguard_ray.data.imaging.inputs import each_image, encoded, open_image
from cityguard_ray.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 8, 3), np.uint8)


def test_every_kind_of_input_gives_the_same_pixels_also_when_encoded(tmp_path):
    Image.fromarray(PIXELS).save(file := tmp_path / "crop.png")
    flipped = np.ascontiguousarray(PIXELS[..., ::-1])[..., ::-1]  # As from OpenCV.
    rgba = np.dstack([PIXELS, np.full((16, 8), 255, np.uint8)])
    for image in (file, str(file), file.read_bytes(), Image.open(file), PIXELS, flipped, rgba):
        assert np.array_equal(open_image(image), PIXELS)
        assert np.array_equal(open_frame(encoded(image)), PIXELS)
    assert encoded(file) == file.read_bytes()


def test_a_pil_image_is_turned_upright_and_scaled_like_its_file(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "turned.jpg", exif=exif)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) << 8).save(tmp_path / "deep.png")
    for file in tmp_path.iterdir():
        assert np.array_equal(open_image(Image.open(file)), open_frame(file))


def test_one_image_and_several_are_told_apart():
    several = [np.stack([PIXELS] * 2), np.array(["a.jpg", "b.jpg"]), iter([b"a", b"b"])]
    assert [len(list(each_image(x))) for x in ["a.jpg", b"ab", PIXELS, *several]] == [1] * 3 + [
        2
    ] * 3


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PIXELS / 255, "float64 array.*uint8"),
        (PIXELS.transpose(2, 0, 1), "colours last"),
        (PIXELS[:0], "no pixels"),
        ("absent.jpg", "absent.jpg: the file does not exist"),
        (b"text", "not an image"),
        (None, "a path, bytes"),
    ],
)
def test_what_is_no_image_is_refused_with_its_cause(image, message):
    with pytest.raises(InputError, match=message):
        open_image(image)
