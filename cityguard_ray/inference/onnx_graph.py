"""Write a network as an ONNX graph, in float32 and in int8."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from torch import Tensor, nn

from cityguard_ray.data.imaging.augment import to_images
from cityguard_ray.inference.rounding import linear_layers, round_filters, round_linear_layers
from cityguard_ray.model.backbones.onnx_backbone import import_onnxruntime
from cityguard_ray.model.network import ReidNetwork

_INPUTS, _OUTPUTS = ["pixels", "cameras"], ["embedding", "appearance"]
_CALIBRATION_BATCH = 8
_ROUNDING_IMAGES = 16  # All their maps are held at once.


class _Graph(nn.Module):
    """This turns uint8 pixels (B, H, W, 3) and cameras' positions, or -1, into both outputs."""

    bias: Tensor

    def __init__(self, network: ReidNetwork) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("bias", network.bias([*network.cameras, ""]))

    def forward(self, pixels: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor]:
        appearance = self.network.appearance(to_images(pixels))
        features = self.network.with_camera(appearance, self.bias[cameras])
        return self.network.centred(features, cameras), appearance


def write_float32(network: ReidNetwork, file: Path, *, traced: bool = False) -> None:
    """Export the network. Tracing is 15 times as fast for an OSNet, but handles fewer layers."""
    import_onnxruntime()  # Before the exporter can.
    example = torch.zeros(2, *network.config.size, 3, dtype=torch.uint8), torch.full((2,), -1)
    export = partial(
        torch.onnx.export,
        _Graph(network).eval(),
        example,
        input_names=_INPUTS,
        output_names=_OUTPUTS,
        verbose=False,
    )
    with _quiet():
        if traced:
            axes = {name: {0: "batch"} for name in _INPUTS + _OUTPUTS}
            export(file, dynamo=False, dynamic_axes=axes)
            graph = onnx.load(file)
        else:
            batch = {0: torch.export.Dim("batch")}
            program = export(dynamic_shapes=(batch, batch))
            assert program is not None
            graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    for tensor in graph.graph.initializer:
        # ONNX Runtime repeats three colours over an image as slowly as it runs a convolution.
        if tensor.name in ("network.backbone.mean", "network.backbone.std"):
            whole = np.broadcast_to(to_array(tensor), (1, 3, *network.config.size))
            tensor.CopyFrom(from_array(whole, tensor.name))
    del graph.graph.value_info[:]  # It has their old shape.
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
    few, heavy = pixels[:: -(-len(pixels) // _ROUNDING_IMAGES)], _heavy_nodes(model.graph)
    linear = [node for node in linear_layers(model.graph) if node.name in heavy]
    if len(linear) > sum(node.op_type == "Conv" for node in model.graph.node):  # A transformer.
        round_linear_layers(model, linear, few)
        heavy = [node.name for node in linear]
    else:
        round_filters(model, few)
    with _quiet():
        quantization.quantize_static(
            model,
            file,
            Batches(),
            nodes_to_quantize=heavy,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # The grid of `round_filters`.
            extra_options={
                "CalibMovingAverage": True,
                # A few channels of a transformer's products are too large for a shared grid.
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
            },
        )


def _heavy_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the backbone's products, and what lies between them. The head stays in float32."""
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
