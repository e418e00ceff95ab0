"""Detect people with an ONNX file in YOLOX's layout, or in one that Ultralytics exports."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torchvision.ops import nms

from cityguard_ray.data.parsing.box_columns import PERSON_NAMES
from cityguard_ray.errors import InputError, some_of
from cityguard_ray.ingest.detection.detector import Detections
from cityguard_ray.model.backbones.onnx_backbone import open_session, parse_graph
from cityguard_ray.model.backbones.weights import require_weights_file

# What a row of the output holds. `classes` stands for one score for each class.
Layout = Literal[
    "yolox",  # Offsets in the grid and logarithms of sizes, objectness, classes.
    "yolox decoded",  # Centre and size in pixels, objectness, classes.
    "yolov5",  # The same, for three anchors in each cell.
    "yolov8",  # Centre and size, classes. The output has a column for each of these rows.
    "end to end",  # Corners, a score and a class, with no duplicates.
]
SAME_PERSON = 0.5  # The IoU above which two boxes are.
_PADDING, _USUAL_SIDE, _MAX_SIDE = 114, 640, 4096
_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def without_duplicates(found: Detections) -> Detections:
    """Keep the best of each group of boxes that show one person."""
    corners, scores = (torch.from_numpy(part) for part in found)
    return found.take(nms(corners, scores, SAME_PERSON).numpy())


class YoloDetector:
    """This runs the file on the CPU, and tells its layout from the shape of its output."""

    batch = 1

    def __init__(self, file: Path) -> None:
        require_weights_file(file)
        parse_graph(graph := file.read_bytes(), str(file))
        self._file = file
        try:
            self._session = open_session(graph)
            self._read_input(notes := self._session.get_modelmeta().custom_metadata_map)
            blank = self._run(np.full((*self._size, 3), _PADDING, np.float32) / 255)
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise self._refusal(f"ONNX Runtime cannot run it: {error}") from error
        if notes.get("task") in ("obb", "classify"):
            raise self._refusal(f"its task is {notes['task']}")
        self.layout, self.side = self._layout_of(blank), max(self._size)
        names = re.findall(r"(\d{1,5}): ['\"](.*?)['\"][,}]", notes.get("names", "{0: 'person'}"))
        self._people = [int(n) for n, name in names if name.casefold() in PERSON_NAMES]
        if not self._people:
            raise self._refusal(f"it has no class for people, only {some_of(n for _, n in names)}")

    def __call__(self, images: Sequence[Image.Image], threshold: float) -> list[Detections]:
        return [self._detect(image, threshold) for image in images]

    def _detect(self, image: Image.Image, threshold: float) -> Detections:
        scale = min(self._size[0] / image.height, self._size[1] / image.width)
        width, height = (max(1, round(scale * side)) for side in image.size)
        pixels = np.full((*self._size, 3), _PADDING, np.float32)
        pixels[:height, :width] = np.asarray(
            image.resize((width, height), Image.Resampling.BILINEAR)
        )
        output = self._run(pixels[..., ::-1] if "yolox" in self.layout else pixels / 255)
        found = self._decoded(output.T if self.layout == "yolov8" else output, threshold)
        found = found.take(np.isfinite(found.corners).all(axis=1))
        return without_duplicates(Detections(found.corners / scale, found.scores))

    def _decoded(self, rows: np.ndarray, threshold: float) -> Detections:
        people = np.array(self._people)
        if self.layout == "end to end":
            rows = rows[np.isin(rows[:, 5], people) & (rows[:, 4] > threshold)].astype(float)
            return Detections(rows[:, :4], rows[:, 4])
        if self.layout == "yolov8":
            scores = rows[:, 4 + people].max(axis=1)
        else:
            scores = rows[:, 4] * rows[:, 5 + people].max(axis=1)
        kept = scores > threshold
        centres, sizes = np.hsplit(rows[kept, :4].astype(float), 2)
        if self.layout == "yolox":
            places, strides = np.hsplit(self._cells[kept], [2])
            centres, sizes = (centres + places) * strides, np.exp(sizes) * strides
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2])
        return Detections(corners, scores[kept].astype(float))

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        image = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], self._dtype)
        return self._session.run(None, {self._input: image})[0][0]

    def _read_input(self, notes: dict[str, str]) -> None:
        first, *others = self._session.get_inputs()
        shape = [n if isinstance(n, int) and n > 0 else None for n in first.shape]
        if others or len(shape) != 4 or shape[1] != 3 or first.type not in _DTYPES:
            raise self._refusal(f"it takes {first.type} {first.shape}, and not one colour picture")
        if shape[0] not in (1, None):
            raise self._refusal(f"it was exported for batches of {shape[0]}, and not of one")
        stated = [*map(int, re.findall(r"\d{1,9}", notes.get("imgsz", ""))), *[_USUAL_SIDE] * 2]
        self._size = (shape[2] or stated[0], shape[3] or stated[1])
        if max(self._size) > _MAX_SIDE:
            raise self._refusal(f"its input is larger than {_MAX_SIDE} pixels across")
        self._input, self._dtype = first.name, _DTYPES[first.type]

    def _layout_of(self, blank: np.ndarray) -> Layout:
        """Tell by the number of grid cells, given the output for a blank picture."""
        rows, columns = blank.shape if blank.ndim == 2 else (0, 0)
        for strides in ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32)):
            self._cells = _cells(self._size, strides)
            if columns == len(self._cells) and rows > 4:
                return "yolov8"
            if rows == 3 * len(self._cells) and columns > 5:
                return "yolov5"
            if rows == len(self._cells) and columns > 5:
                return "yolox decoded" if blank[:, 0].max() > self._size[1] / 2 else "yolox"
        if columns == 6:
            return "end to end"
        raise self._refusal(f"its output for one picture has the shape {blank.shape}")

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"{self._file} cannot be the detector: {cause}. Give a detector that YOLOX or "
            "Ultralytics exported to ONNX."
        )


def _cells(size: tuple[int, int], strides: Sequence[int]) -> np.ndarray:
    """Return x, y and the stride of every cell of the grids, in the order of the output."""
    return np.array(
        [(x, y, s) for s in strides for y in range(size[0] // s) for x in range(size[1] // s)]
    ).reshape(-1, 3)
