"""A network as an ONNX graph, in float32 and in int8."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from torch import Tensor, nn

from cityguard_ray.data.augment import to_images
from cityguard_ray.model.network import ReidNetwork
from cityguard_ray.model.runtimes import import_onnxruntime

_CALIBRATION_BATCH = 8
_WEIGHT_LEVELS = 64  # Each side of zero, under `reduce_range`.


class _Graph(nn.Module):
    """uint8 pixels (B, H, W, 3) and positions in the model's cameras, or -1, to both outputs."""

    bias: Tensor

    def __init__(self, network: ReidNetwork) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("bias", network.bias([*network.cameras, ""]))

    def forward(self, pixels: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor]:
        appearance = self.network.appearance(to_images(pixels))
        features = self.network.situate(appearance, self.bias[cameras])
        return self.network.centred(features, cameras), appearance


def write_float32(network: ReidNetwork, file: Path) -> None:
    import_onnxruntime()  # Before the exporter can.
    pixels = torch.zeros(2, *network.config.size, 3, dtype=torch.uint8)
    batch = {0: torch.export.Dim("batch")}
    with _quiet():
        program = torch.onnx.export(
            _Graph(network).eval(),
            (pixels, torch.full((2,), -1)),
            input_names=["pixels", "cameras"],
            output_names=["embedding", "appearance"],
            dynamic_shapes=(batch, batch),
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    onnx.save(graph, file)


def write_int8(float32: Path, file: Path, pixels: np.ndarray) -> None:
    """Ranges are fixed here, from `pixels`, so that no later input changes another's result."""
    import_onnxruntime()
    from onnxruntime import quantization

    class Batches(quantization.CalibrationDataReader):
        starts = iter(range(0, len(pixels), _CALIBRATION_BATCH))

        def get_next(self) -> dict[str, np.ndarray] | None:
            if (start := next(self.starts, None)) is None:
                return None
            batch = pixels[start : start + _CALIBRATION_BATCH]
            return {"pixels": batch, "cameras": np.full(len(batch), -1)}

    model = onnx.load(float32)
    filters = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in model.graph.initializer:
        if tensor.name in filters:
            tensor.CopyFrom(from_array(round_filters(to_array(tensor)), tensor.name))
    with _quiet():
        quantization.quantize_static(
            model,
            file,
            Batches(),
            nodes_to_quantize=_heavy_nodes(model.graph),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # With eight-bit weights, sums saturate on a CPU without VNNI.
            extra_options={"CalibMovingAverage": True},
        )


def round_filters(filters: np.ndarray) -> np.ndarray:
    """Onto the quantiser's grid, so that each kernel's errors cancel (after SQuant, Guo et al.).

    Neighbouring pixels are alike, so errors that cancel within a kernel hardly reach its result.
    """
    step = np.abs(filters).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-20) / _WEIGHT_LEVELS
    taps = filters[0, 0].size if filters[0, 0].size > 1 else filters.shape[1]
    exact = (filters / step).reshape(len(filters), -1, taps)
    errors = exact.round() - exact
    excess = errors.sum(axis=2, keepdims=True).round()
    # Those that were rounded furthest the wrong way are rounded the other way instead.
    ranks = (-errors * np.sign(excess)).argsort(axis=2).argsort(axis=2)
    levels = exact.round() - np.sign(excess) * (ranks < np.abs(excess))
    return (levels.reshape(filters.shape) * step).astype(np.float32)


def _heavy_nodes(graph: onnx.GraphProto) -> list[str]:
    """The backbone's products, and what lies between them. The head stays in float32."""
    names: list[str] = []
    convolved: set[str] = set()
    for node in graph.node:
        if "appearance" in node.output:
            break
        is_shortcut = node.op_type == "Add" and convolved.intersection(node.input)
        if is_shortcut or node.op_type in ("Conv", "MatMul", "MaxPool", "Relu"):
            names.append(node.name)
        if node.op_type == "Conv":
            convolved.update(node.output)
    return names


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser give advice that is meant for their own developers."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
