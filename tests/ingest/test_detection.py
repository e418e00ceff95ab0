import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scipy import ndimage

from cityguard_ray.data.video.frames import Frame
from cityguard_ray.data.video.opening import open_video
from cityguard_ray.errors import InputError
from cityguard_ray.ingest.detection.detector import Detections, load_detector
from cityguard_ray.ingest.detection.scanner import Scanner
from cityguard_ray.ingest.detection.windows import cover, inside
from cityguard_ray.ingest.recordings import VideoOptions
from cityguard_ray.ingest.tracked import track
from cityguard_ray.ingest.tracking.config import TrackingConfig
from tests.videos import write_video

CELLS = 8 * 8 + 4 * 4 + 2 * 2  # Of an input of 64 by 64.
NAMES = {"names": "{0: 'car', 1: 'person'}"}


def yolo_file(path, rows, gain=0.0, shape=(1, 3, 64, 64), **notes):
    """It gives `rows`, plus `gain` times the first channel of the top left pixel."""
    constants = {"rows": rows[None], "gain": np.broadcast_to(gain, rows.shape)[None]}
    constants = {name: np.array(each, np.float32) for name, each in constants.items()}
    constants |= {"starts": np.zeros(4, np.int64), "ends": np.ones(4, np.int64)}
    nodes = [
        helper.make_node("Slice", ["images", "starts", "ends"], ["pixel"]),
        helper.make_node("ReduceMax", ["pixel"], ["value"], keepdims=0),
        helper.make_node("Mul", ["value", "gain"], ["added"]),
        helper.make_node("Add", ["rows", "added"], ["output"]),
    ]
    ends = (("images", shape), ("output", None))
    takes, gives = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in ends)
    tensors = [numpy_helper.from_array(each, name) for name, each in constants.items()]
    graph = helper.make_graph(nodes, "yolo", takes, gives, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, notes)
    onnx.save(model, path)
    return str(path)


def layout(name):
    """Rows with a person at (20, 10, 28, 26), a weaker twin and a car, and the score's column."""
    box, twin, car = [24, 18, 8, 16], [25, 18, 8, 16], [50, 20, 8, 8]
    if name == "end to end":
        return np.array([[20, 10, 28, 26, 0, 1], [46, 16, 54, 24, 0.9, 0], [0] * 6]), 0, 4
    if name == "yolov8":
        rows = np.zeros((CELLS, 6))
        rows[69:72] = [*box, 0, 0], [*twin, 0, 0.6], [*car, 0.9, 0]
        return rows, 69, 5
    rows = np.zeros((CELLS * (3 if name == "yolov5" else 1), 7))
    if name == "yolox":  # Rows 69 to 71 are the cells (1, 1), (2, 1) and (3, 1) of stride 16.
        box, twin, car = ([x, 0.125, np.log(0.5), 0] for x in (0.5, -7 / 16, 0))
    person, other = ([0, 1], [1, 0]) if name == "yolov5" else ([1, 0], [0, 1])
    rows[69:72] = [*box, 0, *person], [*twin, 0.6, *person], [*car, 0.9, *other]
    return rows, 69, 4


@pytest.mark.parametrize("name", ["yolox", "yolox decoded", "yolov5", "yolov8", "end to end"])
def test_each_layout_gets_its_own_pixels_and_gives_its_people(name, tmp_path):
    rows, row, column = layout(name)
    gain, is_yolox = np.zeros_like(rows), name.startswith("yolox")
    gain[row, column] = 1 / 255 if is_yolox else 1
    rows, gain = (each.T if name == "yolov8" else each for each in (rows, gain))
    detector = load_detector(
        yolo_file(tmp_path / "a.onnx", rows, gain, **{} if is_yolox else NAMES)
    )
    (found,) = detector([Image.new("RGB", (256, 128), (204, 0, 255))], 0.5)
    assert detector.layout == name
    assert found.corners == pytest.approx(np.array([[80, 40, 112, 104]]), abs=1e-3)
    assert found.scores == pytest.approx([1 if is_yolox else 0.8])  # Blue comes first, or red.


@pytest.mark.parametrize(
    ("shape", "details", "cause"),
    [
        ((300, 80), {}, r"its output for one picture has the shape \(300, 80\)"),
        ((6, CELLS), {"names": "{0: 'car', 1: 'bus'}"}, "no class for people, only 'car', 'bus'"),
        ((6, CELLS), {"task": "obb"}, "its task is obb"),
        ((6, CELLS), {"shape": (8, 3, 64, 64)}, "batches of 8"),
        ((6, CELLS), {"shape": (1, 64, 64, 3)}, "not one colour picture"),
    ],
)
def test_a_file_that_is_no_such_detector_is_refused(shape, details, cause, tmp_path):
    with pytest.raises(InputError, match=f"a.onnx cannot be the detector: .*{cause}"):
        load_detector(yolo_file(tmp_path / "a.onnx", np.zeros(shape), **details))


def test_bare_video_is_tracked_in_every_frame_and_drawn(cli, tmp_path):
    rows, row, column = layout("yolox")
    rows[row, column] = 0.9
    flags = ["--camera", "gate", "--start", 0, "--detector", yolo_file(tmp_path / "d.onnx", rows)]
    flags += ["--mask", "70,0,26,64", "--out", tmp_path / "a.csv"]
    video, preview = write_video(tmp_path / "a.mp4", 25), tmp_path / "seen.mp4"
    result = cli("track", video, *flags, "--preview", preview)
    assert (result["tracks"], result["boxes"], result["warnings"]) == (1, 22, [])
    frames = list(open_video(preview).frames())
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(25) / 10)
    before, tracked = (np.asarray(frames[n].image(), int) for n in (0, 9))
    colour = [np.ptp(pixels[25:35, 28:33], axis=2).max() for pixels in (before, tracked)]
    assert colour[0] < 10 and colour[1] > 60  # The scene is grey, and the box's left side is not.
    assert tracked[50, 85].max() < 100 < tracked[50, 60].min()
    for target, cause in ((preview, "already exists"), (tmp_path / "b.avi", "ends in .mp4")):
        refused = cli(
            "track", video, *flags[:-1], tmp_path / "b.csv", "--preview", target, status=2
        )
        assert cause in refused["error"]
    refused = cli("track", video, *flags, "--preview", video, "--overwrite", status=2)
    assert "would replace the recording" in refused["error"]


def yolos_folder(folder, dtype=torch.float32):
    """A model of transformers that always finds one person."""
    import transformers

    config = transformers.YolosConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8,
        image_size=[64, 64], num_detection_tokens=1, id2label={0: "car", 1: "Person"},
    )  # fmt: skip
    model = transformers.YolosForObjectDetection(config)
    heads = {model.class_labels_classifier: [0, 9, 0], model.bbox_predictor: [0, 0, -1.0986, 0]}
    for head, bias in heads.items():
        head.layers[-1].weight.data.zero_()
        head.layers[-1].bias.data = torch.tensor(bias, dtype=torch.float)
    model.to(dtype).save_pretrained(folder)
    size = {"shortest_edge": 64, "longest_edge": 96}
    transformers.YolosImageProcessor(size=size).save_pretrained(folder)
    return str(folder)


def test_a_half_precision_model_of_transformers_gives_its_people_in_pixels(tmp_path):
    name = yolos_folder(tmp_path / "net", torch.float16)
    given = VideoOptions("gate", 0, tracking=TrackingConfig(detector=name))
    found = track(write_video(tmp_path / "a.mp4", 16), given)
    assert (found.tracks, found.frames) == (1, 16)
    assert found.manifest.source(3)[1] == pytest.approx((36, 16, 24, 32), abs=0.1)
    (detector := load_detector(name)).batch = 2
    images = [Image.new("RGB", (side, side)) for side in (80, 40, 80, 80)]
    assert [each.corners[0, 3] for each in detector(images, 0.5)] == pytest.approx([60, 30, 60, 60])
    with pytest.raises(InputError, match="Cannot load the detector"):
        load_detector(str(tmp_path))


class Blobs:
    """Finds white blocks that are at least 8 pixels tall at its own scale, as a detector would."""

    side = 100

    def __init__(self, batch=1):
        self.batch, self.calls = batch, []

    def __call__(self, images, threshold):
        self.calls += [len(images)] if images else []
        return [self._find(image) for image in images]

    def _find(self, image):
        blocks = ndimage.find_objects(ndimage.label(np.asarray(image.convert("L")) > 200)[0])
        corners = np.array([(x.start, y.start, x.stop, y.stop) for y, x in blocks], float)
        corners = corners.reshape(-1, 4)
        corners = corners[corners[:, 3] - corners[:, 1] >= 8 * max(image.size) / self.side]
        return Detections(corners, np.ones(len(corners)))


def scanned(scenes, detector, masked=None, aspect=1):
    """Each scene is a list of white blocks, in a frame of 640 by 360 with a sensor's noise."""

    def frame(number, blocks):
        pixels = np.random.default_rng(number).normal(60, 4, (360, 640)).astype(np.uint8)
        for left, top, right, bottom in blocks:
            pixels[top:bottom, left:right] = 255
        image = Image.fromarray(pixels)
        return Frame(number, 0, lambda: image, lambda size: np.asarray(image.resize(size, 4)))

    masked = np.zeros((360, 640), bool) if masked is None else masked
    scanner = Scanner(detector, masked, 0.5, aspect)
    found = scanner.scan(frame(*each) for each in enumerate(scenes))
    return [sorted(map(tuple, people.corners.tolist())) for _, people in found]


@pytest.mark.parametrize("batch", [1, 4])
def test_distant_near_and_standing_people_are_found_in_a_large_frame(batch):
    standing = (600, 300, 608, 320)  # Too small for a look at the whole frame.
    scenes = [
        [(10 + 23 * n, 40, 18 + 23 * n, 60), *[(200 + 9 * n, 80, 290 + 9 * n, 350)] * (3 < n < 12)]
        for n in range(24)
    ]
    scenes = [sorted([*scene, standing]) for scene in scenes] + [[standing], []]
    assert scanned(scenes, detector := Blobs(batch)) == scenes
    assert len(detector.calls) == -(-len(scenes) // batch)


def test_the_detector_sees_square_pixels_and_the_boxes_fit_the_frame():
    class Upright(Blobs):
        def _find(self, image):
            found = super()._find(image)
            sides = found.corners[:, 2:] - found.corners[:, :2]
            return found.take(sides[:, 0] > 0.4 * sides[:, 1])

    squeezed = (300, 200, 310, 240)
    assert scanned([[squeezed]], Upright()) == [[]]
    assert scanned([[squeezed]], Upright(), aspect=2)[0] == [pytest.approx(squeezed, abs=1)]


def test_a_still_scene_and_masked_motion_cost_no_detection():
    masked = np.zeros((360, 640), bool)
    masked[:80, :200] = True
    scenes = [[(10 + 9 * n, 10, 20 + 9 * n, 40), (300, 200, 310, 230)] for n in range(10)]
    found = scanned(scenes, detector := Blobs(), masked)
    assert len(detector.calls) == 1
    assert all((300, 200, 310, 230) in people for people in found)


def test_windows_show_everybody_whole_at_half_their_size_or_more():
    rng, size = np.random.default_rng(0), (1920, 1080)
    for _ in range(20):
        starts = rng.integers(0, (1800, 900), (8, 2))
        people = np.hstack([starts, starts + rng.integers(10, (100, 170), (8, 2))])
        for areas in (people + 32 * np.array([-1, -1, 1, 1]), np.array([[0, 0, *size]])):
            windows, _ = cover(areas, size, 416)
            assert np.any([inside(people, window, size) for window in windows], axis=0).all()
            assert max((window[2:] - window[:2]).max() for window in windows) <= 832
